"""The operators `torch.ops.qfuse`, through which autograd, compilers and tracers see a layer.

Exported programs name `linear` and `tied_linear`, so their schemas must not change.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from qfuse._arguments import Granularity
from qfuse._errors import UnsupportedError
from qfuse.torch._host import new_output
from qfuse.torch._products import Packed, multiply_by_codes
from qfuse.torch._weights import Weights

_library = torch.library.Library("qfuse", "DEF")
_packed_constants = WeakTensorKeyDictionary()


def _define(schema: str, run: Callable[..., Tensor], describe: Callable[..., Tensor]) -> str:
    name = "qfuse::" + _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(name, describe, lib=_library)
    return str(name)


def _define_product(
    schema: str, run: Callable[..., Tensor], describe: Callable[..., Tensor]
) -> None:
    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.depth, ctx.others = inputs[0].shape[-1], len(inputs) - 1

    # torch.compile traces this even if nobody calls backward(), so the error waits in an operator.
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return torch.ops.qfuse.refuse_gradient(gradient, ctx.depth), *[None] * ctx.others

    name = _define(schema, run, describe)
    torch.library.register_autograd(name, backward, setup_context=remember, lib=_library)


def _refuse_gradient(gradient: Tensor, depth: int) -> Tensor:
    raise UnsupportedError(
        "a gradient was asked for through a layer that qfuse has quantized, which is for inference "
        "only; train the float model, or freeze everything up to the last quantized layer"
    )


def _linear(
    input: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    bias: Tensor | None,
    depth: int,
    granularity: Granularity,
) -> Tensor:
    """The tensors are constants of a graph. They are packed once, for as long as `codes` lives."""
    packed: Packed | None = _packed_constants.get(codes)
    if packed is None:
        weights = Weights(depth, codes, scales, zero_points)
        packed = _packed_constants[codes] = Packed(weights, bias, granularity)
    return packed.multiply(input)


_define(
    "refuse_gradient(Tensor gradient, SymInt depth) -> Tensor",
    _refuse_gradient,
    lambda gradient, depth: gradient.new_empty((*gradient.shape[:-1], depth)),
)
_define(
    "dequantize(Tensor handle, int columns, int depth) -> Tensor",
    lambda handle, columns, depth: Packed.of(handle).weights().dequantized(),
    lambda handle, columns, depth: handle.new_empty((columns, depth), dtype=torch.float32),
)
_define_product(
    "packed_linear(Tensor input, Tensor handle, int columns, int depth) -> Tensor",
    lambda input, handle, columns, depth: Packed.of(handle).multiply(input),
    lambda input, handle, columns, depth: new_output(input, depth, columns),
)
_define_product(
    "linear(Tensor input, Tensor codes, Tensor scales, Tensor? zero_points, Tensor? bias, "
    "int depth, str granularity) -> Tensor",
    _linear,
    lambda input, codes, scales, points, bias, depth, _: new_output(input, depth, codes.shape[0]),
)
_define_product(
    "tied_linear(Tensor input, Tensor codes, Tensor scales, Tensor? bias) -> Tensor",
    multiply_by_codes,
    lambda input, codes, scales, bias: new_output(input, codes.shape[1], codes.shape[0]),
)


# Before PyTorch 2.14, torch.compile takes is_exporting() for true if it traces that call.
@torch.compiler.assume_constant_result
def _is_saved_graph() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


@torch.compiler.assume_constant_result
def _constants_of(handle: str) -> tuple[Tensor | None, ...]:
    weights = Packed.of(handle).constants()
    return weights.codes, weights.scales, weights.zero_points


def linear(input: Tensor, packed: Packed) -> Tensor:
    """A graph that may be saved gets the weights themselves, and any other only the handle."""
    if _is_saved_graph():
        rest = packed.bias, packed.depth, packed.granularity
        return torch.ops.qfuse.linear(input, *_constants_of(packed.handle_text), *rest)
    return torch.ops.qfuse.packed_linear(input, packed.handle, packed.columns, packed.depth)


def dequantize(packed: Packed) -> Tensor:
    if _is_saved_graph():
        return Weights(packed.depth, *_constants_of(packed.handle_text)).dequantized()
    return torch.ops.qfuse.dequantize(packed.handle, packed.columns, packed.depth)


def tied_linear(input: Tensor, weights: Weights, bias: Tensor | None) -> Tensor:
    return torch.ops.qfuse.tied_linear(input, weights.codes, weights.scales, bias)
