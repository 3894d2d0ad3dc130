"""The ops that compute in float32, and transposition.

An array is float32, float16 or bfloat16, or else uint8 or int8 where its quantization can be given.
A new output has the input's float type, or 8 bits if `output_quantization` is given.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from qfuse import _core
from qfuse._arguments import Activation, Array, DType, Granularity, Numbers, Result, Size
from qfuse._context import Context
from qfuse._quantization import Quantization


def layer_norm(
    input: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Array | None = None,
    input_bias: Array | None = None,
    sum: Array | None = None,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives `(x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias` for each row.

    `x` is `input + residual + input_bias`, and the array `sum` receives it. `sum` and `out` may
    each be the input or the residual.
    """
    shared = "layer", weight, bias, epsilon, residual, input_bias, sum
    return _core.norm(context, input, shared, input_quantization, output_quantization, dtype, out)


def rms_norm(
    input: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Array | None = None,
    input_bias: Array | None = None,
    sum: Array | None = None,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """As layer_norm(), for `x / sqrt(mean(x * x) + epsilon) * weight + bias`."""
    shared = "rms", weight, bias, epsilon, residual, input_bias, sum
    return _core.norm(context, input, shared, input_quantization, output_quantization, dtype, out)


def norm_and_quantize(
    kind: Literal["layer", "rms"],
    input: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Array | None = None,
    input_bias: Array | None = None,
    sum: Array | None = None,
    copy: Array | None = None,
    granularity: Granularity = "row",
    symmetric: bool = False,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> tuple[Result, Quantization]:
    """layer_norm() or rms_norm(), and then quantize_dynamic(), in one pass.

    Any number of matmuls can read the result. The array `copy` receives it as floats too.
    """
    shared = kind, weight, bias, epsilon, residual, input_bias, sum
    values, used = _core.norm_and_quantize(
        context, input, shared, copy, granularity, symmetric, dtype, out
    )
    return values, Quantization(*used)


def softmax(
    input: Array,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives `exp(x) / sum(exp(x))` along the last axis. `out` may be the input."""
    return _core.softmax(context, input, input_quantization, output_quantization, dtype, out)


def activate(
    input: Array,
    activation: Activation = None,
    *,
    negative_slope: float = 1,
    bias: Array | None = None,
    gate: Array | None = None,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives `activation(input + bias) * gate`. `out` may be the input or the gate.

    `negative_slope` multiplies the negative values before a clip, as in a leaky ReLU.
    """
    return _core.activate(
        context,
        input,
        activation,
        negative_slope,
        bias,
        gate,
        input_quantization,
        output_quantization,
        dtype,
        out,
    )


def cast(
    input: Array,
    dtype: DType | None = None,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Converts between float32, float16 and bfloat16, to nearest with ties to even."""
    return _core.cast(context, input, dtype, out)


def rotary_embedding(
    input: Array,
    cos: Array,
    sin: Array,
    positions: Numbers | None = None,
    *,
    first_position: int = 0,
    interleaved: bool = False,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Rotates the first `2 * pairs` elements of each head of `[batch, tokens, heads, depth]`.

    The tables are `[positions, pairs]`. `positions` has their row for each token, as `[tokens]` or
    `[batch, tokens]`. Without it, token t has the row `first_position + t`. The input and `out` may
    be any views whose last axis is contiguous, as of a packed QKV or a cache, or one and the same.
    """
    rows = None if positions is None else np.ravel(positions).tolist()
    return _core.rotary_embedding(context, input, cos, sin, rows, first_position, interleaved, out)


def resize(
    input: Array,
    size: Size,
    mode: Literal["nearest", "bilinear"] = "nearest",
    *,
    coordinates: Literal[
        "half_pixel",
        "pytorch_half_pixel",
        "half_pixel_symmetric",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    ] = "half_pixel",
    rounding: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
    height_scale: float = 0,
    width_scale: float = 0,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Resizes an NHWC image. By default the output has the input's type and quantization.

    `coordinates` and `rounding` are ONNX's coordinate_transformation_mode and nearest_mode. A scale
    of 0 stands for the ratio of the sizes.
    """
    if output_quantization is None:
        output_quantization = input_quantization
    return _core.resize(
        context,
        input,
        size,
        mode,
        coordinates,
        rounding,
        height_scale,
        width_scale,
        input_quantization,
        output_quantization,
        dtype,
        out,
    )


def transpose(
    input: Array,
    permutation: Sequence[int] | None = None,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives what numpy.transpose() does, as a new array in C order."""
    return _core.transpose(context, input, permutation, out)
