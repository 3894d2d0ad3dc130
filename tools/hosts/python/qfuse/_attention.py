"""Attention and its cache. Arrays are `[batch, heads, tokens, depth]`, and may be strided views."""

from collections.abc import Sequence

import numpy as np

from qfuse import _core
from qfuse._arguments import Array, DType, Numbers, Result
from qfuse._context import Context


def _as_bytes(mask: Array) -> Array:
    """Booleans of NumPy or PyTorch as uint8, in the same memory. Tokenizers give int64."""
    dtype = str(getattr(mask, "dtype", ""))
    if "bool" in dtype:
        return np.asarray(mask).view(np.uint8)
    if dtype.endswith(("int32", "int64")):
        return (np.asarray(mask) != 0).view(np.uint8)
    return mask


def attention(
    queries: Array,
    keys: Array,
    values: Array,
    *,
    scale: float | None = None,
    soft_cap: float = 0,
    causal: bool = False,
    window_before: int | None = None,
    window_after: int | None = None,
    key_lengths: Numbers | None = None,
    query_offsets: Numbers | None = None,
    mask: Array | None = None,
    bias: Array | None = None,
    query_scales: Array | None = None,
    key_scales: Array | None = None,
    value_scales: Array | None = None,
    zero_points: Sequence[int] | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Result:
    """`softmax(scale * queries @ keys.mT + bias) @ values`. A query that sees no key gives zeros.

    Args:
        queries: `[batch, heads, queries, depth]`.
        keys: `[batch, key heads, keys, depth]`. Neighbouring heads share a key head.
        values: `[batch, key heads, keys, value depth]`.
        scale: The default is `1 / sqrt(depth)`.
        soft_cap: If above 0, a score becomes `soft_cap * tanh(score / soft_cap)`.
        causal: Hides the keys after a query's position.
        window_before: Hides the keys that are more than this many before it.
        window_after: The same for those after it.
        key_lengths: How many keys count, for all batch items or for each.
        query_offsets: The first query's position, likewise. By default the last query stands at
            the last key.
        mask: bool, uint8, int32 or int64, where 0 hides a key. It broadcasts to
            `[batch, heads, queries, keys]`, but has all the keys.
        bias: Floats that are added to the scores, shaped like `mask`.
        query_scales: For 8-bit queries, float32 or float16 `[batch, heads, queries, n]`, where n is
            1 or the number of blocks of 32 in the depth. An axis of size 1 broadcasts.
        key_scales: The same for keys.
        value_scales: The same for values.
        zero_points: One each for 8-bit queries, keys and values. The default is 0.
        dtype: A float type. The default is that of float queries, and otherwise float32.
    """
    return _core.attention(
        context,
        queries,
        keys,
        values,
        scale,
        soft_cap,
        causal,
        window_before,
        window_after,
        key_lengths,
        query_offsets,
        None if mask is None else _as_bytes(mask),
        bias,
        query_scales,
        key_scales,
        value_scales,
        zero_points,
        dtype,
        out,
    )


def append_to_cache(
    tokens: Array,
    cache: Array,
    positions: Numbers,
    *,
    scales: Array | None = None,
    context: Context | None = None,
) -> None:
    """Writes float keys or values into `cache`, from a position for all batch items or for each.

    The cache is float32, float16, bfloat16 or int8. An int8 cache also gets its `scales` written,
    which are shaped as `attention` takes them.
    """
    _core.append_to_cache(context, tokens, cache, positions, scales)
