"""Spells a custom operator in nodes that ONNX Runtime computes exactly, and the provider takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfuse.onnxruntime._migration.custom_node import CustomNode
from qfuse.onnxruntime._migration.scope import Operand, Scope

CONTRIB = "com.microsoft"
INT32 = np.iinfo(np.int32)


def add_standard_nodes(node: CustomNode, scope: Scope) -> None:
    """The last node that it adds gives the result."""
    scale = _scalar(scope, node.input_scale, np.dtype(np.float32))
    zero_point = _scalar(scope, node.input_zero_point, node.input_type)
    if node.is_convolution:
        _add_convolution(node, scope, scale, zero_point)
    else:
        _add_matmul(node, scope, scale, zero_point)


def _scalar(scope: Scope, value: Operand, dtype: np.dtype[Any]) -> Operand:
    if not isinstance(value, str):
        return value
    has_type, has_rank = scope.dtype(value) == dtype, scope.rank(value) in (0, 1)
    if not has_type:
        value = scope.cast(value, dtype)
    return value if has_rank else scope.add("Reshape", value, np.zeros(0, np.int64))


def _exact_weights(node: CustomNode) -> tuple[NDArray[Any], np.generic]:
    """Weights in the input's type, and their zero point. Some CPUs saturate on uint8 by int8."""
    if node.input_type == np.int8:
        return node.weights, np.int8(0)
    return node.weights.view(np.uint8) ^ np.uint8(128), np.uint8(128)


def _add_matmul(node: CustomNode, scope: Scope, scale: Operand, zero_point: Operand) -> None:
    codes = node.input
    if node.integer("transpose_input"):
        # rewrite.py transposed only the matrices of QGemm.
        *batch, rows, columns = range(max(scope.rank(codes) or 0, 2))
        codes = scope.add("Transpose", codes, perm=[*batch, columns, rows])
    weights, weight_point = _exact_weights(node)
    sums = scope.add("MatMulInteger", codes, weights, zero_point, weight_point)
    if node.output_type != np.int32:
        _add_rescaling(node, scope, sums, scale, channel_shape=[-1])
    elif node.bias is not None:
        _add_bias_to_sums(node.bias, node.weight_scales, scope, sums, scale)


def _add_convolution(node: CustomNode, scope: Scope, scale: Operand, zero_point: Operand) -> None:
    groups = node.integer("groups")
    if groups < 1 or node.channels % groups:
        raise ValueError(f"groups is {groups}, expected a divisor of {node.channels} channels")
    strides, dilations = (node.integers(name, 2, least=1) for name in ("strides", "dilations"))
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": groups}
    image, kernel = node.input, np.array(node.weights.shape[2:])
    if not node.integer("keep_size"):
        window["pads"] = node.integers("pads", 4, least=0)
    elif dilations == [1, 1] and all(strides <= kernel + 1):
        window["auto_pad"] = "SAME_UPPER"
    else:
        # ONNX Runtime's SAME_UPPER ignores or refuses dilations, and crops at such strides.
        image = _pad_to_keep_size(scope, image, zero_point, (kernel - 1) * dilations + 1, strides)

    weights, weight_point = _exact_weights(node)
    if _fits_qlinear_conv(node):
        operands = [image, scale, zero_point, weights, node.weight_scales, weight_point]
        operands += node.output_quantization()
        operands += [] if node.bias is None else [node.bias]
        scope.add("QLinearConv", *operands, domain=CONTRIB, channels_last=1, **window)
        return
    planes = scope.add("Transpose", image, perm=[0, 3, 1, 2])
    sums = scope.add("ConvInteger", planes, weights, zero_point, weight_point, **window)
    result = _add_rescaling(node, scope, sums, scale, channel_shape=[-1, 1, 1])
    scope.add("Transpose", result, perm=[0, 2, 3, 1])


def _fits_qlinear_conv(node: CustomNode) -> bool:
    if isinstance(node.input_scale, str) or isinstance(node.input_zero_point, str):
        return False
    if node.input_type != node.output_type:
        return False
    if node.bias is None:
        return True
    # Quantizers give a channel of tiny weights a bias near the end of int32, where a sum wraps.
    largest_sums = 255 * np.abs(node.weights.astype(np.int64)).sum(axis=(1, 2, 3))
    room = INT32.max - np.abs(node.bias.astype(np.float64))
    return node.bias.dtype == np.int32 and bool(np.all(largest_sums <= room))


def _pad_to_keep_size(
    scope: Scope, image: str, zero_point: Operand, span: NDArray[Any], strides: list[int]
) -> str:
    """Pads an NHWC image by `max(span - 1 - (size - 1) % stride, 0)`, the odd pixel last."""
    one, two = np.int64(1), np.int64(2)
    last = scope.add("Sub", scope.add("Shape", image), one)
    beyond = scope.add("Mod", last, np.array([1, *strides, 1], np.int64))
    needed = scope.add("Sub", np.array([0, *(span - 1), 0], np.int64), beyond)
    # Before opset 12, Max takes no integers.
    total = scope.add("Div", scope.add("Add", needed, scope.add("Abs", needed)), two)
    before = scope.add("Div", total, two)
    pads = scope.add("Concat", before, scope.add("Sub", total, before), axis=0)
    return scope.add("Pad", image, pads, zero_point)


def _add_rescaling(
    node: CustomNode, scope: Scope, sums: str, scale: Operand, channel_shape: list[int]
) -> str:
    """Turns sums into the node's float32 or 8-bit output."""

    def times_scale(values: NDArray[Any]) -> Operand:
        values = values.astype(np.float32).reshape(channel_shape)
        return scope.add("Mul", scale, values) if isinstance(scale, str) else values * scale

    real = scope.add("Mul", scope.cast(sums, np.float32), times_scale(node.weight_scales))
    if node.bias is not None and node.bias.dtype == np.int32:
        real = scope.add("Add", real, times_scale(node.bias * node.weight_scales))
    elif node.bias is not None:
        real = scope.add("Add", real, node.bias.reshape(channel_shape))
    if node.output_type == np.float32:
        return real
    return scope.add("QuantizeLinear", real, *node.output_quantization())


def _add_bias_to_sums(
    bias: NDArray[Any], weight_scales: NDArray[Any], scope: Scope, sums: str, scale: Operand
) -> None:
    """The result saturates at the ends of int32. float64 holds all of its values."""
    steps: Operand = bias.astype(np.float64)
    if bias.dtype == np.float32:
        # A channel whose scale is 0 has no unit for its bias, and drops it.
        units = np.where(weight_scales == 0, np.inf, weight_scales.astype(np.float64))
        steps = scope.add("Div", bias / units, scope.cast(scale, np.float64))
    total = scope.add("Round", scope.add("Add", scope.cast(sums, np.float64), steps))
    total = scope.add("Min", scope.add("Max", total, np.float64(INT32.min)), np.float64(INT32.max))
    scope.cast(total, np.int32)
