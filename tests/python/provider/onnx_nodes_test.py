"""ONNX's own node tests, through the provider."""

import importlib
import re
import warnings

import numpy as np
import onnx
import pytest
from graphs import Builder, Provided, assert_same, reference_session
from onnx.backend.test.case import node as node_cases

INTEGER_OPS = ["ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"]
# The provider claims these between DequantizeLinear and QuantizeLinear.
REAL_OPS = [
    "Abs",
    "Add",
    "AveragePool",
    "Clip",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Elu",
    "Erf",
    "Exp",
    "Gelu",
    "Gemm",
    "GlobalAveragePool",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "MatMul",
    "MaxPool",
    "Mish",
    "Mul",
    "Neg",
    "Relu",
    "Sigmoid",
    "Softplus",
    "Sqrt",
    "Tanh",
]
WEIGHTED = ("Conv", "ConvTranspose", "Gemm")


def cases_of(op):
    """Importing an op's module makes its cases. Making those of all ops takes a minute."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node_cases.__name__}.{op.lower()}")
    cases = [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [op]
    ]
    assert cases
    return cases


def with_constants(case):
    """The case's model with all inputs but the first as initializers, as a real model has them."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = case.data_sets[0]
    for declared, array in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(array), declared.name)
        )
    del model.graph.input[1:]
    return model, {model.graph.input[0].name: inputs[0]}, expected


@pytest.mark.parametrize("op", INTEGER_OPS)
def test_integer_ops_give_the_expected_outputs(op):
    for case in cases_of(op):
        model, feed, expected = with_constants(case)
        provided = Provided(model)
        assert provided.taken == [op] or "float16" in provided.left[op], case.name
        if provided.taken:
            np.testing.assert_array_equal(
                provided.run(feed)[0], expected[0], case.name, strict=True
            )


def test_dynamic_quantization_gives_the_expected_outputs():
    for case in cases_of("DynamicQuantizeLinear"):
        (x,), expected = case.data_sets[0]
        b = Builder()
        outputs = b.DynamicQuantizeLinear(b.input(x), outputs=3)
        sums = b.MatMulInteger(outputs[0], b.codes(np.uint8, x.shape[-1], 2), outputs[2])
        provided = Provided(b.model(*outputs, sums))
        assert not provided.left
        for actual, wanted in zip(provided.run(b.feed), expected, strict=False):
            np.testing.assert_allclose(actual, wanted, rtol=1e-6, err_msg=case.name)


def step_of(array):
    """Small whole numbers, which most cases have, keep their values."""
    largest = np.abs(array[np.isfinite(array)]).max(initial=0)
    return 1.0 if largest <= 127 and (array == np.round(array)).all() else float(largest / 127)


def quantized_form(case):
    """The case's node between DequantizeLinear and QuantizeLinear, and the output's step."""
    (node,), (inputs, (expected, *_)) = case.model.graph.node, case.data_sets[0]
    arrays = dict(zip([each.name for each in case.model.graph.input], inputs, strict=True))
    b, operands = Builder(), []
    for index, name in enumerate(node.input):
        array = np.asarray(arrays.get(name, 0))
        if not name or index >= {"Clip": 1, **dict.fromkeys(WEIGHTED, 2)}.get(node.op_type, 9):
            operands.append(name and array)
            continue
        codes = np.asarray(np.round(array / step_of(array)), np.int8)
        is_weight = index == 1 and node.op_type in WEIGHTED
        operands.append(b.DequantizeLinear(codes if is_weight else b.input(codes), step_of(array)))
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    real = getattr(b, node.op_type)(*operands, **attributes)
    # An odd step keeps the results away from ties.
    step = step_of(expected) * 1.0137
    return b, b.model(b.QuantizeLinear(real, step, np.int8(0)), opset=22), step


@pytest.mark.parametrize("op", REAL_OPS)
def test_real_ops_give_the_expected_outputs_in_their_quantized_form(op):
    taken = 0
    for case in cases_of(op):
        expected = case.data_sets[0][1]
        if len(expected) > 1 or expected[0].dtype != np.float32:
            continue
        if re.search("averagepool.*dilations|gemm_(linear|high_rank)", case.name):
            continue  # ONNX Runtime cannot open these, with or without the provider.
        builder, model, step = quantized_form(case)
        provided = Provided(model)
        if op not in provided.taken:
            continue
        taken += 1
        (actual,) = provided.run(builder.feed)
        assert_same(actual, reference_session(model).run(None, builder.feed)[0])
        # What is left is the error of quantizing the case's inputs.
        error = np.abs(actual * step - expected[0]).max(initial=0)
        assert error <= max(step, 0.04 * np.abs(expected[0]).max(initial=0)), case.name
    assert taken > 0


def test_attention_gives_the_expected_outputs():
    taken = 0
    for case in cases_of("Attention"):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        inputs, expected = case.data_sets[0]
        feed = dict(zip([each.name for each in model.graph.input], inputs, strict=True))
        try:
            reference_session(model).run(None, feed)
        except Exception:  # ONNX Runtime lacks the case's opset or types.
            continue
        # The provider takes attention only in a quantized model.
        model.graph.node.append(onnx.helper.make_node("DynamicQuantizeLinear", ["x"], [*"qsz"]))
        model.graph.input.append(onnx.helper.make_tensor_value_info("x", 1, [1]))
        model.graph.output.append(onnx.ValueInfoProto(name="q"))
        provided = Provided(model)
        if "Attention" in provided.left:
            assert re.search("scores are an output|float64", provided.left["Attention"]), case.name
            continue
        taken += 1
        outputs = provided.run(feed | {"x": np.ones(1, np.float32)})
        for actual, wanted in zip(outputs, expected, strict=False):
            np.testing.assert_allclose(actual, wanted, 2e-3, 1e-3, err_msg=case.name, strict=True)
    assert taken > 40
