"""Scales per row, real input, gates and weights in blocks, against NumPy in float64."""

import numpy as np
import pytest
import qfuse
import torch
from ml_dtypes import bfloat16

RANDOM = np.random.default_rng(5)
DEPTH, COLUMNS = 70, 19


def whole_input(rows=5):
    """Each block has the largest magnitude 127, so quantizing it loses nothing."""
    x = RANDOM.integers(-127, 128, (rows, DEPTH)).astype(np.float32)
    x[:, ::32] = 127
    return x


def random_blocks(format):
    """Weights in blocks, and the [K, N] matrix that they stand for."""
    codes = RANDOM.integers(0, 256 if format == "q8_0" else 16, (COLUMNS, 3, 32), np.uint8)
    scales = RANDOM.uniform(-0.001, 0.001, (COLUMNS, 3, 1)).astype(np.float16)
    points = RANDOM.uniform(0, 15, scales.shape).astype(np.float32)
    if format == "matmul_nbits":
        data, values = codes[..., 0::2] | codes[..., 1::2] << 4, codes - points.astype(float)
        blocks = qfuse.BlockWeights(data, DEPTH, COLUMNS, scales=scales, zero_points=points)
    else:
        nibbles = codes[..., :16] | codes[..., 16:] << 4
        data, values = (codes, codes.view(np.int8)) if format == "q8_0" else (nibbles, codes - 8.0)
        as_in_a_file = np.concatenate([scales.view(np.uint8), data], -1).tobytes()
        blocks = qfuse.BlockWeights(as_in_a_file, DEPTH, COLUMNS, format)
    return blocks, (values * scales.astype(float)).reshape(COLUMNS, -1)[:, :DEPTH].T


@pytest.mark.parametrize("format", ["matmul_nbits", "q4_0", "q8_0"])
def test_blocks_with_and_without_a_gate(format):
    (up, up_values), (gate, gate_values) = random_blocks(format), random_blocks(format)
    x, bias = whole_input(), RANDOM.random(COLUMNS, np.float32)
    np.testing.assert_allclose(qfuse.MatMul(up, bias=bias)(x), x @ up_values + bias, atol=1e-4)
    opening = x @ gate_values + bias
    expected = opening / (1 + np.exp(-opening)) * (x @ up_values)
    gated = qfuse.MatMul(up, gate=gate, gate_bias=bias, activation="silu")
    np.testing.assert_allclose(gated(x.astype(np.float16)), expected, 1e-4, 1e-4)
    assert np.array_equal(gated(x, dtype="float16"), gated(x).astype(np.float16))


def test_bfloat16_in_and_out():
    layer, x = qfuse.MatMul(random_blocks("q4_0")[0]), whole_input()
    result = layer(np.asfortranarray(x.astype(bfloat16)), dtype=bfloat16)
    assert result.dtype == bfloat16
    assert np.array_equal(result, layer(x).astype(bfloat16))


def test_bfloat16_through_dlpack():
    layer, x = qfuse.MatMul(random_blocks("q4_0")[0]), whole_input()
    out = torch.empty((len(x), COLUMNS), dtype=torch.bfloat16)
    layer(torch.from_numpy(x).bfloat16(), out=out)
    assert torch.equal(out, torch.from_numpy(layer(x)).bfloat16())


@pytest.mark.parametrize("granularity", ["tensor", "row", "block"])
def test_real_input_is_quantize_dynamic_and_then_the_product(granularity):
    weights = RANDOM.integers(0, 256, (DEPTH, COLUMNS), np.uint8)
    points = RANDOM.integers(0, 256, COLUMNS)
    layer = qfuse.MatMul(weights, qfuse.Quantization(0.5, points), input_granularity=granularity)
    x = RANDOM.standard_normal((2, 3, DEPTH + 9), np.float32)[..., :DEPTH]
    codes, used = qfuse.quantize_dynamic(
        x, symmetric=granularity == "block", granularity=granularity
    )
    shape = (1, 1, 1) if granularity == "tensor" else (2, 3, -1)
    repeats = 32 if granularity == "block" else DEPTH
    scales, zeros = (
        np.reshape(v, shape).repeat(repeats, -1)[..., :DEPTH] for v in (used.scale, used.zero_point)
    )
    expected = (codes - zeros) * scales @ (weights - points) * 0.5
    np.testing.assert_allclose(layer(x), expected, 1e-5, 1e-3)
    np.testing.assert_allclose(layer(codes, used), expected, 1e-5, 1e-3)


def test_a_key_cache_with_a_scale_for_each_head():
    queries = RANDOM.integers(-128, 128, (2, 3, 1, 16), np.int8)
    keys, scales = RANDOM.integers(-128, 128, (2, 3, 9, 16), np.int8), RANDOM.random((2, 3, 1, 1))
    per_head = qfuse.Quantization(scales.ravel(), axis=1)
    scores = qfuse.matmul(queries, keys, None, per_head, transpose_weights=True)
    np.testing.assert_allclose(scores, queries @ (keys * scales).swapaxes(2, 3), 1e-5)


@pytest.mark.parametrize(
    ("argument", "make"),
    [
        ("weights.data", lambda _: qfuse.MatMul(qfuse.BlockWeights(bytes(17), 32, 1, "q4_0"))),
        (
            "weights.data",
            lambda _: qfuse.MatMul(qfuse.BlockWeights(np.ones(9, "f2"), 32, 1, "q4_0")),
        ),
        ("weights.format", lambda _: qfuse.MatMul(qfuse.BlockWeights(bytes(18), 32, 1, "q3_k"))),
        ("weights.scales", lambda _: qfuse.MatMul(qfuse.BlockWeights(bytes(16), 32, 1))),
        ("quantization", lambda blocks: qfuse.MatMul(blocks, qfuse.Quantization(2))),
        ("gate", lambda blocks: qfuse.MatMul(blocks, gate=np.ones((DEPTH, COLUMNS), np.int8))),
        ("input_granularity", lambda blocks: qfuse.MatMul(blocks, input_granularity="token")),
    ],
)
def test_errors_name_the_argument(argument, make):
    with pytest.raises(qfuse.InvalidArgumentError) as refusal:
        make(random_blocks("q4_0")[0])
    assert refusal.value.argument == argument
