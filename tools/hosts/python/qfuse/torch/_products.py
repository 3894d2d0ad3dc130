"""The two ways to multiply: by weights that are packed, and by codes that stay in a tensor."""

from __future__ import annotations

import secrets
import weakref
from typing import Any

import torch
from torch import Tensor

from qfuse import _core
from qfuse._arguments import BlockWeights, Granularity
from qfuse._errors import InvalidArgumentError
from qfuse._pickling import Shared
from qfuse._products import MatMul
from qfuse._quantization import Quantization
from qfuse.torch._host import CONTEXT, follow_thread_count, lend, new_output, unwatched
from qfuse.torch._unpack import weights_in
from qfuse.torch._weights import Weights

# The first call decides the layout of the weights. One for this many rows also serves few.
_USUAL_ROWS = 128

_by_handle: weakref.WeakValueDictionary[int, Packed] = weakref.WeakValueDictionary()


class Packed(Shared):
    """A matmul that holds the only copy of its weights. It cannot be changed.

    Attributes:
        handle: Stands for this object in a compiled graph, which takes only tensors.
        handle_text: The same as a string, which every release's tracer takes for a constant.
    """

    def __init__(
        self, weights: Weights, bias: Tensor | None, granularity: Granularity, name: str = ""
    ) -> None:
        self.columns, self.depth, self.bits = len(weights.codes), weights.depth, weights.bits
        self.bias, self.granularity, self.name = bias, granularity, name
        options: dict[str, Any] = {
            "bias": bias,
            "input_granularity": granularity,
            "context": CONTEXT,
            "name": name,
            "varying_rows": True,
        }
        if weights.bits == 8:
            quantization = Quantization(weights.scales.numpy())
            op = MatMul(weights.codes, quantization, transpose_weights=True, **options)
        else:
            parts = {"scales": weights.scales, "zero_points": weights.zero_points}
            op = MatMul(BlockWeights(weights.codes, self.depth, self.columns, **parts), **options)
        op.plan((_USUAL_ROWS, self.depth), "float32")
        self.native = op._handle.native
        # A random number matches no other layer in a process that a graph may stray into.
        number = secrets.randbits(63)
        self.handle, self.handle_text = torch.tensor(number, device="cpu"), str(number)
        _by_handle[number] = self
        self._constants: weakref.WeakValueDictionary[str, Tensor] = weakref.WeakValueDictionary()

    @staticmethod
    def of(handle: Tensor | str) -> Packed:
        if (packed := _by_handle.get(int(handle))) is None:
            message = "handle names no layer of this process; use torch.export to save a graph"
            raise InvalidArgumentError(message, "handle")
        return packed

    def multiply(self, input: Tensor) -> Tensor:
        output = new_output(input, self.depth, self.columns)
        follow_thread_count()
        self.native.run(lend(input.contiguous()), None, None, None, None, None, lend(output))
        return output

    def weights(self) -> Weights:
        return weights_in(self.native.to_bytes())

    def constants(self) -> Weights:
        """The weights for a graph that is being traced. A layer's calls share one copy."""
        names = Weights.keys(self.bits)[1:]
        tensors = dict(self._constants)
        if len(tensors) < len(names):
            weights = unwatched(self.weights)
            tensors = {name: getattr(weights, name) for name in names}
            self._constants.update(tensors)
        return Weights(self.depth, **tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.weights(), self.bias, self.granularity, self.name)


def multiply_by_codes(input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    """For int8 `[columns, depth]` that others read too, and that must therefore stay as it is."""
    columns, depth = codes.shape
    output = new_output(input, depth, columns)
    follow_thread_count()
    _core.matmul(
        *(CONTEXT, lend(input.contiguous()), lend(codes), None, Quantization(scales.numpy())),
        *(None, None, bias, None, False, True, False, None, None, None, lend(output)),
    )
    return output
