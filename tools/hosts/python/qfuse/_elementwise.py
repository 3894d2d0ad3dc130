"""The ops without weights. Each output has the first input's type by default."""

from collections.abc import Sequence

from qfuse import _core
from qfuse._arguments import Activation, Array, DType, Numbers, Padding, Result, Size
from qfuse._context import Context
from qfuse._quantization import Quantization


def clip(
    input: Array,
    min: Numbers | None = None,
    max: Numbers | None = None,
    *,
    axis: int = -1,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Clips uint8, int8 or int32 codes. Where the bounds cross, `max` wins.

    Each bound is one integer, or one for each index along `axis`. `out` may be the input.
    """
    return _core.clip(context, input, min, max, axis, out)


def relu_x(
    input: Array,
    quantization: Quantization,
    max_value: float,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Clips the codes to those that stand for 0 and for `max_value`. `out` may be the input."""
    return _core.relu_x(context, input, quantization, max_value, out)


def max_pool(
    input: Array,
    window: Size,
    *,
    strides: Size = 1,
    padding: Padding = "valid",
    ceil_mode: bool = False,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """The greatest code in each window of an NHWC image of uint8 or int8.

    `ceil_mode` rounds the output's size up, as in ONNX and PyTorch.
    """
    return _core.max_pool(context, input, window, strides, padding, ceil_mode, out)


def average_pool(
    input: Array,
    window: Size,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    strides: Size = 1,
    padding: Padding = "valid",
    count_padding: bool = False,
    ceil_mode: bool = False,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """The mean real value of each window of an NHWC image, by default quantized like the input.

    Padding is skipped, unless `count_padding` makes it count as real zeros. What the last
    window of `ceil_mode` has beyond the padding never counts.
    """
    return _core.average_pool(
        context,
        input,
        window,
        strides,
        padding,
        count_padding,
        ceil_mode,
        input_quantization,
        input_quantization if output_quantization is None else output_quantization,
        dtype,
        out,
    )


def global_average_pool(
    input: Array,
    input_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """average_pool() over the whole image. It gives `[N, C]`; `out` may also be `[N, 1, 1, C]`."""
    if output_quantization is None:
        output_quantization = input_quantization
    return _core.global_average_pool(
        context, input, input_quantization, output_quantization, dtype, out
    )


def add(
    a: Array,
    b: Array,
    a_quantization: Quantization | None = None,
    b_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    activation: Activation = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Adds the real values of uint8 or int8 arrays, or float32 ones, which broadcast as in NumPy.

    The output is by default quantized like `a`. The activation may be any clip.
    """
    if output_quantization is None:
        output_quantization = a_quantization
    return _core.add(
        context, a, b, a_quantization, b_quantization, output_quantization, activation, dtype, out
    )


def multiply(
    a: Array,
    b: Array,
    a_quantization: Quantization | None = None,
    b_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Multiplies the real values of arrays that add() would take.

    The output is by default quantized like `a`.
    """
    if output_quantization is None:
        output_quantization = a_quantization
    return _core.multiply(
        context, a, b, a_quantization, b_quantization, output_quantization, dtype, out
    )


def lookup(
    input: Array, table: Array, *, out: Array | None = None, context: Context | None = None
) -> Result:
    """Any function of a uint8 or int8 code. `out` may be the input.

    `table` has the result for each of the 256 codes, from the lowest to the highest, and gives the
    output its type.
    """
    return _core.lookup(context, input, table, out)


def concat(
    inputs: Sequence[Array],
    axis: int = 0,
    input_quantizations: Sequence[Quantization | None] | None = None,
    output_quantization: Quantization | None = None,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Joins arrays, and converts each to the output's quantization, by default the first one's."""
    return _core.concat(context, inputs, axis, input_quantizations, output_quantization, dtype, out)
