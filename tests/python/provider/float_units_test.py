"""The units between the layers: which of them the provider takes, and what that spares."""

import collections
import json

import numpy as np
import onnx
import pytest
from graphs import CONTRIB, Builder, Provided, assert_same, check, quiet_options, reference_session
from onnx_nodes_test import cases_of

u8, i8, f32 = np.uint8, np.int8, np.float32


def rounded(b, real, scale=0.05):
    return b.DequantizeLinear(b.QuantizeLinear(real, scale, u8(128)), scale, u8(128))


def convolved(b, real, channels=8):
    return b.Conv(real, b.real_weights(i8, channels, channels, 1, 1))


def calls(builder, output, tmp_path):
    """How often one run calls each of the library's ops."""
    options, trace = quiet_options(), tmp_path / "trace"
    options.add_session_config_entry("qfuse.trace_file", str(trace))
    Provided(builder.model(output), options=options).run(builder.feed)
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    return collections.Counter(each["key"].split()[0] for each in events if "run" in each.values())


def joined_form(case):
    """The case's node, with its first input passed unchanged through a quantized node's unit."""
    (node,), (inputs, _) = case.model.graph.node, case.data_sets[0]
    arrays = dict(zip([each.name for each in case.model.graph.input], inputs, strict=True))
    b, x = Builder(), inputs[0]
    zeros = b.DequantizeLinear(b.input(np.zeros((1, 1), u8)), 1.0)
    nothing = b.Reshape(
        b.MatMul(zeros, b.DequantizeLinear(np.zeros((1, 1), i8), 1.0)), np.int64([])
    )
    operands = [b.Add(b.input(x), nothing), *[name and arrays[name] for name in node.input[1:]]]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    result = getattr(b, node.op_type)(*operands, **attributes)
    # The provider takes a move only if another of its units follows.
    follower = b.Relu(result) if node.op_type in ("Reshape", "Transpose") else result
    opset = max(case.model.opset_import[0].version, 13)
    return b, b.model(*dict.fromkeys([result, follower]), opset=min(opset, 23))


@pytest.mark.parametrize(
    "op, least",
    [
        ("LayerNormalization", 15),
        ("RMSNormalization", 15),
        ("Softmax", 7),
        ("RotaryEmbedding", 8),
        ("Resize", 15),
        ("Reshape", 9),
        ("Transpose", 7),
    ],
)
def test_the_node_tests_of_onnx(op, least):
    taken = 0
    for case in cases_of(op):
        if case.data_sets[0][0][0].dtype != f32:
            continue
        builder, model = joined_form(case)
        provided = Provided(model)
        if op in provided.left:
            continue
        taken += 1
        actual = provided.run(builder.feed)[0]
        # Here ONNX Runtime and the provider align the corners of the image that there is, and
        # ONNX's reference those of one whose size is not rounded down.
        if "downsample_scales_linear_align_corners" in case.name:
            assert_same(actual, reference_session(model).run(None, builder.feed)[0])
        else:
            np.testing.assert_allclose(
                actual, case.data_sets[0][1][0], 1e-4, 1e-5, err_msg=case.name
            )
    assert taken >= least


def test_a_model_without_a_quantized_node_stays_with_onnx_runtime():
    b = Builder()
    x = b.LayerNormalization(b.input(b.normal(2, 8)), b.normal(8))
    assert not Provided(b.model(b.Softmax(b.Gelu(b.Add(x, x))))).taken


def test_float_nodes_are_taken_only_where_they_join_a_quantized_one():
    b = Builder()
    y = b.MatMul(b.real_input(u8, 3, 8), b.real_weights(i8, 8, 8))
    near = b.Reshape(b.LayerNormalization(y, b.normal(8)), np.int64([4, 6]))
    check(b, b.Softmax(b.Sin(near)), left=["Reshape", "Sin", "Softmax"])


