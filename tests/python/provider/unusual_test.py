"""What the provider cannot take stays with ONNX Runtime, and nothing crashes the session."""

import numpy as np
import onnx
import pytest
import qfuse.onnxruntime
from graphs import CONTRIB, Builder, Provided, check, quiet_options, reference_session

u8, i8 = np.uint8, np.int8


def three_axes(b):
    return b.ConvInteger(b.input(b.codes(u8, 1, 2, 3, 3, 3)), b.codes(u8, 2, 2, 2, 2, 2))


def weights_as_input(b):
    return b.ConvInteger(b.input(b.codes(u8, 1, 2, 5, 5)), b.input(b.codes(u8, 2, 2, 2, 2)))


def float_convolution(b):
    return b.Conv(b.input(b.normal(1, 2, 5, 5)), b.normal(2, 2, 2, 2))


def dilated_pool(b):
    return b.MaxPool(b.input(b.codes(u8, 1, 2, 7, 7)), kernel_shape=[2, 2], dilations=[2, 2])


def window_beyond_the_image(b):
    x = b.real_input(u8, 1, 1, 2, 2)
    pooled = b.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], count_include_pad=1)
    return b.QuantizeLinear(pooled, 0.1, u8(0))


def sixteen_bits(b):
    return b.MatMul(b.real_input(np.uint16, 3, 8), b.real_weights(i8, 8, 4))


def negative_scale(b):
    return b.MatMul(b.real_input(u8, 3, 8, scale=-0.5), b.real_weights(i8, 8, 4))


def scales_along_the_depth(b):
    return b.MatMul(b.real_input(u8, 3, 8), b.real_weights(i8, 8, 8, axis=0))


def float16_operands(b):
    x, w = b.input(b.codes(u8, 3, 8)), b.codes(i8, 8, 4)
    half = onnx.TensorProto.FLOAT16
    return b.MatMul(*(b.DequantizeLinear(each, 0.5, output_dtype=half) for each in (x, w)))


def zero_point_without_scale(b):
    inputs = b.input(b.codes(u8, 3, 8)), 0.1, u8(0), b.codes(u8, 8, 4), 0.1, u8(0), "", "", u8(3)
    return b.QGemm(*inputs, domain=CONTRIB)


def attribute_that_no_matcher_reads(b):
    x = b.input(b.codes(u8, 3, 8))
    return b.QLinearAdd(x, 0.1, u8(0), x, 0.1, u8(0), 0.1, u8(0), domain=CONTRIB, __later=1)


@pytest.mark.parametrize(
    ("build", "op", "reason"),
    [
        (three_axes, "ConvInteger", "3 spatial axes"),
        (weights_as_input, "ConvInteger", "an input of the graph"),
        (float_convolution, "Conv", "not quantized"),
        (dilated_pool, "MaxPool", "dilated"),
        (window_beyond_the_image, "AveragePool", "larger than the image"),
        (sixteen_bits, "MatMul", "uint16"),
        (negative_scale, "MatMul", "scale -0.5"),
        (scales_along_the_depth, "MatMul", "axis"),
        (float16_operands, "MatMul", "float16"),
        (zero_point_without_scale, "QGemm", "its output is uint8"),
        (attribute_that_no_matcher_reads, "QLinearAdd", "__later"),
    ],
)
def test_a_node_is_left_with_its_reason(build, op, reason):
    b = Builder()
    provided = Provided(b.model(build(b), opset=23))
    assert not provided.taken
    assert reason in provided.left[op]


def test_an_initializer_that_a_run_overrides_is_not_packed():
    b = Builder()
    x, weights = b.input(b.codes(u8, 3, 8)), b.input(b.codes(u8, 8, 4))
    b.constants.append(onnx.numpy_helper.from_array(b.codes(u8, 8, 4), weights))
    check(b, b.MatMulInteger(x, weights))


def test_weights_that_onnx_runtime_reads_too_are_not_dropped():
    b = Builder()
    weights = b.name_of(b.codes(u8, 8, 4))
    sums = b.MatMulInteger(b.input(b.codes(u8, 3, 8)), weights)
    check(b, sums, b.Gather(weights, b.input(np.int64([2, 5]))), left=["Gather"])


