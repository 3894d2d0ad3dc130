"""Sizes and values that the random graphs do not reach. ONNX Runtime alone finishes each."""

import numpy as np
import onnx
import pytest
from graphs import CONTRIB, Builder, Provided, check, reference_session, relative_error

u8, i8, f32 = np.uint8, np.int8, np.float32


@pytest.mark.parametrize(("depth", "zero_point"), [(33026, 0), (65794, 128), (512 * 512, 0)])
def test_a_product_of_activations_may_be_of_any_depth(depth, zero_point):
    b = Builder()
    codes = b.codes(u8, 2, 3, depth) | 128, b.codes(u8, 2, depth, 5) | 128
    reals = [b.DequantizeLinear(b.input(each), 0.5, u8(zero_point)) for each in codes]
    provided = Provided(b.model(b.MatMul(*reals)))
    assert not provided.left
    first, second = (each.astype(np.int64) - zero_point for each in codes)
    np.testing.assert_array_equal(provided.run(b.feed)[0], f32(first @ second / 4))


def test_a_product_of_activations_may_have_more_columns_than_the_library_takes():
    b = Builder()
    columns = b.codes(u8, 1, 2**24 + 3)
    provided = Provided(b.model(b.MatMulInteger(b.input(u8([3])), b.input(columns))))
    assert not provided.left
    np.testing.assert_array_equal(provided.run(b.feed)[0], 3 * columns[0].astype(np.int32))


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("shape", [(1, 2, 2**20 + 1), (1, 1, 4097, 4096)])
def test_a_global_pool_may_have_more_pixels_than_the_library_takes(dtype, shape):
    b = Builder()
    codes = b.codes(dtype, *shape) // 2 + dtype(40)
    real = b.GlobalAveragePool(b.DequantizeLinear(b.input(codes), 0.1, dtype(3)))
    provided = Provided(b.model(b.QuantizeLinear(real, 0.13, u8(9))))
    assert not provided.left
    means = codes.mean(tuple(range(2, len(shape))), keepdims=True)
    np.testing.assert_array_equal(provided.run(b.feed)[0], np.rint((means - 3) / 1.3 + 9))


@pytest.mark.parametrize("magnitude", [1e-42, 1e-30, 1e12, 1e21, 1e33])
@pytest.mark.parametrize("op", ["MatMul", "Conv", "two activations"])
def test_dynamic_quantization_takes_values_of_any_size(magnitude, op):
    b = Builder()
    steps, scale, point = b.DynamicQuantizeLinear(
        b.input(b.normal(1, 8, 8) * f32(magnitude)), outputs=3
    )
    if op == "two activations":
        other = b.DynamicQuantizeLinear(
            b.input(b.normal(8, 3) * f32(min(magnitude, 1e36 / magnitude))), outputs=3
        )
        y = b.MatMulIntegerToFloat(
            steps, other[0], scale, other[1], point, other[2], domain=CONTRIB
        )
    else:
        shape = (8, 5) if op == "MatMul" else (5, 8, 1)
        sums = getattr(b, op + "Integer")(steps, b.codes(u8, *shape), point, u8(120))
        y = b.Relu(b.Mul(b.Cast(sums, to=onnx.TensorProto.FLOAT), b.Mul(scale, 0.5)))
    provided = Provided(b.model(y))
    assert not provided.left
    [expected] = reference_session(b.model(y)).run(None, b.feed)
    np.testing.assert_allclose(provided.run(b.feed)[0], expected, 1e-5, 1e-37)


@pytest.mark.parametrize("outliers", [1, 500, 1023])
@pytest.mark.parametrize("magnitude", [10, 100, 1e3, 1e9, 1e30])
def test_outliers_that_meet_no_weight_cost_blocks_no_accuracy(outliers, magnitude):
    b = Builder()
    x, codes = b.normal(70, 1024), b.codes(u8, 64, 1024)
    channels = b.random.permutation(1024)[:outliers]
    x[::2, channels], codes[:, channels] = b.normal(35, outliers) * magnitude, 128
    inputs = b.input(x, ["rows", 1024]), codes.reshape(64, 32, 32), np.ones((64, 32), f32)
    attributes = {"K": 1024, "N": 64, "bits": 8, "block_size": 32}
    provided = Provided(b.model(b.MatMulNBits(*inputs, domain=CONTRIB, **attributes)), threads=2)
    assert not provided.left
    [actual], expected = provided.run(b.feed), x.astype(float) @ (codes.T - 128.0)
    assert max(map(relative_error, actual, expected)) < 1e-4
    np.testing.assert_array_equal(provided.run({inputs[0]: x[1:4]})[0], actual[1:4])


def test_a_residual_is_fused_whatever_is_known_of_the_batch():
    b = Builder()
    x = b.DequantizeLinear(b.input(b.codes(i8, 2, 8, 5, 5), ["n", 8, 5, 5]), 0.03, i8(0))
    real = b.Relu(b.Add(b.Conv(x, b.real_weights(i8, 8, 8, 1, 1)), x))
    check(b, b.QuantizeLinear(real, 0.03, i8(0)))


def test_a_gemm_that_onnx_runtime_made_of_a_matmul_and_an_add_is_taken():
    b = Builder()
    real = b.MatMul(b.real_input(u8, 2, 8), b.real_weights(u8, 8, 4))
    assert "Gemm" in check(b, b.Add(real, b.input(b.normal(2, 4)))).taken
    b = Builder()
    weights = b.DequantizeLinear(b.codes(i8, 32, 4), b.normal(1, 4), axis=0, block_size=32)
    provided = Provided(b.model(b.Add(b.MatMul(b.input(b.normal(2, 32)), weights), b.normal(4))))
    assert sorted(provided.taken) == ["DequantizeLinear", "Gemm"]
