"""Runs the RMS norms of transformers as one op.

They are spelled out in eight of PyTorch's, which take a tenth of a small decoder's time for each
token once its linear layers are quantized.
"""

import inspect

import torch
from torch import Tensor, nn

from qfuse import _core
from qfuse.torch._host import CONTEXT, FLOAT_TYPES, follow_thread_count, is_watched, lend


class FusedRMSNorm(nn.Module):
    """Takes over a norm's attributes and its float weight, and uses its forward() where it must."""

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.__dict__.update(original.__dict__)
        self._original_type = type(original)

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        if (
            is_watched(hidden_states)
            or (weight.requires_grad and torch.is_grad_enabled())
            or hidden_states.dtype != weight.dtype
            or hidden_states.shape[-1:] != weight.shape
            or not (hidden_states.is_cpu and weight.is_cpu and weight.dtype in FLOAT_TYPES)
        ):
            return self._original_type.forward(self, hidden_states)
        input = hidden_states.contiguous()
        output = torch.empty_like(input)
        options = "rms", lend(weight), None, self.variance_epsilon, None, None, None
        follow_thread_count()
        _core.norm(CONTEXT, lend(input), options, None, None, None, lend(output))
        return output


def _is_plain_rms_norm(module: nn.Module) -> bool:
    """Each model has a class of its own, and some differ, so this tries it on a few rows."""
    kind = type(module)
    if not (
        kind.__module__.startswith("transformers.models.")
        and kind.__name__.endswith("RMSNorm")
        and isinstance(getattr(module, "variance_epsilon", None), float)
        and [name for name, _ in module.named_parameters()] == ["weight"]
        and module.weight.is_cpu
        and module.weight.dtype in FLOAT_TYPES
        and module.weight.dim() == 1
        and "forward" not in vars(module)
        and len(inspect.signature(module.forward).parameters) == 1
    ):
        return False
    # One row is so small that the epsilon counts.
    ramp = torch.linspace(-1, 3, len(module.weight), device="cpu")
    rows = torch.stack([ramp, ramp * module.variance_epsilon**0.5])[None].to(module.weight.dtype)
    tolerance = 8 * torch.finfo(rows.dtype).eps
    try:
        with torch.no_grad():
            # The original's forward() must also work on its replacement.
            expected = kind.forward(fused := FusedRMSNorm(module), rows)
            torch.testing.assert_close(fused.forward(rows), expected, rtol=tolerance, atol=1e-7)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return False
    return True


def fuse_norms(model: nn.Module) -> None:
    fused = {module: FusedRMSNorm(module) for module in filter(_is_plain_rms_norm, model.modules())}
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in fused:
                setattr(parent, name, fused[child])
