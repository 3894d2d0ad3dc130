"""TensorFlow with qfuse's kernels. process_test.py runs this in each of its oneDNN settings."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mobilenet_block
import numpy as np
import pytest
import qfuse.tensorflow
import tensorflow as tf
from cases import all_cases, array_of, check_outputs, inputs_of

THREADS = 3
TRACE_FOLDER = tempfile.TemporaryDirectory()
TRACE = Path(TRACE_FOLDER.name, "trace")
os.environ["QFUSE_TRACE"] = str(TRACE)
qfuse.tensorflow.enable()
tf.config.threading.set_intra_op_parallelism_threads(THREADS)

RANDOM = np.random.default_rng(3)
QUANTIZED = {"uint8": tf.quint8, "int8": tf.qint8, "int32": tf.qint32}


class Events:
    """Those that the trace has gained since this was made."""

    def __init__(self):
        self.start = TRACE.stat().st_size if TRACE.exists() else 0

    def of(self, kind):
        lines = map(json.loads, TRACE.read_bytes()[self.start :].splitlines())
        return [line for line in lines if line.get("event") == kind]


def constant(array, dtype=None):
    dtype = tf.as_dtype(dtype or QUANTIZED[array.dtype.name])
    return tf.constant(array.view(dtype.as_numpy_dtype), dtype)


def eagerly(function, inputs):
    return function(**inputs)


def in_a_function(function, inputs):
    return tf.function(lambda given: function(**given), autograph=False)(inputs)


def with_constants(function, inputs):
    values = tf.nest.map_structure(lambda x: tf.make_tensor_proto(x.numpy(), x.dtype), inputs)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        nodes = tf.nest.map_structure(lambda x: tf.raw_ops.Const(value=x, dtype=x.dtype), values)
        return session.run(function(**nodes))


def arguments_of(case):
    return inputs_of(case, lambda tensor: constant(array_of(tensor), tensor["dtype"]))


def op_of(op, case):
    function = getattr(tf.raw_ops, op)
    attributes = {
        name: tf.as_dtype(value) if name[0] == "T" or name.endswith("type") else value
        for name, value in case["attrs"].items()
        if name in inspect.signature(function).parameters
    }
    return lambda **inputs: function(**inputs, **attributes)


@pytest.mark.parametrize("run", [eagerly, in_a_function, with_constants])
@pytest.mark.parametrize(("op", "case"), all_cases())
def test_conformance(op, case, run):
    function = op_of(op, case)
    inputs = arguments_of(case)
    if case["name"] == "padding_list_makes_room_for_kernel" and run is not eagerly:
        pytest.skip("TensorFlow's shape function ignores padding_list, and so builds no such graph")
    if "outputs" in case:
        events = Events()
        check_outputs(case, run(function, inputs))
        assert events.of("run"), "qfuse did not run it"
        return
    # Building a graph checks shapes by the op's definition, before any kernel runs.
    by_definition = () if run is eagerly else (ValueError,)
    with pytest.raises((tf.errors.InvalidArgumentError, *by_definition)) as refusal:
        run(function, inputs)
    assert refusal.type is ValueError or case["error"] in str(refusal.value)


def matmul(a, b, bias):
    ranges = {"min_a": 0, "max_a": 255, "min_b": -127, "max_b": 127}
    return tf.raw_ops.QuantizedMatMulWithBiasAndDequantize(
        a=a,
        b=b,
        bias=bias,
        min_freezed_output=0,
        max_freezed_output=0,
        Toutput=tf.float32,
        **ranges,
    )


def matmul_sums(a, b, bias):
    ranges = {"min_a": 0, "max_a": 255, "min_b": -127, "max_b": 127}
    return tf.bitcast(
        tf.raw_ops.QuantizedMatMulWithBias(a=a, b=b, bias=bias, **ranges)[0], tf.int32
    )


def convolution(a, b, bias):
    ranges = {"min_input": 0, "max_input": 255, "min_filter": -127, "max_filter": 127}
    sums = tf.raw_ops.QuantizedConv2DWithBias(
        input=a[None, None],
        filter=tf.reshape(b, (1, 1, 64, 16)),
        bias=bias,
        strides=[1] * 4,
        padding="VALID",
        **ranges,
    )[0]
    return tf.bitcast(sums, tf.int32)[0, 0]


A = RANDOM.integers(0, 256, (5, 64), np.uint8)


def new_weights():
    return RANDOM.integers(-128, 128, (64, 16), np.int8)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize("product", [matmul, matmul_sums, convolution])
def test_weights_are_packed_once_and_are_never_stale(product, wrap):
    b, bias = tf.Variable(new_weights()), tf.Variable(np.zeros(16, np.float32))
    run = wrap(lambda a: product(a, tf.bitcast(b, tf.qint8), bias))
    changes = [lambda: None, lambda: b.assign(new_weights()), lambda: bias.assign_add(np.ones(16))]
    # This one keeps the address, and all elements but one.
    changes.append(lambda: b.assign_add(np.eye(64, 16, -63, np.int8)))
    for change in changes:
        change()
        events = Events()
        for _ in range(3):
            assert np.array_equal(run(constant(A)), A.astype(int) @ b.numpy() + bias.numpy())
        assert (len(events.of("pack")), len(events.of("run"))) == (1, 3)


def test_eager_layers_that_share_a_kernel_do_not_repack():
    layers = [new_weights() for _ in range(4)]
    events = Events()

    def check(b):
        assert np.array_equal(matmul(constant(A), constant(b), tf.zeros(16)), A.astype(int) @ b)

    for b in layers:
        check(b)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, layers * 25))
    assert len(events.of("pack")) == len(layers)


def test_the_thread_setting_holds():
    events = Events()
    matmul(constant(A), constant(new_weights()), tf.zeros(16))
    [run] = events.of("run")
    assert f"threads={THREADS}" in run["key"]


def results_of(is_chosen):
    """The conformance cases with outputs, by their op and their axis."""
    cases = [case for case in all_cases() if "outputs" in case.values[1]]
    return [c for c in cases if is_chosen(c.values[0], c.values[1]["attrs"].get("axis", -1))]


def as_matrix(tensor):
    return tf.reshape(tensor, [1, 1]) if tensor.shape.rank == 0 else tensor


@pytest.mark.parametrize(("op", "case"), results_of(lambda op, _: "Uniform" not in op))
def test_a_range_of_one_element_has_any_shape(op, case):
    inputs = arguments_of(case)
    for name in inputs:
        if ("min" in name or "max" in name) and "filter" not in name:
            inputs[name] = tf.nest.map_structure(as_matrix, inputs[name])
    events = Events()
    check_outputs(case, op_of(op, case)(**inputs))
    assert events.of("run"), "it took the general path"


def lengthened(ends, length):
    return tf.concat([tf.broadcast_to(ends, [length]), [np.nan]], 0)


@pytest.mark.parametrize(
    ("op", "case"),
    results_of(lambda op, _: "Conv2D" in op or "Pool" in op or op == "RequantizePerChannel")
    + results_of(lambda op, axis: op in ("QuantizeV2", "Dequantize") and axis == -1),
)
def test_the_general_path_conforms(op, case):
    """Each call gets an oddity that the library refuses, and that leaves its first output alone."""
    inputs, attributes = arguments_of(case), dict(case["attrs"])
    name, expected = next(iter(case["outputs"].items()))
    if "Conv2D" in op or "PerChannel" in op:
        for ends in ("min_filter", "max_filter") if "Conv2D" in op else ("input_min", "input_max"):
            inputs[ends] = lengthened(inputs[ends], expected["shape"][3])
    elif "Pool" in op:
        inputs["max_input"] = np.inf
    else:
        attributes["axis"] = -2
    events = Events()
    result = tf.nest.flatten(op_of(op, {"attrs": attributes})(**inputs))[0]
    check_outputs({"outputs": {name: expected}}, result)
    assert events.of("run") == []


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 3, 6), (1, 1, 1, 3)),
        ((4, 4, 2, 3), (2, 2, 1, 1)),
        ((2, 4, 6, 2, 3), (1, 2, 3, 2, 1)),
        ((2, 4, 0, 3), (1, 2, 1, 1)),
    ],
)
def test_pooling_over_any_axes(shape, window):
    codes = RANDOM.integers(-128, 128, shape, np.int8)
    split = [n for length, size in zip(shape, window, strict=True) for n in (length // size, size)]
    windows, axes = codes.reshape(split), tuple(range(1, len(split), 2))
    arguments = {"min_input": -1, "max_input": 1, "ksize": window, "strides": window}
    for op, expected in (
        (tf.raw_ops.QuantizedMaxPool, windows.max(axes)),
        (tf.raw_ops.QuantizedAvgPool, windows.mean(axes).round()),
    ):
        result = op(input=constant(codes), padding="VALID", **arguments).output
        assert np.array_equal(result.numpy(), expected)


@pytest.mark.parametrize("depth", [0, 140_000])
def test_a_matmul_of_any_depth(depth):
    a, b = np.full((2, depth), 255, np.uint8), np.full((depth, 3), 127, np.int8)
    result = matmul(constant(a), constant(b), tf.ones(3))
    assert np.array_equal(result, np.full((2, 3), 255 * 127 * depth + 1, np.float32))


@pytest.mark.parametrize(("min_a", "max_a"), [(0, 0), (4, -2), (-1e30, 1e30)])
def test_a_matmul_of_any_range(min_a, max_a):
    b, bias = new_weights(), np.arange(16, dtype=np.float32)
    bias[5] = np.inf
    result = tf.raw_ops.QuantizedMatMulWithBiasAndDequantize(
        a=constant(A[:, :7].T.copy()),
        b=constant(b[:7].T.copy()),
        bias=bias,
        Toutput=tf.float32,
        transpose_a=True,
        transpose_b=True,
        **{"min_a": min_a, "max_a": max_a, "min_b": -127, "max_b": 127},
        **{"min_freezed_output": 0, "max_freezed_output": 0},
    )
    expected = (min_a + A[:, :7] * ((max_a - min_a) / 255)) @ b[:7] + bias
    np.testing.assert_allclose(result, expected, 1e-6, 1e-6)


def test_the_attributes_that_only_renamed_nodes_have():
    image = RANDOM.integers(0, 256, (2, 3, 4, 5), np.uint8)
    weights = RANDOM.integers(-128, 128, (1, 1, 3, 2), np.int8)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        inputs = [constant(image), constant(weights), *map(tf.constant, (0.0, 255.0, -1.0, 1.0))]
        value = tf.compat.v1.AttrValue
        attributes = {
            "_kernel": value(s=b"QuantizedMklOp"),
            "Tinput": value(type=tf.quint8.as_datatype_enum),
            "Tfilter": value(type=tf.qint8.as_datatype_enum),
            "strides": value(list={"i": [1, 1, 1, 1]}),
            "padding": value(s=b"VALID"),
            "data_format": value(s=b"NCHW"),
            "padding_list": value(list={"i": [0, 0, 0, 0, 1, 0, 0, 2]}),
        }
        node = graph.create_op("_MklQuantizedConv2DPerChannel", inputs, name="n", attrs=attributes)
        sums = session.run(tf.bitcast(node.outputs[0], tf.int32))
    expected = np.einsum("nchw,co->nohw", image.astype(int), weights[0, 0])
    assert np.array_equal(sums, np.pad(expected, [(0, 0), (0, 0), (1, 0), (0, 2)]))


def test_other_types_stay_with_tensorflow():
    events = Events()
    codes = tf.raw_ops.QuantizeV2(input=[0.0, 1.0], min_range=0, max_range=1, T=tf.quint16)[0]
    back = tf.raw_ops.Dequantize(input=codes, min_range=0, max_range=65535)
    assert back.numpy().tolist() == [0, 65535]
    assert events.of("run") == []


def test_a_saved_model_agrees_with_float(tmp_path):
    save = "import sys, mobilenet_block; mobilenet_block.save(sys.argv[1])"
    subprocess.run([sys.executable, "-Bc", save, tmp_path], cwd=Path(__file__).parent, check=True)
    size, channels = mobilenet_block.SIZE, mobilenet_block.CHANNELS
    images = RANDOM.random((8, size, size, channels)) * RANDOM.uniform(0, 4, (8, 1, 1, channels))
    images = images.astype(np.float32)
    events = Events()
    logits = tf.saved_model.load(tmp_path).classify(images).numpy()
    expected = mobilenet_block.in_float(images).numpy()
    assert np.abs(logits - expected).max() < 0.02 * np.abs(expected).max()
    assert len(events.of("run")) >= 10
    command = [Path(sys.executable).with_name("qfuse"), "profile", "--json", TRACE]
    report = json.loads(subprocess.check_output(command))
    assert report["misses"] >= 4
    assert not any("=" in row["layer"] for row in report["hottest_layers"]), "a node has no name"