def test_tokens_and_images_share_their_memory(tmp_path):
    b = Builder()
    image = rounded(b, convolved(b, b.real_input(u8, 2, 8, 5, 6)))
    tokens = rounded(
        b, b.Transpose(rounded(b, b.Reshape(image, np.int64([2, 8, -1]))), perm=[0, 2, 1])
    )
    tokens = rounded(b, b.LayerNormalization(tokens, rounded(b, b.normal(8))))
    image = b.Reshape(rounded(b, b.Transpose(tokens, perm=[0, 2, 1])), np.int64([2, 8, 5, 6]))
    image = b.Resize(rounded(b, image), "", f32([1, 1, 2, 2]))
    y = convolved(b, rounded(b, image))
    check(b, y)
    counts = calls(b, y, tmp_path)
    assert (counts["layer_norm"], counts["resize"]) == (1, 1)
    assert counts["transpose"] == 2, "only the model's input and output are transposed"


def test_gelu_in_quantized_parts_is_one_table(tmp_path):
    b = Builder()
    values = b.input(np.arange(256, dtype=u8))
    x, again = (b.DequantizeLinear(values, 0.031, u8(140)) for _ in range(2))
    gate = b.Add(rounded(b, b.Erf(b.Div(x, 2**0.5)), 0.0079), b.DequantizeLinear(u8(255), 1 / 255))
    y = b.Mul(
        rounded(b, b.Mul(again, rounded(b, gate, 0.0161)), 0.057), b.DequantizeLinear(u8(1), 0.5)
    )
    y = b.QuantizeLinear(y, 0.0173, u8(12))
    check(b, y)
    assert calls(b, y, tmp_path) == {"lookup": 1}


def test_a_layer_fuses_the_bias_and_the_activation_of_a_bias_gelu(tmp_path):
    b = Builder()
    product = b.MatMul(b.real_input(u8, 3, 16), b.real_weights(i8, 16, 8))
    y = b.BiasGelu(product, b.normal(8), domain=CONTRIB)
    check(b, y)
    assert calls(b, y, tmp_path) == {"matmul": 1}


@pytest.mark.parametrize("axis", [None, 0, 2])
def test_softmax_of_old_opsets_takes_all_axes_from_the_given_one_on(axis):
    b = Builder()
    real = b.Softmax(b.real_input(u8, 2, 3, 4, 5), **({} if axis is None else {"axis": axis}))
    check(b, b.QuantizeLinear(real, 0.002, u8(0)), opset=11)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(
    "mode",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_a_pixel_on_a_boundary_falls_to_the_same_side(mode, rounding):
    b = Builder()
    values = b.input(np.zeros((1, 1), u8), ["rows", "columns"])
    x = b.QuantizeLinear(b.Abs(b.DequantizeLinear(values, 1.0)), 1.0)
    attributes = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    model = b.model(b.Resize(x, "", "", sizes := b.input(np.int64([1, 1])), **attributes))
    provided, reference = Provided(model), reference_session(model)
    assert not provided.left
    for before, after in np.ndindex(40, 60):
        feed = {values: np.arange(before + 1, dtype=u8)[None], sizes: np.int64([1, after + 1])}
        assert provided.run(feed)[0].tolist() == reference.run(None, feed)[0].tolist(), feed


def test_a_spelled_norm_of_an_old_opset():
    b = Builder()
    x = b.MatMul(b.real_input(u8, 2, 3, 16), b.real_weights(i8, 16, 40))
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    root = b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[-1]), 1e-12))
    check(b, b.Add(b.Mul(b.Div(centred, root), b.normal(40)), b.normal(40)), opset=13)


def test_a_transposed_convolution_of_mostly_zeros_stays_with_onnx_runtime():
    b = Builder()
    x, w = b.real_input(u8, 1, 32, 16, 16), b.real_weights(i8, 32, 32, 3, 3)
    y = b.ConvTranspose(x, w, strides=[2, 2], dilations=[9, 9])
    assert "faster" in Provided(b.model(y)).left["ConvTranspose"]


def test_a_global_average_reads_planes_where_they_lie(tmp_path):
    b = Builder()
    y = b.QuantizeLinear(b.GlobalAveragePool(b.real_input(i8, 2, 5, 9, 11)), 0.011, i8(0))
    check(b, y)
    assert calls(b, y, tmp_path) == {"global_average_pool": 1}
