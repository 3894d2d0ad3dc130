"""qfuse.tf, which needs no TensorFlow."""

import inspect

import numpy as np
import pytest
import qfuse
from cases import all_cases, array_of, check_outputs, inputs_of

CASES = all_cases()


def arguments_of(function, case):
    given = inputs_of(case, array_of) | case["attrs"]
    return {name: given[name] for name in inspect.signature(function).parameters if name in given}


@pytest.mark.parametrize(("op", "case"), CASES)
def test_conformance(op, case):
    function = getattr(qfuse.tf, op)
    if "outputs" in case:
        check_outputs(case, function(**arguments_of(function, case)))
        return
    with pytest.raises(qfuse.Error) as refusal:
        function(**arguments_of(function, case))
    assert refusal.value.argument == case["error"]


@pytest.mark.parametrize(
    ("op", "case"),
    [c for c in CASES if "outputs" in c.values[1] and ("Conv" in c.id or "MatMul" in c.id)],
)
def test_prepared_ops_fill_out(op, case):
    kind = getattr(qfuse.tf, op.replace("Quantized", "Prepared"))
    prepared = kind(**arguments_of(kind, case))
    out = np.full_like(array_of(next(iter(case["outputs"].values()))), 85)
    result = prepared(**arguments_of(prepared, case), out=out)
    assert (result[0] if isinstance(result, tuple) else result) is out
    check_outputs(case, result)


def test_a_padding_list_of_zeros_leaves_same_padding():
    image, filters = np.ones((1, 1, 3, 1), np.uint8), np.ones((1, 3, 1, 1), np.int8)
    arguments = {"strides": [1] * 4, "padding": "SAME", "padding_list": [0] * 8}
    bias = np.zeros(1, np.float32)
    result = qfuse.tf.QuantizedConv2DWithBias(image, filters, bias, 0, 255, -1, 1, **arguments)
    assert result.output.ravel().tolist() == [2, 3, 2]


def test_numbers_and_lists_serve_as_parameters():
    codes = np.array([[-9, 0], [9, 2**31 - 1]], np.int32)
    bounds = {"quantization_min_val": -(2**31), "quantization_max_val": 2**31 - 1}
    clipped = qfuse.tf.uniform_quantized_clip_by_value(
        codes, [-1, 1], [5, 16777217], [1, 1], [0, 0], quantization_axis=1, **bounds
    )
    assert clipped.tolist() == [[-1, 1], [5, 16777217]]
    with pytest.raises(qfuse.InvalidArgumentError, match="min"):
        qfuse.tf.uniform_quantized_clip_by_value(codes, [0.5, 1], [5, 5], [1, 1], [0, 0], **bounds)
