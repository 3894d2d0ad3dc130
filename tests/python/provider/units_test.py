"""Each op and each fusion alone, on full-range codes, against ONNX Runtime's own nodes."""

import numpy as np
import onnx
import pytest
from graphs import (
    CONTRIB,
    Builder,
    Provided,
    check,
    quiet_options,
    reference_session,
    relative_error,
)

u8, i8 = np.uint8, np.int8
BOTH_TYPES = pytest.mark.parametrize("dtype", [u8, i8])


def quantize(b, real, dtype=u8, scale=0.11):
    return b.QuantizeLinear(real, scale, dtype(100 if dtype == u8 else -9))


@BOTH_TYPES
@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 16, 14, 15), (24, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 3, 17, 9), (8, 3, 3, 2), {"strides": [2, 1], "pads": [0, 3, 2, 1]}),
        ((1, 8, 9, 10), (8, 1, 3, 3), {"group": 8, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((1, 8, 9, 10), (6, 4, 2, 4), {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        ((1, 70, 1, 1), (5, 70, 1, 1), {"auto_pad": "VALID"}),
        ((2, 20, 150), (33, 20, 7), {"dilations": [5], "pads": [15, 15]}),
        ((1, 1, 300), (9, 1, 12), {"strides": [6], "pads": [3, 0]}),
    ],
)
def test_convolution(dtype, image, weights, attributes):
    b = Builder()
    x, w = b.real_input(dtype, *image), b.real_weights(dtype, *weights, axis=0)
    check(b, quantize(b, b.Conv(x, w, b.normal(weights[0]), **attributes), dtype))


@BOTH_TYPES
@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 8, 5, 6), (8, 5, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 8, 5, 6), (8, 3, 3, 2), {"strides": [3, 2], "output_padding": [2, 1], "group": 2}),
        ((1, 4, 5, 6), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 4, 5, 6), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 4, 3, 3), (4, 2, 3, 3), {"strides": [3, 2], "output_shape": [10, 8]}),
        ((1, 4, 6, 6), (4, 2, 2, 2), {"dilations": [2, 3]}),
        ((1, 16, 40), (16, 8, 16), {"strides": [8], "pads": [4, 4]}),
    ],
)
def test_transposed_convolution(dtype, image, weights, attributes):
    b = Builder()
    groups = attributes.get("group", 1)
    x = b.real_input(dtype, *image)
    w = b.real_weights(dtype, *weights, axis=1 if groups == 1 else None)
    real = b.ConvTranspose(x, w, b.normal(weights[1] * groups), **attributes)
    check(b, quantize(b, real, dtype))


ACTIVATIONS = {
    "relu": lambda b, x: b.Relu(x),
    "clip": lambda b, x: b.Clip(x, -1.0, 2.5),
    "hard swish": lambda b, x: b.HardSwish(x),
    "gelu": lambda b, x: b.Gelu(x),
    "tanh gelu": lambda b, x: b.Gelu(x, approximate="tanh"),
    "spelled gelu": lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)),
    "sigmoid": lambda b, x: b.Sigmoid(x),
    "tanh": lambda b, x: b.Tanh(x),
    "silu": lambda b, x: b.Mul(x, b.Sigmoid(x)),
    "leaky relu": lambda b, x: b.LeakyRelu(x, alpha=0.2),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("quantized_residual", [False, True])
def test_a_residual_and_an_activation(activation, quantized_residual):
    b = Builder()
    x = b.Conv(b.real_input(u8, 1, 8, 6, 7), b.real_weights(i8, 12, 8, 1, 1))
    shape = (1, 12, 6, 7)
    added = b.real_input(i8, *shape) if quantized_residual else b.input(b.normal(*shape))
    check(b, ACTIVATIONS[activation](b, b.Add(added, b.Add(x, b.normal(12, 1, 1)))))


