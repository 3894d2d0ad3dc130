"""GGUF's types, against the `gguf` package."""

import pickle

import gguf
import numpy as np
import pytest
import qfuse

RANDOM = np.random.default_rng(7)
DEPTH, COLUMNS = 512, 83
# Where a block has its float16 fields. MXFP4 has an exponent in its first byte instead.
HALVES = {
    "q4_0": [0], "q8_0": [0], "q4_k": [0, 2], "q6_k": [208], "q5_k": [0, 2], "q5_0": [0],
    "q4_1": [0, 2], "q5_1": [0, 2], "iq4_nl": [0], "iq4_xs": [0], "mxfp4": [],
}  # fmt: skip
EXTREME_HALVES = np.array([0, 2**-24, 2**-14 - 2**-24, 2**-14, 1, 65504], np.float16)

each_format = pytest.mark.parametrize("format", HALVES)


def random_blocks(format, extreme=False):
    """Any bytes with finite scales, as `[columns, blocks, bytes]`."""
    size, count = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
    shape = (COLUMNS, DEPTH // size, 1)
    blocks = RANDOM.integers(0, 256, (*shape[:2], count), np.uint8)
    for at in HALVES[format]:
        sizes = RANDOM.choice(EXTREME_HALVES, shape) if extreme else RANDOM.random(shape) / 1000
        halves = (sizes * RANDOM.choice([-1, 1], shape)).astype(np.float16)
        blocks[..., at : at + 2] = halves.view(np.uint8)
    if format == "mxfp4":
        blocks[..., :1] = RANDOM.choice([0, 1, 2, 127, 252] if extreme else range(116, 122), shape)
    return blocks


def as_weights(blocks, format):
    return qfuse.BlockWeights(blocks, DEPTH, COLUMNS, format)


def dequantized(blocks, format):
    """`[K, N]`"""
    kind = gguf.GGMLQuantizationType[format.upper()]
    return gguf.dequantize(blocks.reshape(COLUMNS, -1), kind).T


@each_format
@pytest.mark.parametrize("extreme", [False, True])
def test_every_weight_is_the_one_that_gguf_gives(format, extreme):
    blocks = random_blocks(format, extreme)
    expected, weights = dequantized(blocks, format), as_weights(blocks, format)
    layer, identity = qfuse.MatMul(weights), np.eye(DEPTH, dtype=np.int8)
    np.testing.assert_array_equal(layer(identity), expected)
    np.testing.assert_array_equal([layer(row) for row in identity], expected)
    unquantized = qfuse.MatMul(weights, input_granularity="unquantized")
    np.testing.assert_array_equal(unquantized(identity.astype(np.float32)), expected)


@each_format
@pytest.mark.parametrize("rows", [1, 37])
def test_a_gated_layer_and_its_pickle(format, rows):
    gate, up = random_blocks(format), random_blocks(format)
    # Each block has the largest magnitude 127 / 1024, so quantizing it loses nothing.
    x = RANDOM.integers(-127, 128, (rows, DEPTH)) / 1024
    x[:, ::32] = 127 / 1024
    opening = x @ dequantized(gate, format)
    expected = opening / (1 + np.exp(-opening)) * (x @ dequantized(up, format))
    layer = qfuse.MatMul(as_weights(up, format), gate=as_weights(gate, format), activation="silu")
    result = layer(x.astype(np.float32))
    np.testing.assert_allclose(result, expected, 0, 1e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer))(x.astype(np.float32)), result)


@each_format
def test_errors_name_the_size_or_the_block(format):
    blocks = random_blocks(format)
    with pytest.raises(qfuse.InvalidArgumentError, match=f"weights.data .* expected {blocks.size}"):
        qfuse.MatMul(as_weights(blocks[1:], format))
    blocks[4, 1] = 255
    with pytest.raises(qfuse.InvalidArgumentError, match="scale of block 1 of column 4"):
        qfuse.MatMul(as_weights(blocks, format))
