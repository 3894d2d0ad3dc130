"""Quantizing weights from Python, against NumPy in float64."""

import numpy as np
import pytest
import qfuse
from ml_dtypes import bfloat16

RANDOM = np.random.default_rng(7)
WEIGHTS = RANDOM.normal(size=(70, 19)).astype(np.float32).T


def multiplied_by(layer):
    return layer(np.eye(WEIGHTS.shape[1], dtype=np.float32)).T


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_per_channel(dtype):
    weights = WEIGHTS.astype(dtype).astype(float)
    codes, quantization = qfuse.quantize_weights(WEIGHTS.astype(dtype))
    scales = np.abs(weights).max(axis=1, keepdims=True) / 127
    np.testing.assert_allclose(quantization.scale, scales[:, 0], rtol=1e-7)
    assert codes.dtype == np.int8 and np.abs(codes - weights / scales).max() < 0.5001
    layer = qfuse.MatMul(codes, quantization, transpose_weights=True)
    np.testing.assert_allclose(multiplied_by(layer), codes * scales, rtol=1e-5)


@pytest.mark.parametrize("scale_dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("block_size", "blocks"), [(16, 5), (32, 3), (128, 1)])
def test_in_blocks(scale_dtype, symmetric, block_size, blocks):
    made = qfuse.quantize_weight_blocks(
        WEIGHTS, block_size=block_size, symmetric=symmetric, scale_dtype=scale_dtype
    )
    assert made.scales.dtype == scale_dtype and made.scales.shape == (19, blocks)
    assert (made.zero_points is None) == symmetric
    error = multiplied_by(qfuse.MatMul(made)) - WEIGHTS
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(WEIGHTS)


@pytest.mark.parametrize("quantize", [qfuse.quantize_weights, qfuse.quantize_weight_blocks])
@pytest.mark.parametrize(
    "weights", [WEIGHTS[0], WEIGHTS[:0], WEIGHTS * np.inf, WEIGHTS.astype(float), [[1.0]]]
)
def test_bad_weights(quantize, weights):
    with pytest.raises(qfuse.InvalidArgumentError) as caught:
        quantize(weights)
    assert caught.value.argument == "weights"


@pytest.mark.parametrize("block_size", [0, 8, 48, 2**30])
def test_bad_block_size(block_size):
    with pytest.raises(qfuse.InvalidArgumentError, match=f"block_size is {block_size}"):
        qfuse.quantize_weight_blocks(WEIGHTS, block_size=block_size)
