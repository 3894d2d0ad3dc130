"""Refuses to move a quantized model off the CPU, or to a type that its layers cannot run."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from qfuse._errors import UnsupportedError
from qfuse.torch._host import FLOAT_TYPES

Move = Callable[[Tensor], Tensor]


def type_after(move: Move, dtype: torch.dtype) -> torch.dtype:
    """`move` is what Module.to() and its like apply to each tensor."""
    moved = move(torch.empty(0, dtype=dtype, device="cpu"))
    advice = "for a model that qfuse has quantized"
    if not moved.is_cpu:
        raise UnsupportedError(f"device is {moved.device}, expected the CPU {advice}", "device")
    if moved.dtype not in FLOAT_TYPES:
        raise UnsupportedError(
            f"dtype is {moved.dtype}, expected float32, bfloat16 or float16 {advice}", "dtype"
        )
    return moved.dtype


class MoveCheck(nn.Module):
    """A module that stays on the CPU. Module.to() and its like reach it through _apply()."""

    def _apply(self, fn: Move, recurse: bool = True) -> nn.Module:
        type_after(fn, torch.float32)
        return self


def _first_to_move(module: nn.Module) -> nn.Module | None:
    """Module.to() moves a module's children, and then its own tensors."""
    for child in module.children():
        if (first := _first_to_move(child)) is not None:
            return first
    has_tensors = module._parameters or module._buffers
    return module if has_tensors or isinstance(module, MoveCheck) else None


def refuse_moves_early(model: nn.Module) -> None:
    """Otherwise the modules ahead of a quantized layer would have moved when that refuses."""
    first = _first_to_move(model)
    if first is not None and not isinstance(first, MoveCheck):
        first.add_module("qfuse_move_check", MoveCheck())
