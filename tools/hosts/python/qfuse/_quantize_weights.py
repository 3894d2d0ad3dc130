"""Quantizing a matmul's float weights, which are `[N, K]` with a row for each output channel."""

from qfuse import _core
from qfuse._arguments import Array, BlockWeights, DType, Result
from qfuse._context import Context
from qfuse._quantization import Quantization


def quantize_weights(
    weights: Array, *, context: Context | None = None
) -> tuple[Result, Quantization]:
    """Gives int8 codes `[N, K]` and a scale for each row, which is `max(abs(row)) / 127`.

    `MatMul(*quantize_weights(weights), transpose_weights=True)` multiplies by them.
    """
    codes, scales = _core.quantize_weights(context, weights)
    return codes, Quantization(scales, axis=0)


def quantize_weight_blocks(
    weights: Array,
    *,
    block_size: int = 32,
    symmetric: bool = False,
    scale_dtype: DType = "float32",
    context: Context | None = None,
) -> BlockWeights:
    """Gives 4-bit weights for MatMul, with a search for each block's least squared error.

    Args:
        block_size: A power of two from 16 to 256.
        symmetric: Leaves all zero points at 8, which is smaller and less accurate.
        scale_dtype: float32, float16 or bfloat16.
    """
    codes, scales, zero_points, depth = _core.quantize_weight_blocks(
        context, weights, block_size, symmetric, scale_dtype, None
    )
    return BlockWeights(
        codes, depth, len(codes), block_size=block_size, scales=scales, zero_points=zero_points
    )
