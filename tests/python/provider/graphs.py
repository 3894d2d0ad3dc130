"""Builds small ONNX models, and runs them with and without the provider."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import qfuse.onnxruntime
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"
# Where each has its weights, their zero point and its input's.
INTEGER_PRODUCTS = {
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], (1, 3, 2)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3, 5, 2)),
}


class Builder:
    """`b.Relu(x)` adds a node and gives its output's name. An array becomes an initializer."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.feed = [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return self.random.normal(0, scale, shape).astype(np.float32)

    def codes(self, dtype, *shape):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    def input(self, array, shape=None):
        name = f"input{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape or array.shape))
        self.feed[name] = array
        return name

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, domain="", **attributes):
            name = f"{op}{len(self.nodes)}"
            names = [f"{name}.{index}" for index in range(outputs)]
            inputs = [self.name_of(value) for value in inputs]
            self.nodes.append(helper.make_node(op, inputs, names, name, None, domain, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def real_input(self, dtype, *shape, scale=0.05, zero_point=3):
        """Full-range codes, dequantized."""
        return self.DequantizeLinear(
            self.input(self.codes(dtype, *shape)), scale, dtype(zero_point)
        )

    def real_weights(self, dtype, *shape, axis=None):
        """Full-range codes with a true zero point, for each index of `axis` or for all."""
        count = () if axis is None else (shape[axis],)
        scales = self.random.uniform(0.001, 0.003, count).astype(np.float32)
        middle = 128 if dtype == np.uint8 else 0
        points = np.asarray(middle + self.random.integers(-20, 20, count), dtype)
        return self.DequantizeLinear(self.codes(dtype, *shape), scales, points, axis=axis or 0)

    def model(self, *outputs, opset=21):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def quiet_options(threads=1):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return options


def with_unsigned_weights(original):
    """The same values. On some CPUs ONNX Runtime saturates when it multiplies uint8 by int8."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    constants = {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        weights, point, input_point = INTEGER_PRODUCTS.get(node.op_type, (99, 99, 99))
        names = [*node.input, *[""] * 99]
        tensors = [constants.get(names[index]) for index in (weights, point, input_point)]
        signed = [each is not None and each.data_type == onnx.TensorProto.INT8 for each in tensors]
        if signed != [True, True, False]:
            continue
        for index in (weights, point):
            unsigned = numpy_helper.to_array(constants[names[index]]).view(np.uint8) ^ np.uint8(128)
            node.input[index] = f"{node.output[0]}.unsigned{index}"
            model.graph.initializer.append(numpy_helper.from_array(unsigned, node.input[index]))
    return model


def reference_session(model):
    """ONNX Runtime alone. Between DequantizeLinear and QuantizeLinear it computes in float."""
    options = quiet_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    exact = with_unsigned_weights(model).SerializeToString()
    return ort.InferenceSession(exact, options, ["CPUExecutionProvider"])


class Provided:
    """A session with the provider, and what that said of each node."""

    def __init__(self, model, threads=1, options=None):
        options = options or quiet_options(threads)
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report")
            options.add_session_config_entry("qfuse.report_file", str(report))
            qfuse.onnxruntime.enable(options)
            self.session = ort.InferenceSession(
                model.SerializeToString(), options, enable_fallback=False
            )
            lines = [json.loads(line) for line in report.read_text().splitlines()]
        nodes = [node for line in lines for node in line["nodes"]]
        self.taken = [node["op"].rpartition(".")[2] for node in nodes if node["taken"]]
        self.left = {n["op"].rpartition(".")[2]: n["reason"] for n in nodes if not n["taken"]}

    def run(self, feed):
        return self.session.run(None, feed)


def relative_error(actual, expected):
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_same(actual, expected):
    """Sums are equal. Codes differ only by a rare tie, and floats only by their rounding."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype == np.float32:
        bound = 2e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)
        return
    steps = np.abs(actual.astype(np.int64) - expected)
    assert steps.max(initial=0) <= (actual.itemsize == 1)
    assert np.count_nonzero(steps) <= 1 + steps.size // 50


def check(builder, *outputs, left=(), opset=21):
    """The provider takes all ops but those `left`, and the outputs are ONNX Runtime's own."""
    model = builder.model(*outputs, opset=opset)
    expected = reference_session(model).run(None, builder.feed)
    for threads in (1, 3):
        provided = Provided(model, threads)
        assert set(provided.left) == set(left), provided.left
        for actual, wanted in zip(provided.run(builder.feed), expected, strict=True):
            assert_same(actual, wanted)
    return provided
