"""Whole models in each form that ONNX Runtime's quantizer writes."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from graphs import Builder, Provided, quiet_options, reference_session, relative_error
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

INT8, UINT8, INT4 = QuantType.QInt8, QuantType.QUInt8, QuantType.QInt4
PRODUCTS = ("Conv", "MatMul", "Gemm")


def network(axes, size=20):
    """A stem, a residual block, a gate, a join and a head, over one or two spatial axes."""
    b = Builder()

    def conv(x, inputs, outputs, side, group=1, **attributes):
        window = (side,) * axes
        deviation = (inputs // group * side**axes) ** -0.5
        weights = b.normal(outputs, inputs // group, *window, scale=deviation) + deviation / 4
        bias = b.normal(outputs, scale=0.1)
        return b.Conv(x, weights, bias, pads=[side // 2] * 2 * axes, group=group, **attributes)

    image = b.input(b.normal(2, 3, *[size] * axes), ["batch", 3, *["height", "width"][:axes]])
    x = b.Relu(conv(image, 3, 16, 3))
    x = b.MaxPool(x, kernel_shape=[3] * axes, strides=[2] * axes, ceil_mode=1)
    y = b.Clip(conv(x, 16, 32, 1), 0.0, 6.0)
    y = b.LeakyRelu(conv(y, 32, 32, 3, group=32))
    x = b.Relu(b.Add(conv(y, 32, 16, 3), x))
    x = b.Mul(x, b.Sigmoid(conv(b.GlobalAveragePool(x), 16, 16, 1)))
    x = b.Concat(x, conv(x, 16, 8, 5, group=2), axis=1)
    features = b.AveragePool(x, kernel_shape=[2] * axes, strides=[2] * axes)
    x = b.Flatten(b.GlobalAveragePool(features))
    x = b.Relu(b.Gemm(x, b.normal(32, 24, scale=0.2), b.normal(32), transB=1))
    return b, finished(b.model(b.MatMul(x, b.normal(32, 10, scale=0.2)), features))


def transformer(length=9):
    b = Builder()

    def dense(x, inputs, outputs):
        product = b.MatMul(x, b.normal(inputs, outputs, scale=inputs**-0.5))
        return b.Add(b.normal(outputs, scale=0.1), product)

    x = b.input(b.normal(2, length, 64), ["batch", "length", 64])
    scores = b.MatMul(dense(x, 64, 64), b.Transpose(dense(x, 64, 64), perm=[0, 2, 1]))
    x = b.Add(dense(b.MatMul(b.Softmax(b.Mul(scores, 0.125)), dense(x, 64, 64)), 64, 64), x)
    y = dense(x, 64, 160)
    y = b.Mul(b.Mul(y, b.Add(b.Erf(b.Div(y, 2**0.5)), 1.0)), 0.5)
    return b, finished(b.model(b.Add(dense(y, 160, 64), x)))


def finished(model):
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model)


def statically(model, feed, folder, **options):
    feeds = iter([feed])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", reader, **options)
    return onnx.load(folder / "int8.onnx")


def dynamically(model, folder, **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", **options)
    return onnx.load(folder / "int8.onnx")


def assert_as_near_to_float(quantized, model, feeds, may_be_left=()):
    """A rounding that falls the other way grows through the layers, so equality is too much."""
    provided, theirs = Provided(quantized, threads=2), reference_session(quantized)
    left = {op for op in provided.left if any(word in op for word in PRODUCTS)}
    assert left <= set(may_be_left), provided.left
    for feed in feeds:
        reals = reference_session(model).run(None, feed)
        for ours, exact, real in zip(
            provided.run(feed), theirs.run(None, feed), reals, strict=True
        ):
            assert relative_error(ours, real) <= 1.3 * relative_error(exact, real)
    return provided


TYPES = [(UINT8, INT8), (UINT8, UINT8), (INT8, INT8)]


@pytest.mark.parametrize(
    ("axes", "form", "types", "per_channel"),
    [
        *itertools.product([1, 2], list(QuantFormat), TYPES, [False, True]),
        (2, QuantFormat.QDQ, (UINT8, INT4), True),
    ],
)
def test_a_statically_quantized_network(tmp_path, axes, form, types, per_channel):
    builder, model = network(axes)
    options = {"activation_type": types[0], "weight_type": types[1], "per_channel": per_channel}
    quantized = statically(model, builder.feed, tmp_path, quant_format=form, **options)
    provided = assert_as_near_to_float(quantized, model, [builder.feed, network(axes, 31)[0].feed])
    assert set(provided.left) <= {"QuantizeLinear", "DequantizeLinear", "Flatten"}, provided.left


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("weight_type", [INT8, UINT8])
def test_a_dynamically_quantized_network(tmp_path, axes, weight_type):
    builder, model = network(axes)
    quantized = dynamically(model, tmp_path, weight_type=weight_type)
    provided = assert_as_near_to_float(quantized, model, [builder.feed, network(axes, 31)[0].feed])
    assert provided.taken.count("ConvInteger") == 6
    assert not {"Cast", "DynamicQuantizeLinear"} & set(provided.left)


@pytest.mark.parametrize("weight_type", [INT8, UINT8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_transformer(tmp_path, weight_type, per_channel):
    model = transformer()[1]
    quantized = dynamically(model, tmp_path, weight_type=weight_type, per_channel=per_channel)
    feeds = [transformer(length)[0].feed for length in (1, 9, 70)]
    provided = assert_as_near_to_float(quantized, model, feeds, may_be_left=["MatMul"])
    assert provided.taken.count("MatMulInteger") == 6
    assert not provided.left


@pytest.mark.parametrize("form", list(QuantFormat))
def test_a_statically_quantized_transformer(tmp_path, form):
    builder, model = transformer()
    quantized = statically(model, builder.feed, tmp_path, quant_format=form, activation_type=UINT8)
    assert_as_near_to_float(quantized, model, [builder.feed, transformer(40)[0].feed])


def test_concurrent_runs_agree_and_pack_nothing(tmp_path):
    builder, model = network(2)
    quantized = statically(model, builder.feed, tmp_path, activation_type=UINT8)
    options, trace = quiet_options(threads=2), tmp_path / "trace"
    options.add_session_config_entry("qfuse.trace_file", str(trace))
    provided = Provided(quantized, options=options)
    feeds = [network(2, size)[0].feed for size in (20, 23, 40)] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(provided.run, feeds))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result[1], provided.run(feed)[1])
    del provided
    events = [json.loads(line).get("event") for line in trace.read_text().splitlines()]
    assert events.count("pack") >= 8
    assert "pack" not in events[events.index("run") :]