def test_a_bad_input_is_an_error_and_the_session_survives():
    b = Builder()
    x = b.input(b.codes(u8, 1, 4, 5, 5), ["n", "c", "h", "w"])
    provided = check(b, b.ConvInteger(x, b.codes(u8, 2, 4, 3, 3)))
    before = provided.run(b.feed)[0]
    with pytest.raises(Exception, match="input has"):
        provided.run({x: b.codes(u8, 1, 3, 5, 5)})
    np.testing.assert_array_equal(provided.run(b.feed)[0], before)


def test_bad_settings_name_the_entry():
    b = Builder()
    options = quiet_options()
    options.add_session_config_entry("qfuse.threads", "many")
    with pytest.raises(Exception, match=r"qfuse\.threads is 'many'"):
        Provided(b.model(three_axes(b)), options=options)
    with pytest.raises(TypeError, match="options is a dict"):
        qfuse.onnxruntime.enable({})


def every_unit():
    b = Builder()
    x = b.Conv(b.real_input(u8, 1, 4, 8, 8), b.real_weights(i8, 4, 2, 3, 3, axis=0), b.normal(4),
               group=2, pads=[1] * 4, strides=[1, 1], dilations=[1, 1])  # fmt: skip

    def recoded(real):
        return b.DequantizeLinear(b.QuantizeLinear(real, 0.1, u8(128)), 0.1, u8(128))

    x = recoded(b.AveragePool(recoded(b.Relu(x)), kernel_shape=[2, 2], strides=[2, 2]))
    x = b.ConvTranspose(x, b.real_weights(u8, 4, 3, 2, 2), strides=[2, 2], output_padding=[0, 0])
    x = recoded(b.Concat(recoded(b.Mul(recoded(x), b.real_input(i8, 3, 1, 1))), axis=1))
    codes, scale, point = b.DynamicQuantizeLinear(b.Tanh(x), outputs=3)
    sums = b.MatMulInteger(codes, b.codes(u8, 8, 32), point, b.codes(u8, 32))
    x = b.Mul(b.Cast(sums, to=onnx.TensorProto.FLOAT), b.Mul(scale, abs(b.normal(32))))
    blocks = b.codes(u8, 5, 2, 8), b.normal(5, 2), b.codes(u8, 5, 1)
    return b, b.model(b.MatMulNBits(x, *blocks, domain=CONTRIB, K=32, N=5, bits=4, block_size=16))


def damage(model, random):
    """Changes one attribute, constant or connection."""
    node = model.graph.node[random.integers(len(model.graph.node))]
    constant = model.graph.initializer[random.integers(len(model.graph.initializer))]
    array = onnx.numpy_helper.to_array(constant)
    kind = random.integers(5)
    if kind == 0 and node.attribute:
        attribute = node.attribute[random.integers(len(node.attribute))]
        value = int(random.choice([-(2**40), -1, 0, 2, 3, 17]))
        if attribute.ints:
            attribute.ints[:] = [value] * random.integers(1, 6)
        else:
            attribute.i = value
        return
    if kind == 1:
        node.input[random.integers(len(node.input))] = random.choice(["", constant.name])
        return
    if kind == 2:
        array = np.resize(array, random.integers(0, 5, random.integers(5)))
    elif kind == 3:
        array = array.astype(random.choice([u8, i8, np.int32, np.float16, np.float32]))
    elif array.dtype == np.float32:
        array = np.full_like(array, random.choice([0, -1, np.nan, np.inf, 1e-40, 1e9]))
    constant.CopyFrom(onnx.numpy_helper.from_array(array, constant.name))


def shapes_or_none(open_session, feed):
    try:
        return [output.shape for output in open_session().run(None, feed)]
    except Exception:  # ONNX Runtime's errors have no other base.
        return None


def test_a_damaged_model_is_refused_or_runs_as_without_the_provider():
    builder, whole = every_unit()
    assert set(Provided(whole).left) <= {"Tanh", "DequantizeLinear"}
    random, ran = np.random.default_rng(1), 0
    for attempt in range(400):
        model = onnx.ModelProto()
        model.CopyFrom(whole)
        damage(model, random)
        ours = shapes_or_none(lambda model=model: Provided(model).session, builder.feed)
        theirs = shapes_or_none(lambda model=model: reference_session(model), builder.feed)
        assert theirs in (None, ours), attempt
        ran += ours is not None
    assert 50 < ran < 350
