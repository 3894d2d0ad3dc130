"""The general API, against NumPy's own arithmetic on full-range data."""

import pickle

import numpy as np
import pytest
import qfuse
from qfuse import Quantization

RANDOM = np.random.default_rng(1)


def codes(shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def windows(image, size, stride=1):
    view = np.lib.stride_tricks.sliding_window_view(image.astype(np.int64), size, (1, 2))
    return view[:, ::stride, ::stride]


def assert_nearest(actual, real, scale, zero_point):
    limits = np.iinfo(actual.dtype)
    ideal = np.clip(real / scale + zero_point, limits.min, limits.max)
    assert actual.shape == ideal.shape
    assert np.abs(actual - ideal).max() < 0.501


def test_matmul_in_each_form():
    x, w = codes((2, 5, 70)), codes((70, 9), np.int8)
    sums = (x.astype(np.int64) - 3) @ w
    q = Quantization(0.5, 3)
    assert np.array_equal(qfuse.matmul(x, w, q, dtype="int32"), sums)
    transposed = qfuse.MatMul(w.T, transpose_weights=True)
    assert np.array_equal(transposed(x, q, dtype=np.int32), sums)
    plan = transposed.plan(x.shape, dtype="int32")
    assert plan.kernel in qfuse.kernels()
    assert np.array_equal(plan(x, q), sums)

    scales, bias = RANDOM.uniform(0.01, 0.02, 9), RANDOM.normal(0, 99, 9).astype(np.float32)
    layer = qfuse.MatMul(w, Quantization(scales), bias=bias, activation="relu")
    residual = codes(sums.shape)
    real = np.maximum(sums * 0.5 * scales + bias + residual * 2.0, 0)
    added = {"residual": residual, "residual_quantization": Quantization(2)}
    np.testing.assert_allclose(layer(x, q, **added), real, rtol=1e-5, atol=1e-3)
    assert_nearest(layer(x, q, Quantization(7, 10), **added), real, 7, 10)
    assert layer.output_shape(x.shape) == sums.shape
    assert layer.weight_bytes >= w.size


@pytest.mark.parametrize("route", ["auto", "onednn", "highway"])
def test_convolution(route):
    x, w = codes((1, 9, 8, 6)), codes((4, 6, 3, 3), np.int8)
    padded = np.pad(x.astype(np.int64) - 7, [(0, 0), (1, 0), (2, 1), (0, 0)])
    sums = np.einsum("nhwcij,ocij->nhwo", windows(padded, (3, 3), 2), w)
    context = qfuse.Context(route=route)
    layer = qfuse.Convolution(w, strides=2, padding=(1, 0, 2, 1), layout="OIHW", context=context)
    assert np.array_equal(layer(x, Quantization(1, 7), dtype="int32"), sums)


@pytest.mark.parametrize("route", ["auto", "onednn", "highway"])
def test_transposed_convolution(route):
    x, w = codes((2, 4, 5, 6)), codes((6, 3, 3, 4), np.int8)
    whole = np.zeros((2, 10, 16, 3), np.int64)
    for i, j in np.ndindex(3, 4):
        whole[:, i : i + 8 : 2, j : j + 13 : 3] += (x.astype(np.int64) - 7) @ w[:, :, i, j]
    window = {"strides": (2, 3), "padding": (1, 0, 2, 1), "output_padding": (1, 0)}
    context = qfuse.Context(route=route)
    layer = qfuse.TransposedConvolution(w, layout="OIHW", context=context, **window)
    layer.warm_up(x.shape, dtype="int32")
    assert np.array_equal(layer(x, Quantization(1, 7), dtype="int32"), whole[:, 1:, 2:-1])
    assert layer.output_shape(x.shape) == (2, 9, 13, 3)


def test_quantization():
    real = RANDOM.normal(0, 3, (7, 5)).astype(np.float32)
    quantized, q = qfuse.quantize_dynamic(real)
    assert q == qfuse.quantization_for(real.min(), real.max()) == pickle.loads(pickle.dumps(q))
    assert_nearest(quantized, real, q.scale, q.zero_point)
    assert_nearest(qfuse.quantize(real, Quantization(0.03, -5), "int8"), real, 0.03, -5)
    back = (quantized.astype(float) - q.zero_point) * q.scale
    np.testing.assert_allclose(qfuse.dequantize(quantized, q), back, rtol=1e-6)
    assert_nearest(qfuse.requantize(quantized, q, Quantization(0.1, 2), "int8"), back, 0.1, 2)
    assert qfuse.value_range(real) == (real.min(), real.max())


def test_clips():
    x = codes((3, 4), np.int32)
    lows = [-(2**31), -16777217, 0]
    assert np.array_equal(qfuse.clip(x, lows, 9, axis=0), np.clip(x, np.c_[lows], 9))
    y = codes(99)
    assert np.array_equal(qfuse.relu_x(y, Quantization(0.5, 20), 6), np.clip(y, 20, 32))


def test_pooling():
    x, q = codes((2, 6, 7, 3)), Quantization(0.5, 9)
    assert np.array_equal(qfuse.max_pool(x, (2, 3), strides=2), windows(x, (2, 3), 2).max((4, 5)))
    assert_nearest(qfuse.average_pool(x, 3, q), windows(x, (3, 3)).mean((4, 5)), 1, 0)
    assert_nearest(qfuse.global_average_pool(x, q), x.mean((1, 2)), 1, 0)


def test_ceil_mode():
    x = codes((1, 3, 3, 2))
    ends = np.pad(x.astype(float), [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=np.nan)
    cells = ends.reshape(1, 2, 2, 2, 2, 2)
    assert np.array_equal(qfuse.max_pool(x, 2, strides=2, ceil_mode=True), np.nanmax(cells, (2, 4)))
    means = qfuse.average_pool(x, 2, strides=2, ceil_mode=True)
    assert_nearest(means, np.nanmean(cells, (2, 4)), 1, 0)


def test_multiply_and_lookup():
    a, b, table = codes((4, 5)), codes((4, 1), np.int8), codes(256)
    product = qfuse.multiply(a, b, Quantization(0.5, 100), Quantization(0.3), Quantization(9, 128))
    assert_nearest(product, (a - 100.0) * 0.5 * b * 0.3, 9, 128)
    assert np.array_equal(qfuse.lookup(b, table), table[b.astype(int) + 128])


def test_add_and_concat():
    a, b = codes((4, 5)), codes(5)
    p, q = Quantization(0.5, 100), Quantization(0.3)
    real = (a - 100.0) * 0.5 + b * 0.3
    assert_nearest(qfuse.add(a, b, p, q, activation=(0, 60)), np.clip(real, 0, 60), 0.5, 100)
    joined = np.vstack([(a - 100.0) * 0.5, b * 0.3])
    assert_nearest(qfuse.concat([a, b[None]], 0, [p, q]), joined, 0.5, 100)


def test_cache_statistics():
    context = qfuse.Context(1, cache_capacity=2, route="highway")
    layer = qfuse.MatMul(codes((8, 8), np.int8), context=context)
    for rows in (1, 1, 2, 3):
        layer(codes((rows, 8)))
    stats = context.cache_stats()
    assert (stats.hits, stats.misses, stats.evictions, stats.entries) == (1, 3, 1, 2)
    assert (stats.capacity, stats.tuning, context.threads) == (2, "none", 1)
    assert "M=3" in context.cache_entries()[0].key
    context.resize_cache(1)
    assert context.cache_stats().entries == 1
    context.clear_cache()
    assert context.cache_entries() == []
    assert qfuse.Context(tuning_file="/no/such/file").cache_stats().tuning == "unreadable"


X, W = np.ones((2, 4), np.uint8), np.ones((4, 3), np.int8)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("input", lambda: qfuse.MatMul(W)(X[:, :3])),
        ("input", lambda: qfuse.MatMul(W)(X.astype(np.float64))),
        ("input", lambda: qfuse.MatMul(W)(X.tolist())),
        ("input", lambda: qfuse.clip(None)),
        ("input", lambda: qfuse.clip(X.astype(">i4"))),
        ("weights", lambda: qfuse.MatMul(W, Quantization([1, 2]))),
        ("bias", lambda: qfuse.MatMul(W, bias=np.ones(2, np.float32))),
        ("activation", lambda: qfuse.MatMul(W, activation="mish")),
        ("dtype", lambda: qfuse.MatMul(W)(X, dtype="float64")),
        ("out", lambda: qfuse.MatMul(W)(X, dtype="int32", out=np.ones((2, 3), np.float32))),
        ("output", lambda: qfuse.MatMul(W)(X, out=np.ones((2, 2), np.float32))),
        ("context", lambda: qfuse.clip(X, context=4)),
        ("threads", lambda: qfuse.Context(-1)),
        ("route", lambda: qfuse.Context(route="fast")),
        ("zero_point", lambda: Quantization(1, 0.5)),
        ("window", lambda: qfuse.max_pool(X, (1, 2, 3))),
        ("inputs", lambda: qfuse.concat([])),
    ],
)
def test_errors_name_the_argument(argument, call):
    with pytest.raises(qfuse.InvalidArgumentError, match=argument) as refusal:
        call()
    assert refusal.value.argument == argument
    assert isinstance(refusal.value, ValueError)
