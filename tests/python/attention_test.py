"""Attention and its cache, against NumPy in float64."""

import numpy as np
import pytest
import qfuse
import torch
from ml_dtypes import bfloat16

RANDOM = np.random.default_rng(7)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def expected(q, k, v, bias=0, scale=None, cap=None):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = (cap * np.tanh(scores / cap) if cap else scores) + bias
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights @ v / weights.sum(3, keepdims=True)


def hiding(hidden):
    return np.where(hidden, -np.inf, 0)


def assert_close(actual, wanted, bound=1e-3):
    assert actual.shape == wanted.shape
    assert np.linalg.norm(actual.astype(np.float64) - wanted) < bound * np.linalg.norm(wanted)


def test_views_of_a_packed_array_are_read_and_written_in_place():
    q, k, v = np.split(normal(2, 30, 10, 24).swapaxes(1, 2), [6, 8], 1)
    out = np.empty((2, 30, 6, 24), np.float32).swapaxes(1, 2)
    assert qfuse.attention(q, k, v, out=out) is out
    assert_close(out, expected(q, k, v))


def test_other_strides_are_copied():
    q, k, v = normal(1, 2, 5, 32)[..., ::2], normal(1, 2, 9, 16)[:, :, ::-1], normal(1, 2, 9, 3)
    assert_close(qfuse.attention(q, k, v), expected(q, k, v))


def test_each_option_reaches_the_op():
    q, k, v = normal(2, 4, 6, 16), normal(2, 2, 40, 16), normal(2, 2, 40, 8)
    keys, queries = np.arange(40), np.arange(6)[:, None]
    per_item = np.array([20, 33]).reshape(2, 1, 1, 1)
    mask, bias = RANDOM.random((6, 40)) < 0.7, normal(4, 1, 40)
    for options, formula in [
        ({"scale": 0.7, "soft_cap": 2}, {"scale": 0.7, "cap": 2}),
        ({"causal": True}, {"bias": hiding(keys > queries + 34)}),
        ({"causal": True, "query_offsets": 0}, {"bias": hiding(keys > queries)}),
        ({"key_lengths": 25}, {"bias": hiding(keys >= 25)}),
        ({"key_lengths": per_item.ravel()}, {"bias": hiding(keys >= per_item)}),
        (
            {"window_before": 3, "window_after": 1, "query_offsets": [20, 33]},
            {"bias": hiding(abs(keys - queries - per_item + 1) > 2)},
        ),
        ({"mask": mask, "bias": bias}, {"bias": hiding(~mask) + bias}),
        ({"mask": torch.from_numpy(mask)}, {"bias": hiding(~mask)}),
        ({"mask": mask * np.int64(256)}, {"bias": hiding(~mask)}),
        ({"bias": np.broadcast_to(bias, (2, 4, 6, 40))}, {"bias": bias}),
    ]:
        assert_close(qfuse.attention(q, k, v, **options), expected(q, k, v, **formula))


def test_the_output_has_the_type_of_the_queries():
    q = torch.from_numpy(normal(1, 2, 20, 32)).bfloat16()
    wanted = expected(*[q.float()] * 3)
    assert qfuse.attention(q, q, q).dtype == bfloat16
    assert_close(qfuse.attention(q, q, q), wanted, 4e-3)
    assert_close(qfuse.attention(q, q, q, dtype="float32"), wanted)


def test_quantized_operands_may_share_one_scale():
    q, k, v = RANDOM.integers(0, 256, (3, 1, 2, 20, 32), np.uint8)
    scales = {
        f"{x}_scales": np.full((1, 1, 1, 1), 1 / 64, np.float32) for x in ("query", "key", "value")
    }
    actual = qfuse.attention(q, k, v, zero_points=(120, 128, 3), **scales)
    assert_close(actual, expected((q - 120.0) / 64, (k - 128.0) / 64, (v - 3.0) / 64))


@pytest.mark.parametrize(
    ("dtype", "blocks", "bound"),
    [
        (np.float32, 0, 1e-3),
        (np.float16, 0, 1e-3),
        (bfloat16, 0, 5e-3),
        (np.int8, 1, 2e-2),
        (np.int8, 2, 2e-2),
    ],
)
def test_a_cache_grows_in_steps(dtype, blocks, bound):
    q, k, v = normal(1, 6, 50, 64), normal(1, 2, 50, 64), normal(1, 2, 50, 64)
    cache = np.empty((2, 1, 64, 2, 64), dtype).swapaxes(2, 3)
    scales = np.empty((2, 1, 2, 64, blocks), np.float16) if blocks else [None, None]
    steps = []
    for first, end in [(0, 40), (40, 41), (41, 44), (44, 50)]:
        for tokens, part, its_scales in zip((k, v), cache, scales, strict=True):
            qfuse.append_to_cache(tokens[:, :, first:end], part, first, scales=its_scales)
        options = {"key_scales": scales[0], "value_scales": scales[1], "key_lengths": end}
        steps.append(qfuse.attention(q[:, :, first:end], *cache, causal=True, **options))
    wanted = expected(q, k, v, hiding(np.arange(50) > np.arange(50)[:, None]))
    assert_close(np.concatenate(steps, 2), wanted, bound)


X, BYTES = np.zeros((2, 2, 5, 64), np.float32), np.zeros((2, 2, 5, 64), np.int8)


@pytest.mark.parametrize(
    ("argument", "options"),
    [
        ("queries", {"queries": X[0]}),
        ("keys", {"keys": X[..., :8]}),
        ("values", {"values": X.astype(np.float64)}),
        ("key_scales", {"keys": BYTES}),
        ("key_scales", {"key_scales": X[..., :1]}),
        ("value_scales", {"values": BYTES, "value_scales": X[..., :3]}),
        ("value_scales", {"values": BYTES, "value_scales": X[:, :, :4, :1]}),
        ("zero_points", {"zero_points": (0, 0)}),
        ("zero_points", {"zero_points": (0, 5, 0)}),
        ("key_lengths", {"key_lengths": 6}),
        ("key_lengths", {"key_lengths": []}),
        ("key_lengths", {"key_lengths": [1.5, 2]}),
        ("query_offsets", {"query_offsets": [0, 0, 0]}),
        ("query_offsets", {"query_offsets": []}),
        ("mask", {"mask": np.ones(4, bool)}),
        ("mask", {"mask": np.ones(5, np.float32)}),
        ("bias", {"bias": np.ones((3, 5), np.float32)}),
        ("out", {"out": np.empty((2, 2, 64, 5), np.float32).swapaxes(2, 3)}),
        ("output", {"out": X}),
    ],
)
def test_a_bad_argument_is_named(argument, options):
    with pytest.raises(qfuse.Error) as raised:
        qfuse.attention(**{"queries": X, "keys": X, "values": X, **options})
    assert raised.value.argument == argument


@pytest.mark.parametrize(
    ("argument", "cache", "position", "scales"),
    [
        ("positions", X.copy(), 1, None),
        ("cache", None, 0, None),
        ("cache", np.broadcast_to(X[:1], X.shape), 0, None),
        ("cache", X.copy()[:, ::-1], 0, None),
        ("scales", BYTES, 0, None),
        ("cache", BYTES, 0, np.ones((1, 1, 1, 1), np.float32)),
    ],
)
def test_a_bad_cache_is_named(argument, cache, position, scales):
    with pytest.raises(qfuse.Error) as raised:
        qfuse.append_to_cache(X + 1, cache, position, scales=scales)
    assert raised.value.argument == argument
    assert not np.any(cache)
