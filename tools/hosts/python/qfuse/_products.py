"""Convolution and matmul."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from qfuse import _core
from qfuse._arguments import (
    Activation,
    Array,
    BlockWeights,
    DType,
    Granularity,
    Padding,
    Result,
    Size,
)
from qfuse._context import Context
from qfuse._handles import OpHandle, PlanHandle
from qfuse._quantization import Quantization


class _Runnable:
    _handle: OpHandle | PlanHandle

    def __call__(
        self,
        input: Array,
        input_quantization: Quantization | None = None,
        output_quantization: Quantization | None = None,
        *,
        dtype: DType | None = None,
        residual: Array | None = None,
        residual_quantization: Quantization | None = None,
        out: Array | None = None,
    ) -> Result:
        """Gives `activation(input * weights + bias + residual)`, with exact integer sums.

        Args:
            input: uint8 or int8. A matmul also takes them quantized per row or block, and real
                values, which it quantizes.
            output_quantization: Without it the output is float32, and with it uint8, or int8 for
                int8 input, unless `dtype` or `out` says otherwise.
            dtype: The output's type. int32 is in units of input scale times weight scale.
            residual: Any type but int32, of the output's shape. It may be `out` itself.
            out: The array to write and to return, in place of a new one.
        """
        return self._handle.run(
            input,
            input_quantization,
            output_quantization,
            dtype,
            residual,
            residual_quantization,
            out,
        )


class Plan(_Runnable):
    """An op made ready for one shape. It is called like the op, and skips the cache."""

    _handle: PlanHandle

    def __init__(self, handle: PlanHandle) -> None:
        self._handle = handle

    @property
    def kernel(self) -> str:
        """Its name in kernels()."""
        return self._handle.native.facts()[0]

    @property
    def implementation(self) -> str:
        """The route and the kernel, as "conv1x1 via jit_uni_int8_1x1:avx2"."""
        return self._handle.native.facts()[1]

    @property
    def is_reference(self) -> bool:
        """Whether that is one of oneDNN's slow reference kernels."""
        return self._handle.native.facts()[2]

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that a call borrows from the context."""
        return self._handle.native.facts()[3]


class _Layer(_Runnable):
    _handle: OpHandle

    def __init__(
        self, native: _core._Product, context: Context | None, takes_floats: bool = False
    ) -> None:
        self._handle = OpHandle(native, context, takes_floats)

    @property
    def weight_bytes(self) -> int:
        """The memory that the op's weights take now."""
        return self._handle.native.weight_bytes()

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape that a call gives."""
        return self._handle.native.output_shape(input_shape)


class _Product(_Layer):
    def plan(
        self,
        input_shape: Sequence[int],
        input_dtype: DType | None = None,
        dtype: DType = "float32",
        *,
        residual_dtype: DType | None = None,
        per_channel_output: bool = False,
    ) -> Plan:
        """Builds the kernel and packs the weights, so that the first call is as fast as the rest.

        Args:
            input_dtype: Without it the plan is for float32 with BlockWeights, and else for uint8.
                It then takes other types too, and finds their kernels in the cache.
            per_channel_output: Whether an 8-bit output will be quantized per channel.
        """
        return Plan(
            PlanHandle(
                self._handle, input_shape, input_dtype, dtype, residual_dtype, per_channel_output
            )
        )


class MatMul(_Product):
    """`[..., M, K]` times constant weights `[K, N]`. It copies them, and threads may share it.

    Args:
        weights: int8 or uint8, or BlockWeights.
        quantization: The weights' scale and zero point: one, or one per column.
        bias: One value per column: float32 in real units, or int32 in units of the sums.
        activation: A name, or the bounds (low, high) of a clip.
        transpose_input: The input is `[..., K, M]`.
        transpose_weights: The weights are `[N, K]`.
        symmetric: A promise that the input's and the output's zero points are always 0.
        input_granularity: How real input is quantized: by default per block of 32 for BlockWeights,
            and else per row. Weights per channel need it for 8-bit input per block too, and for a
            plan of such input per row. "unquantized" multiplies the input in float32.
        gate: A second matrix like `weights`, as in SwiGLU. A call then gives
            `activation(input * gate + gate_bias) * (input * weights + bias) + residual`.
        name: The op's name in traces and weight files.
        varying_rows: A hint that M changes from call to call. A kernel that generates no code for
            a new M is then preferred, where it is about as fast.
    """

    def __init__(
        self,
        weights: Array | BlockWeights,
        quantization: Quantization | None = None,
        *,
        bias: Array | None = None,
        activation: Activation = None,
        transpose_input: bool = False,
        transpose_weights: bool = False,
        symmetric: bool = False,
        input_granularity: Granularity | None = None,
        gate: Array | BlockWeights | None = None,
        gate_quantization: Quantization | None = None,
        gate_bias: Array | None = None,
        context: Context | None = None,
        name: str = "",
        varying_rows: bool = False,
    ) -> None:
        super().__init__(
            _core.MatMul(
                context,
                weights,
                quantization,
                bias,
                activation,
                transpose_input,
                transpose_weights,
                symmetric,
                input_granularity,
                gate,
                gate_quantization,
                gate_bias,
                name,
                varying_rows,
            ),
            context,
            takes_floats=isinstance(weights, BlockWeights),
        )


class Convolution(_Product):
    """A 2-D convolution of NHWC images. It copies its weights, and threads may share it.

    Args:
        weights: int8 or uint8.
        quantization: The weights' scale and zero point: one, or one per output channel.
        bias: One value per output channel: float32 in real units, or int32 in units of the sums.
        activation: A name, or the bounds (low, high) of a clip.
        strides: One number, or (height, width). So is `dilations`.
        padding: "valid", TensorFlow's "same", one number, or (top, bottom, left, right).
        groups: For a depthwise convolution, the number of input channels.
        layout: The order of the weights' axes, where I counts the channels of one group.
        symmetric: A promise that the input's and the output's zero points are always 0.
        name: The op's name in traces and weight files.
    """

    def __init__(
        self,
        weights: Array,
        quantization: Quantization | None = None,
        *,
        bias: Array | None = None,
        activation: Activation = None,
        strides: Size = 1,
        dilations: Size = 1,
        padding: Padding = "valid",
        groups: int = 1,
        layout: Literal["HWIO", "OIHW", "OHWI"] = "HWIO",
        symmetric: bool = False,
        context: Context | None = None,
        name: str = "",
    ) -> None:
        super().__init__(
            _core.Convolution(
                context,
                weights,
                quantization,
                bias,
                activation,
                strides,
                dilations,
                padding,
                groups,
                layout,
                name,
                symmetric,
            ),
            context,
        )


class TransposedConvolution(_Layer):
    """A transposed 2-D convolution of NHWC images. It copies its weights, and threads may share it.

    Strides, dilations, padding, groups and layout are those of the Convolution that would lead from
    the output's shape back to the input's. So ONNX's and PyTorch's filters are "OIHW", where O
    counts the input's channels, and TensorFlow's are "HWIO".

    Args:
        quantization: The weights' scale and zero point: one, or one per index of the axis I.
        padding: What is cut off the output. With "same" it is `input * stride` pixels long.
        output_padding: Further pixels at the bottom and the right.
        name: The op's name in traces and weight files.
    """

    def __init__(
        self,
        weights: Array,
        quantization: Quantization | None = None,
        *,
        bias: Array | None = None,
        activation: Activation = None,
        strides: Size = 1,
        dilations: Size = 1,
        padding: Padding = "valid",
        output_padding: Size = 0,
        groups: int = 1,
        layout: Literal["HWIO", "OIHW", "OHWI"] = "HWIO",
        context: Context | None = None,
        name: str = "",
    ) -> None:
        window = (strides, dilations, padding, groups, layout, name, output_padding)
        super().__init__(
            _core.TransposedConvolution(context, weights, quantization, bias, activation, *window),
            context,
        )

    def warm_up(
        self,
        input_shape: Sequence[int],
        input_dtype: DType = "uint8",
        dtype: DType = "float32",
        *,
        residual_dtype: DType | None = None,
    ) -> None:
        """Builds the kernel and packs the weights, ahead of the first call."""
        self._handle.native.plan(input_shape, input_dtype, dtype, residual_dtype, False, False)


def matmul(
    input: Array,
    weights: Array,
    input_quantization: Quantization | None = None,
    weight_quantization: Quantization | None = None,
    output_quantization: Quantization | None = None,
    *,
    dtype: DType | None = None,
    bias: Array | None = None,
    activation: Activation = None,
    transpose_input: bool = False,
    transpose_weights: bool = False,
    symmetric: bool = False,
    input_granularity: Granularity | None = None,
    residual: Array | None = None,
    residual_quantization: Quantization | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """MatMul in one call, for a second operand that is not constant, as in attention.

    Here `weights` may have leading dimensions, which broadcast against the input's as in NumPy.
    Either operand may be quantized per matrix of the batch.
    """
    return _core.matmul(
        context,
        input,
        weights,
        input_quantization,
        weight_quantization,
        output_quantization,
        dtype,
        bias,
        activation,
        transpose_input,
        transpose_weights,
        symmetric,
        input_granularity,
        residual,
        residual_quantization,
        out,
    )