@pytest.mark.parametrize("shape", [(1, 12, 6, 7), (1, 12, 1, 1), (3, 1, 6, 7), (1, 1, 1, 7)])
def test_a_residual_whose_shape_shows_only_in_the_run(shape):
    b = Builder()
    x = b.Conv(b.real_input(u8, 1, 8, 6, 7), b.real_weights(i8, 12, 8, 1, 1))
    check(b, b.Relu(b.Add(x, b.input(b.normal(*shape), ["n", "c", "h", "w"]))))


def test_a_constant_along_the_width_is_no_bias():
    b = Builder()
    x = b.Conv(b.real_input(u8, 1, 8, 7, 7), b.real_weights(i8, 7, 8, 1, 1))
    check(b, b.Add(x, b.normal(7)))


def test_a_value_that_others_need_is_not_fused_away():
    b = Builder()
    x = b.Conv(b.real_input(u8, 1, 8, 6, 7), b.real_weights(i8, 12, 8, 3, 3))
    y = b.Relu(x)
    check(b, x, y, b.Add(b.Sin(y), x), left=["Sin"])


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm(transpose_a, transpose_b):
    b = Builder()
    x = b.real_input(u8, *((40, 5) if transpose_a else (5, 40)))
    w = b.real_weights(u8, *((9, 40) if transpose_b else (40, 9)), axis=1 - transpose_b)
    attributes = {"alpha": 0.5, "beta": 2.0, "transA": transpose_a, "transB": transpose_b}
    check(b, quantize(b, b.Gemm(x, w, b.normal(9), **attributes)))


@pytest.mark.parametrize("shape", [(64,), (1, 64), (2, 3, 5, 64), (0, 64)])
def test_integer_sums_are_exact_where_pairs_overflow_16_bits(shape):
    b = Builder()
    x = b.input(np.full(shape, 255, u8))
    provided = Provided(b.model(b.MatMulInteger(x, np.full((64, 3), -128, i8))))
    assert provided.taken == ["MatMulInteger"]
    expected = np.full((*shape[:-1], 3), 255 * -128 * 64, np.int32)
    np.testing.assert_array_equal(provided.run(b.feed)[0], expected, strict=True)


def test_a_product_of_two_activations():
    b = Builder()
    first, second = b.real_input(u8, 2, 3, 5, 16), b.real_input(i8, 3, 16, 7, scale=0.002)
    check(b, quantize(b, b.MatMul(first, second)))


def test_a_bias_that_is_floored_into_the_sums_comes_out_closer_to_float():
    b = Builder()
    image, weights, bias = b.normal(1, 8, 30), b.codes(u8, 6, 8, 1), b.normal(6)
    codes, scale, point = b.DynamicQuantizeLinear(b.input(image), outputs=3)
    factor = b.Mul(scale, 0.01)
    floored = b.Cast(b.Floor(b.Div(bias, factor)), to=onnx.TensorProto.INT32)
    sums = b.Add(
        b.ConvInteger(codes, weights, point, u8(120)), b.Reshape(floored, np.int64([1, -1, 1]))
    )
    real = b.Mul(b.Cast(sums, to=onnx.TensorProto.FLOAT), factor)
    provided = Provided(b.model(real, codes, scale, point))
    assert not provided.left
    actual, codes, scale, point = provided.run(b.feed)
    expected = (weights[..., 0] - 120.0) @ (codes[0] - float(point)) * scale * 0.01 + bias[:, None]
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.mark.parametrize("spoiler", [0, np.inf, -np.inf])
def test_dynamic_quantization_of_a_tensor_without_a_range(spoiler):
    b = Builder()
    x = b.input(np.full((2, 8), spoiler, np.float32))
    provided = Provided(b.model(b.DynamicQuantizeMatMul(x, b.codes(i8, 8, 4), 0.1, domain=CONTRIB)))
    assert provided.taken
    np.testing.assert_array_equal(provided.run(b.feed)[0], np.nan if spoiler else 0)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("accuracy_level", "bound"), [(0, 1e-6), (4, 1e-2)])
