"""The ops that compute in float32, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
import qfuse
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(0)
FLOATS = {np.float32: 1e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 2e-2}


def normal(*shape, dtype=np.float32):
    return random.normal(size=shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("norm", [qfuse.layer_norm, qfuse.rms_norm])
def test_a_norm_with_a_residual(norm, dtype):
    x, residual = normal(2, 5, 80, dtype=dtype)[..., :37], normal(2, 5, 37, dtype=dtype)
    weight, bias, shift = normal(3, 37)
    total = wide(x) + wide(residual) + shift
    centred = total - (norm is qfuse.layer_norm) * total.mean(-1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 0.1) * weight + bias
    y = norm(x, weight, bias, epsilon=0.1, residual=residual, input_bias=shift, sum=residual)
    assert y.dtype == dtype
    assert_allclose(wide(y), expected, FLOATS[dtype], 1e-5)
    assert_allclose(wide(residual), total, FLOATS[dtype], 1e-5)


@pytest.mark.parametrize("granularity", ["tensor", "row"])
def test_matmuls_share_the_quantized_output_of_a_norm(granularity):
    x, weight, floats = normal(6, 64), normal(64), np.empty((6, 64), np.float32)
    values, used = qfuse.norm_and_quantize("rms", x, weight, copy=floats, granularity=granularity)
    assert_array_equal(floats, qfuse.rms_norm(x, weight))
    assert used == qfuse.quantize_dynamic(floats, granularity=granularity)[1]
    for weights in random.integers(-128, 128, (2, 64, 9), np.int8):
        layer = qfuse.MatMul(weights, qfuse.Quantization(0.01))
        assert_allclose(layer(values, used), floats @ (weights * 0.01), 0, 0.3)


def test_softmax_on_floats_and_on_quantized_values():
    values = random.integers(-128, 128, (4, 50), np.int8)
    given = qfuse.Quantization(0.05, 3)
    powers = np.exp(values * 0.05)
    expected = powers / powers.sum(-1, keepdims=True)
    assert_allclose(qfuse.softmax(np.float32(values * 0.05)), expected, 1e-5)
    assert_allclose(qfuse.softmax(values, given), expected, 1e-5)
    steps = qfuse.softmax(values, given, qfuse.Quantization(1 / 256, -128))
    assert steps.dtype == np.int8
    assert_allclose(steps + 128.0, expected * 256, 0, 0.501)


def test_swiglu_on_the_halves_of_one_array_and_a_leaky_relu():
    x, gate = np.split(normal(5, 66), 2, axis=1)
    bias = normal(33)
    z = wide(x) + bias
    assert_allclose(
        qfuse.activate(x, "silu", bias=bias, gate=gate), z / (1 + np.exp(-z)) * gate, 1e-5, 1e-6
    )
    assert_array_equal(qfuse.activate(x, negative_slope=0.25), np.where(x < 0, x / 4, x))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_from_a_packed_qkv_into_a_cache(interleaved):
    keys, cache = normal(2, 3, 3, 4, 10)[:, :, 1], np.zeros((2, 4, 9, 10), np.float16)
    cos, sin = normal(2, 7, 4)
    positions = random.integers(0, 7, (2, 3))
    first, second = (np.s_[0:8:2], np.s_[1:8:2]) if interleaved else (np.s_[:4], np.s_[4:8])
    c, s, expected = cos[positions][:, :, None], sin[positions][:, :, None], wide(keys)
    expected[..., first] = keys[..., first] * c - keys[..., second] * s
    expected[..., second] = keys[..., first] * s + keys[..., second] * c
    room = cache[:, :, 5:8].transpose(0, 2, 1, 3)
    qfuse.rotary_embedding(keys, cos, sin, positions, interleaved=interleaved, out=room)
    assert_allclose(room, expected, 2e-3, 1e-5)
    assert not cache[:, :, :5].any() and not cache[:, :, 8:].any()
    shifted = qfuse.rotary_embedding(keys, cos, sin, first_position=2)
    assert_array_equal(qfuse.rotary_embedding(keys, cos, sin, [2, 3, 4], out=keys), shifted)


def test_resize():
    image = random.integers(0, 256, (2, 3, 4, 5), np.uint8)
    doubled = qfuse.resize(image, (6, 8), coordinates="asymmetric", rounding="floor")
    assert_array_equal(doubled, image.repeat(2, 1).repeat(2, 2), strict=True)
    halves = qfuse.Quantization(0.5)
    means = qfuse.resize(image, (3, 2), "bilinear", input_quantization=halves, dtype="float32")
    assert_array_equal(means, image.reshape(2, 3, 2, 2, 5).mean(3) / 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32])
@pytest.mark.parametrize("permutation", [None, (0, -1, 1), (1, 0, 2)])
def test_transpose(dtype, permutation):
    x = random.integers(0, 256, (3, 40, 19)).astype(dtype)
    assert_array_equal(qfuse.transpose(x, permutation), x.transpose(permutation), strict=True)


def test_cast_add_and_multiply():
    x, y = normal(3, 1, 50), normal(4, 1)
    for dtype in FLOATS:
        assert_array_equal(qfuse.cast(x, dtype), x.astype(dtype), strict=True)
    assert_array_equal(qfuse.add(x, y, activation="relu"), np.maximum(x + y, 0), strict=True)
    assert_array_equal(qfuse.multiply(x, y), x * y, strict=True)


@pytest.mark.parametrize(
    "argument, call",
    [
        ("weight", lambda x: qfuse.layer_norm(x, x)),
        ("sum", lambda x: qfuse.rms_norm(x, sum=np.broadcast_to(x, x.shape))),
        ("kind", lambda x: qfuse.norm_and_quantize("batch", x)),
        ("positions", lambda x: qfuse.rotary_embedding(x, x[0, 0, :, :2], x[0, 0, :, :2], [0, 3])),
        ("positions", lambda x: qfuse.rotary_embedding(x, x[0, 0, :, :2], x[0, 0, :, :2], [])),
        (
            "positions",
            lambda x: qfuse.rotary_embedding(x, x[0, 0, :, :2], x[0, 0, :, :2], [0.5, 1]),
        ),
        ("size", lambda x: qfuse.resize(x, -1)),
        ("out", lambda x: qfuse.resize(x, 5, out=x.copy())),
        ("mode", lambda x: qfuse.resize(x, 5, "cubic")),
        ("permutation", lambda x: qfuse.transpose(x, (0, 1, 1, 2))),
    ],
)
def test_an_error_names_the_argument(argument, call):
    with pytest.raises(qfuse.Error) as caught:
        call(normal(1, 2, 3, 4))
    assert caught.value.argument == argument
