"""Runs small generated models through the rewriter and the custom operators."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import agreement
import numpy as np
import onnx
import rewrite as rewrite_module
from agreement import check_nodes, with_unsigned_weights
from graph_edits import GraphEditor
from onnx import helper, numpy_helper
from overflow import WideConvolution
from quantization import quantize_dynamic, quantize_static
from rewrite import rewrite
from sessions import open_session, optimize, session_options

LIBRARY = Path(os.environ["QFUSE_ONNXRUNTIME_LIBRARY"])
RANDOM = np.random.default_rng(0)
logging.disable(logging.WARNING)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def model_of(nodes, inputs, constants, output_type=onnx.TensorProto.FLOAT):
    """`inputs` maps names to a type and a shape. The last node gives the output."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in inputs.items()
        ],
        [helper.make_tensor_value_info(nodes[-1].output[0], output_type, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(","), [output], f"{output}_node", **attributes)


def qlinear(op, shape, weights, dtype=np.uint8, scales=None, **attributes):
    """One node with the inputs of QLinearConv. The same real values, whatever the `dtype`."""
    shift = 0 if dtype == np.uint8 else -128
    scales = np.float32(0.01) if scales is None else scales
    constants = {
        "xs": np.float32(0.02),
        "xz": dtype(100 + shift),
        "w": weights,
        "ws": scales,
        "wz": np.zeros(np.shape(scales), weights.dtype),
        "ys": np.float32(0.1),
        "yz": dtype(120 + shift),
    }
    nodes = [node(op, "x,xs,xz,w,ws,wz,ys,yz", "y", **attributes)]
    output_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model_of(nodes, {"x": (dtype, shape)}, constants, output_type)


def nhwc_conv(shape, weights, dtype=np.uint8, **attributes):
    attributes |= {"domain": "com.microsoft", "channels_last": 1}
    return qlinear("QLinearConv", shape, weights, dtype, **attributes)


def run(model, feed, threads=1):
    return open_session(model, session_options(threads, LIBRARY)).run(None, feed)[0]


def small_cnn():
    nodes = [
        node("Conv", "x,w1,b1", "c1", strides=[2, 1], pads=[1, 0, 2, 1]),
        node("Relu", "c1", "r1"),
        node("Conv", "r1,w2", "c2", group=16, dilations=[1, 2], pads=[1, 2, 1, 2]),
        node("Conv", "c2,w3,b1", "c3", group=2, auto_pad="SAME_UPPER"),
        node("Add", "c3,r1", "sum"),
        node("GlobalAveragePool", "sum", "mean"),
        node("Flatten", "mean", "flat"),
        node("Gemm", "flat,w4,b4", "fc", transB=1),
        node("MatMul", "fc,w5", "y"),
    ]
    shapes = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 1, 3, 3), "w3": (16, 8, 2, 2)}
    shapes |= {"w4": (24, 16), "b4": (24,), "w5": (24, 10)}
    constants = {name: normal(*shape) for name, shape in shapes.items()}
    return model_of(nodes, {"x": (np.float32, ["n", 3, "h", "w"])}, constants)


def small_transformer():
    nodes = [
        node("MatMul", "x,wq", "q"),
        node("MatMul", "x,wk", "k"),
        node("Transpose", "k", "kt", perm=[0, 2, 1]),
        node("MatMul", "q,kt", "scores"),
        node("Softmax", "scores", "attention"),
        node("MatMul", "attention,x", "mixed"),
        node("MatMul", "mixed,wo", "projected"),
        node("Add", "projected,bias", "y"),
    ]
    constants = {name: normal(96, 64) / 20 for name in ("wq", "wk", "wo")} | {"bias": normal(64)}
    return model_of(nodes, {"x": (np.float32, [1, "tokens", 96])}, constants)


class Case(unittest.TestCase):
    def assert_agrees(self, optimized, feeds, count=1):
        for threads in (1, 3):
            nodes = check_nodes(optimized, feeds, LIBRARY, threads)
            self.assertEqual(len(nodes), count)
            self.assertEqual([node for node in nodes if not node.agrees], [])

    def assert_close(self, actual, expected, share):
        self.assertLess(np.linalg.norm(actual - expected), share * np.linalg.norm(expected))