@pytest.mark.parametrize(("depth", "block"), [(96, 32), (100, 16), (300, 128)])
def test_matmul_nbits(bits, has_zero_points, accuracy_level, bound, depth, block):
    b = Builder()
    columns, blocks = 21, -(-depth // block)
    x, bias = b.normal(2, 70, depth), b.normal(columns)
    scales = b.normal(columns, blocks, scale=0.02)
    codes = b.random.integers(0, 2**bits, (columns, blocks, block))
    points = b.random.integers(0, 2**bits, (columns, blocks + blocks % 2 * (bits == 4)))

    def packed(values):
        return (values[..., ::2] | values[..., 1::2] << 4 if bits == 4 else values).astype(u8)

    inputs = [
        b.input(x),
        packed(codes),
        scales,
        packed(points) if has_zero_points else "",
        "",
        bias,
    ]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    output = b.MatMulNBits(*inputs, domain=CONTRIB, accuracy_level=accuracy_level, **attributes)
    provided = Provided(b.model(output), threads=2)
    assert provided.taken == ["MatMulNBits"]
    steps = codes - (points[:, :blocks, None] if has_zero_points else 2 ** (bits - 1))
    weights = (steps * scales[..., None]).reshape(columns, -1)[:, :depth]
    assert relative_error(provided.run(b.feed)[0], x @ weights.T + bias) < bound


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("accuracy_level", "bound"), [(0, 5e-4), (4, 1e-2)])
def test_matmul_nbits_in_float16(has_bias, accuracy_level, bound):
    b = Builder()
    x, scales, bias = (b.normal(*shape).astype(np.float16) for shape in [(7, 64), (9, 2), (9,)])
    codes = b.random.integers(0, 256, (9, 2, 32))
    inputs = [b.input(x), codes.astype(u8), scales, *(["", "", bias] if has_bias else [])]
    attributes = {"K": 64, "N": 9, "bits": 8, "block_size": 32, "accuracy_level": accuracy_level}
    provided = Provided(b.model(b.MatMulNBits(*inputs, domain=CONTRIB, **attributes)))
    assert provided.taken == ["MatMulNBits"]
    weights = ((codes - 128) * scales[..., None].astype(float)).reshape(9, 64)
    (output,) = provided.run(b.feed)
    assert output.dtype == np.float16
    assert relative_error(output, x.astype(float) @ weights.T + has_bias * bias) < bound


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 45])
def test_float_input_times_dequantized_weights(dtype, per_channel, transposed, rows):
    b = Builder()
    x, bias, codes = b.normal(rows, 300), b.normal(21), b.codes(dtype, 300, 21)
    x[:, 7] = 1e4
    shape = (21,) * per_channel
    scales = np.asarray(b.random.uniform(0.01, 0.02, shape), np.float32)
    points = b.codes(dtype, 21) if per_channel else b.codes(dtype, 1)[0]
    codes[7] = points  # The outlier then counts for nothing, and must not hide the rest.
    stored = codes.T.copy() if transposed else codes
    weights = b.DequantizeLinear(stored, scales, points, axis=int(not transposed))
    provided = Provided(b.model(b.Relu(b.Gemm(b.input(x), weights, bias, transB=int(transposed)))))
    assert not provided.left
    expected = np.maximum(x @ ((codes.astype(float) - points) * scales) + bias, 0)
    assert relative_error(provided.run(b.feed)[0], expected) < 1e-6


