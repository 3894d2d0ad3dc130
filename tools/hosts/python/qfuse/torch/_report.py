"""Which layers of a model are quantized, and why the others are not."""

from collections import defaultdict
from dataclasses import dataclass

from torch import nn

from qfuse.torch._layers import QuantizedLayer

_REASON = "_qfuse_reason"
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """Layers by their names in the model. Its text has a line for each outcome.

    Attributes:
        quantized: The bits of each quantized layer.
        skipped: For each linear layer, or stack of experts, that stays as it was, the reason.
    """

    quantized: dict[str, int]
    skipped: dict[str, str]

    def __str__(self) -> str:
        outcomes = defaultdict(list)
        for name, bits in self.quantized.items():
            outcomes[f"Quantized to {bits} bits"].append(name)
        for name, reason in self.skipped.items():
            outcomes[f"Skipped, since {reason}"].append(name)
        lines = []
        for outcome, names in outcomes.items():
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"{outcome}: {', '.join(names[:_NAMES_SHOWN])}{more}")
        return "\n".join(lines) or "quantize() has not seen a linear layer of this model."


def note_skipped(layer: nn.Module, reason: str) -> None:
    """On the layer itself, the note follows it into copies and into other models."""
    setattr(layer, _REASON, reason)


def report(model: nn.Module) -> Report:
    """What quantize() has done to `model`."""
    modules = dict(model.named_modules())
    return Report(
        {name: m.bits for name, m in modules.items() if isinstance(m, QuantizedLayer)},
        {name: vars(m)[_REASON] for name, m in modules.items() if _REASON in vars(m)},
    )