class WholeModels(Case):
    @classmethod
    def setUpClass(cls):
        cls.images = [{"x": normal(*shape)} for shape in ((1, 3, 64, 64), (2, 3, 17, 30))]
        cls.cnn = small_cnn()
        cls.quantized_cnn = quantize_static(cls.cnn, cls.images)

    def test_a_statically_quantized_cnn(self):
        optimized = optimize(self.quantized_cnn)
        self.assert_agrees(optimized, self.images, count=5)
        result = rewrite(optimized)
        self.assertIn("Replaced: 3 QLinearConv, 1 QGemm, 1 QLinearMatMul", result.report())
        for feed in self.images:
            self.assert_close(run(result.model, feed), run(self.cnn, feed), 0.1)

    def test_signed_activations_are_replaced_too(self):
        result = rewrite(optimize(quantize_static(self.cnn, self.images, signed_activations=True)))
        self.assertIn("Replaced: 3 QLinearConv, 1 QGemm, 1 QLinearMatMul", result.report())
        for feed in self.images:
            self.assert_close(run(result.model, feed), run(self.cnn, feed), 0.1)

    def test_a_dynamically_quantized_transformer_on_varying_lengths(self):
        model = small_transformer()
        optimized = optimize(quantize_dynamic(model))
        feeds = [{"x": normal(1, tokens, 96)} for tokens in (1, 7, 300)]
        self.assert_agrees(optimized, feeds, count=3)
        result = rewrite(optimized)
        self.assertIn("Replaced: 2 MatMulIntegerToFloat, 1 DynamicQuantizeMatMul", result.report())
        self.assertRegex(result.report(), "Left alone, since it is not quantized: .*MatMul")
        for feed in feeds:
            self.assert_close(run(result.model, feed), run(model, feed), 0.1)

    def test_concurrent_runs_pack_each_nodes_weights_once(self):
        model = rewrite(optimize(self.quantized_cnn)).model
        expected = [run(model, feed) for feed in self.images]
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.jsonl")
            options = session_options(2, LIBRARY)
            options.add_session_config_entry("qfuse.trace_file", str(trace))
            session = open_session(model, options)
            with ThreadPoolExecutor(4) as pool:
                results = list(pool.map(lambda feed: session.run(None, feed)[0], self.images * 10))
            header, *events = map(json.loads, trace.read_text().splitlines())
        for actual, wanted in zip(results, expected * 10, strict=True):
            np.testing.assert_array_equal(actual, wanted)
        counts = Counter(event.get("event") for event in events)
        self.assertEqual((header["threads"], counts["pack"], counts["run"]), (2, 5, 100))
        self.assertNotIn(None, counts, "the nodes should share one context")

    def test_the_command(self):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(self.quantized_cnn, Path(folder, "int8.onnx"))
            onnx.save(self.cnn, Path(folder, "float.onnx"))
            Path(folder, "text.onnx").write_text("not a model")
            for arguments, status, words in (
                ("float.onnx out.onnx", 1, "nothing was written"),
                ("text.onnx out.onnx", 2, "cannot load text.onnx"),
                ("int8.onnx int8.onnx", 2, "the model itself"),
                ("int8.onnx out.onnx", 0, "Replaced: 3 QLinearConv"),
            ):
                command = [sys.executable, "-B", rewrite_module.__file__, *arguments.split()]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                self.assertEqual(done.returncode, status, done.stderr)
                self.assertIn(words, done.stdout + done.stderr)
                self.assertEqual(Path(folder, "out.onnx").exists(), status == 0)
            rewritten = onnx.load(Path(folder, "out.onnx"))
        self.assert_close(run(rewritten, self.images[0]), run(self.cnn, self.images[0]), 0.1)


