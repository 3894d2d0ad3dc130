"""Lets projections of one input, such as those to queries, keys and values, quantize it once."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from torch import Tensor

from qfuse import _core
from qfuse._arguments import Result
from qfuse._quantization import Quantization
from qfuse.torch._host import CONTEXT, follow_thread_count, lend, new_output
from qfuse.torch._products import Packed

# The usual names of such siblings, in the order in which they are called.
PROJECTIONS = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q_lin", "k_lin", "v_lin"),
    ("wq", "wk", "wv"),
    ("q", "k", "v"),
    ("gate_proj", "up_proj"),
    ("wi_0", "wi_1"),
    ("w1", "w3"),
)

# Quantizing fewer elements takes less time than keeping the result.
LEAST_SHARED_ELEMENTS = 1 << 16


class _Quantized(NamedTuple):
    input: weakref.ref[Tensor]
    version: int | None
    reader: int
    codes: Result
    quantization: Quantization


class SharedInput:
    """The codes that one of `count` siblings has made, until the last of them has run.

    A sibling takes them only from an earlier one, for the same tensor, and if PyTorch has counted
    no write to that since. Under torch.inference_mode() PyTorch counts none, so there the parent
    must be `trusted` not to write between its projections.
    """

    def __init__(self, count: int, trusted: bool) -> None:
        self._count, self._trusted = count, trusted
        # It is replaced as a whole, so threads may race for it.
        self._kept: _Quantized | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedInput, (self._count, self._trusted)

    def multiply(self, input: Tensor, packed: Packed, reader: int) -> Tensor:
        version = None if input.is_inference() else input._version
        if version is None and not self._trusted:
            return packed.multiply(input)
        output = new_output(input, packed.depth, packed.columns)
        follow_thread_count()
        kept = self._kept
        if kept and kept.input() is input and kept.version == version and kept.reader < reader:
            codes, quantization = kept.codes, kept.quantization
        else:
            codes, quantization = _quantize(input, packed)
        kept = _Quantized(weakref.ref(input), version, reader, codes, quantization)
        self._kept = kept if reader + 1 < self._count else None
        packed.native.run(codes, quantization, None, None, None, None, lend(output))
        return output


def _quantize(input: Tensor, packed: Packed) -> tuple[Result, Quantization]:
    """As the matmul itself would."""
    in_blocks = packed.granularity == "block"
    codes, used = _core.quantize_dynamic(
        CONTEXT, lend(input.contiguous()), "uint8", in_blocks, packed.granularity, None
    )
    # The kernel is faster with one zero point than with a vector of equal ones.
    return codes, Quantization(used[0], 128, *used[2:]) if in_blocks else Quantization(*used)
