"""Scales and zero points, and the ops that convert between them."""

from typing import Any

from qfuse import _core
from qfuse._arguments import Array, DType, Granularity, Numbers, Result
from qfuse._context import Context

AXIS_OF_BLOCKS = -1000


class Quantization(_core.Quantization):
    """Says that the code q stands for `scale * (q - zero_point)`. It cannot be changed.

    Args:
        scale: One number, or one for each index along `axis`.
        zero_point: One integer, or one for each index along `axis`.
        axis: The default is the output channels of weights, and the last axis of any other array.
            AXIS_OF_BLOCKS stands for the blocks of 32 in each row of a matmul's input.
    """

    __slots__ = ()

    def __init__(
        self, scale: Numbers = 1.0, zero_point: Numbers = 0, axis: int | None = None
    ) -> None:
        super().__init__(scale, zero_point, axis)

    @property
    def scale(self) -> float | tuple[float, ...]:
        """As it was given, rounded to float32."""
        return self._fields()[0]

    @property
    def zero_point(self) -> int | tuple[int, ...]:
        """The code that stands for 0."""
        return self._fields()[1]

    @property
    def axis(self) -> int | None:
        """The axis that several scales or zero points run along."""
        return self._fields()[2]

    def __repr__(self) -> str:
        return "Quantization(scale={}, zero_point={}, axis={})".format(*self._fields())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantization, self._fields()


def quantization_for(
    min: float, max: float, dtype: DType = "uint8", *, symmetric: bool = False
) -> Quantization:
    """The scale and zero point with which uint8 or int8 covers a range, widened to include 0.

    If `symmetric`, the zero point is 0 for int8 and 128 for uint8.
    """
    return Quantization(*_core.quantization_for(min, max, dtype, symmetric))


def quantize(
    input: Array,
    quantization: Quantization,
    dtype: DType | None = None,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives `saturate(round(input / scale) + zero_point)` for float32 input, as uint8 by default.

    Ties go to even, and NaN gives the zero point.
    """
    return _core.quantize(context, input, quantization, dtype, out)


def quantize_dynamic(
    input: Array,
    dtype: DType | None = None,
    *,
    symmetric: bool = False,
    granularity: Granularity = "tensor",
    out: Array | None = None,
    context: Context | None = None,
) -> tuple[Result, Quantization]:
    """Quantizes real input by its own range, as uint8 by default, and also returns how.

    With a `granularity`, each row or each block of 32 has a range of its own. One with a NaN or an
    infinity then gets the scale NaN. Per tensor an infinity is refused, and in 16-bit input a NaN.
    """
    codes, used = _core.quantize_dynamic(context, input, dtype, symmetric, granularity, out)
    return codes, Quantization(*used)


def dequantize(
    input: Array,
    quantization: Quantization,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives `(input - zero_point) * scale` as float32."""
    return _core.dequantize(context, input, quantization, out)


def requantize(
    input: Array,
    input_quantization: Quantization,
    output_quantization: Quantization,
    dtype: DType | None = None,
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """Gives the nearest codes for the same real values, by default of the input's type."""
    return _core.requantize(context, input, input_quantization, output_quantization, dtype, out)


def value_range(
    input: Array, quantization: Quantization | None = None, *, context: Context | None = None
) -> tuple[float, float]:
    """The least and the greatest real value, found in one pass. NaNs are skipped."""
    return _core.value_range(context, input, quantization)