def test_a_session_entry_permits_eight_bit_input_at_any_accuracy_level():
    outputs = []
    for level, permits in ((4, "0"), (0, "1"), (0, "0")):
        b, options = Builder(), quiet_options()
        inputs = b.input(b.normal(3, 32)), b.codes(u8, 5, 1, 16), b.normal(5, 1)
        attributes = {"K": 32, "N": 5, "bits": 4, "block_size": 32, "accuracy_level": level}
        model = b.model(b.MatMulNBits(*inputs, domain=CONTRIB, **attributes))
        options.add_session_config_entry("qfuse.int8_input_for_blocks", permits)
        outputs.append(Provided(model, options=options).run(b.feed)[0].tobytes())
    assert outputs[0] == outputs[1] != outputs[2]


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT8"])
def test_weights_in_blocks_of_a_dequantize_node(kind):
    b = Builder()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    codes, points = (
        (b.random.integers(0, 16, (rows, 9)) - 8 * (kind != "UINT4")).astype(dtype)
        for rows in (80, 3)
    )
    weights = b.DequantizeLinear(codes, b.normal(3, 9), points, axis=0, block_size=32)
    model = b.model(b.MatMul(b.input(b.normal(5, 80)), weights))
    provided = Provided(model)
    assert not provided.left
    expected = reference_session(model).run(None, b.feed)[0]
    assert relative_error(provided.run(b.feed)[0], expected) < 1e-2


@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize(
    "shape", [(2, 6, 5, 7), (2, 6, 1, 1), (7,), (6, 1, 7), (), (3, 1, 1, 1, 1)]
)
def test_broadcasting_against_a_tensor_with_its_channels_last(op, shape):
    b = Builder()
    image = quantize(b, b.Conv(b.real_input(u8, 2, 4, 5, 7), b.real_weights(i8, 6, 4, 1, 1)))
    pair = b.DequantizeLinear(image, 0.11, u8(100)), b.real_input(i8, *shape, scale=0.0171)
    check(b, quantize(b, getattr(b, op)(*pair), scale=0.137))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_joining_tensors_of_both_layouts(axis):
    b = Builder()
    pooled = b.MaxPool(b.input(b.codes(u8, 2, 5, 7, 8)), kernel_shape=[2, 2])
    parts = b.DequantizeLinear(pooled, 0.031, u8(7)), b.real_input(u8, 2, 5, 6, 7)
    check(b, quantize(b, b.Concat(*parts, axis=axis), scale=0.0713))


@BOTH_TYPES
@pytest.mark.parametrize(
    "op",
    [
        "Abs",
        "Elu",
        "Erf",
        "Exp",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Mish",
        "Neg",
        "Sigmoid",
        "Softplus",
        "Tanh",
    ],
)
def test_a_function_of_every_code(dtype, op):
    b = Builder()
    x = b.DequantizeLinear(b.input(np.arange(256).astype(dtype)), 0.03, dtype(50))
    check(b, quantize(b, getattr(b, op)(x), dtype, scale=0.0217))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("image", [(2, 5, 10, 11), (1, 33, 12)])
def test_pooling(op, ceil_mode, image):
    b = Builder()
    axes = len(image) - 2
    window = {"kernel_shape": [3] * axes, "strides": [2] * axes, "pads": [1] * 2 * axes}
    pooled = getattr(b, op)(b.real_input(u8, *image), ceil_mode=ceil_mode, **window)
    check(b, quantize(b, pooled, scale=0.0937))


def test_nodes_within_a_branch_read_the_outer_graphs_tensors():
    b = Builder()
    outer = quantize(b, b.Conv(b.real_input(u8, 1, 4, 6, 6), b.real_weights(i8, 4, 4, 1, 1)))
    branches = {}
    for name in ("then_branch", "else_branch"):
        first = len(b.nodes)
        inner = b.Conv(b.DequantizeLinear(outer, 0.1), b.real_weights(i8, 3, 4, 3, 3))
        result = onnx.helper.make_tensor_value_info(inner, onnx.TensorProto.FLOAT, None)
        branches[name] = onnx.helper.make_graph(b.nodes[first:], name, [], [result])
    in_branches = {node.name for branch in branches.values() for node in branch.node}
    b.nodes = [node for node in b.nodes if node.name not in in_branches]
    provided = check(b, b.If(b.input(np.array(False)), **branches), left=["If"])
    assert provided.taken.count("Conv") == 3