class SingleNodes(Case):
    def test_integer_sums_are_exact_where_pairs_overflow_16_bits(self):
        weights = codes(np.int8, 200, 9)
        weights[:, 0], weights[:, 1] = 127, -128
        nodes = [node("MatMulInteger", "x,w", "y")]
        for shape in ((200,), (3, 200), (2, 5, 200), (0, 200)):
            model = model_of(
                nodes, {"x": (np.uint8, shape)}, {"w": weights}, onnx.TensorProto.INT32
            )
            x = np.maximum(codes(np.uint8, *shape), 200)
            actual = run(rewrite(model).model, {"x": x})
            np.testing.assert_array_equal(actual, x.astype(np.int32) @ weights, strict=True)

    def test_signed_activations_match_unsigned_ones(self):
        filters, matrix = codes(np.int8, 8, 4, 3, 3), codes(np.int8, 40, 7)
        for shape, make in (
            ((1, 9, 9, 4), lambda shape, dtype: nhwc_conv(shape, filters, dtype, pads=[1] * 4)),
            ((5, 40), lambda shape, dtype: qlinear("QLinearMatMul", shape, matrix, dtype)),
        ):
            x = codes(np.uint8, *shape)
            expected = run(with_unsigned_weights(make(shape, np.uint8)), {"x": x})
            actual = run(rewrite(make(shape, np.int8)).model, {"x": (x ^ 128).view(np.int8)})
            self.assertEqual(actual.dtype, np.int8)
            self.assertLessEqual(np.abs(actual.astype(int) + 128 - expected).max(), 1)

    def test_gemm_with_a_transposed_input_and_a_float_output(self):
        constants = {"xs": np.float32(0.1), "xz": np.uint8(9), "w": codes(np.int8, 30, 6)}
        constants |= {"ws": np.abs(normal(6)), "wz": np.zeros(6, np.int8)}
        constants["c"] = codes(np.int16, 1, 6).astype(np.int32)
        nodes = [node("QGemm", "x,xs,xz,w,ws,wz,c", "y", domain="com.microsoft", transA=1)]
        model = model_of(nodes, {"x": (np.uint8, [30, 4])}, constants)
        self.assert_agrees(model, [{"x": codes(np.uint8, 30, 4)}])

    def test_a_bias_at_the_end_of_int32_does_not_wrap(self):
        x = codes(np.uint8, 1, 9, 8, 4)
        for attributes in (
            {"pads": [1, 0, 2, 1], "dilations": [2, 1], "group": 2},
            {"auto_pad": "SAME_UPPER", "strides": [2, 3], "group": 2},
        ):
            scales = np.array([0.01, 0.01, 1e-7, 0.01], np.float32)
            model = nhwc_conv(x.shape, codes(np.int8, 4, 2, 3, 3), scales=scales, **attributes)
            bias = np.array([0, 5, 5 - 2**31, 0], np.int32)
            model.graph.initializer.append(numpy_helper.from_array(bias, "bias"))
            model.graph.node[0].input.append("bias")
            self.assert_agrees(model, [{"x": x}])
            actual = run(rewrite(model).model, {"x": x})
            np.testing.assert_array_equal(actual[..., 2], 120 - round(2**31 * 1e-7 * 0.02 / 0.1))
            wide = WideConvolution(GraphEditor(model), model.graph.node[0])
            self.assertEqual(wide.channels_at_risk, [2])
            self.assertLessEqual(np.abs(wide.channel(x, 3).astype(int) - actual[..., 3]).max(), 1)

    def test_the_check_sees_a_wrong_kernel(self):
        # ONNX Runtime's own kernel gets weights that differ from those in qfuse's twin.
        def rewrite_and_spoil(model, side_by_side):
            result = rewrite(model, side_by_side)
            weights = next(t for t in result.model.graph.initializer if t.name.endswith("weights"))
            weights.CopyFrom(numpy_helper.from_array(codes(np.int8, 40, 7), weights.name))
            return result

        model = qlinear("QLinearMatMul", (5, 40), codes(np.int8, 40, 7))
        with mock.patch.object(agreement, "rewrite", rewrite_and_spoil):
            (result,) = check_nodes(model, [{"x": codes(np.uint8, 5, 40)}], LIBRARY, 1)
        self.assertFalse(result.agrees)


class Refusals(Case):
    def test_each_reason_to_leave_a_node_alone(self):
        filters, matrix = codes(np.int8, 4, 4, 1, 1), codes(np.int8, 4, 3)
        image = (1, 4, 4, 4)
        overridable = qlinear("QLinearMatMul", (2, 4), matrix)
        overridable.graph.input.append(
            helper.make_tensor_value_info("w", onnx.TensorProto.INT8, None)
        )
        per_row = model_of(
            [node("MatMulInteger", "x,w,xz", "y")],
            {"x": (np.uint8, [2, 4]), "xz": (np.uint8, [2])},
            {"w": matrix},
        )
        branch = qlinear("QLinearMatMul", (2, 4), matrix).graph
        branching = model_of([node("If", "c", "z", then_branch=branch)], {"c": (bool, [])}, {})
        for words, model in {
            "NCHW": qlinear("QLinearConv", image, filters),
            "1-D convolution": nhwc_conv((1, 4, 4), filters[..., 0]),
            "SAME_LOWER": nhwc_conv(image, filters, auto_pad="SAME_LOWER"),
            "do not fit int8": nhwc_conv(image, np.full((4, 4, 1, 1), 200, np.uint8)),
            "not negative": nhwc_conv(image, filters, scales=np.float32(-1)),
            "per output channel": nhwc_conv(image, filters, scales=np.ones(3, np.float32)),
            "one matrix": qlinear("QLinearMatMul", (2, 2, 4), codes(np.int8, 2, 4, 3)),
            "weights must be constant": overridable,
            "input zero point must be one value": per_row,
            "inside a branch": branching,
        }.items():
            with self.subTest(words):
                result = rewrite(model)
                self.assertEqual(result.model, model)
                self.assertRegex(result.report(), f"Left alone, since .*{words}.*\n  'y_node'")

    def test_errors_reach_the_caller_and_the_session_survives(self):
        model = rewrite(qlinear("QLinearMatMul", ("m", "k"), codes(np.int8, 4, 3))).model
        options = session_options(1, LIBRARY)
        options.log_severity_level = 4
        session = open_session(model, options)
        with self.assertRaisesRegex(Exception, r"INVALID_ARGUMENT.*matmul: .*inner dimension 5"):
            session.run(None, {"x": codes(np.uint8, 2, 5)})
        zeros = session.run(None, {"x": np.full((2, 4), 100, np.uint8)})[0]
        np.testing.assert_array_equal(zeros, np.full((2, 3), 120))

        for threads, words in (("two", "qfuse.threads is 'two'"), ("-1", "threads is '-1'")):
            options.add_session_config_entry("qfuse.threads", threads)
            with self.assertRaisesRegex(Exception, words):
                open_session(model, options)


if __name__ == "__main__":
    unittest.main()
