"""Checks each replaced node against ONNX Runtime's exact kernel, on the same inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from graph_edits import GraphEditor, input_of
from numpy.typing import NDArray
from overflow import WideConvolution
from replacement import signature_of
from rewrite import rewrite
from sessions import Feed, open_session, session_options

# Each side rounds to float32 up to four times: the product of the scales, the sum, their product,
# and the addition of the bias. That is half an epsilon each.
FLOAT_TOLERANCE = 4 * float(np.finfo(np.float32).eps)


def with_unsigned_weights(optimized: onnx.ModelProto) -> onnx.ModelProto:
    """The same values as uint8 with 128 added, which selects ONNX Runtime's exact kernels."""
    editor = GraphEditor(optimized)
    nodes = []
    for original in optimized.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        nodes.append(node)
        signature = signature_of(node)
        if signature is None:
            continue
        weights = editor.constant(node.input[signature.weights])
        name = input_of(node, signature.weight_zero_points)
        points = editor.constant(name) if name else np.zeros((), np.int8)
        if weights is None or points is None or weights.dtype != np.int8:
            continue
        node.input.extend([""] * (signature.weight_zero_points + 1 - len(node.input)))
        for index, value in ((signature.weights, weights), (signature.weight_zero_points, points)):
            unsigned = np.asarray(value.astype(np.int16) + 128, np.uint8)
            node.input[index] = editor.add_constant(f"{node.output[0]}.unsigned{index}", unsigned)
    return editor.finish(nodes)


@dataclass
class NodeAgreement:
    name: str
    dtype: str = ""
    values: int = 0
    differing: int = 0
    # In codes, or for float32 as a share of the output's largest magnitude.
    largest_difference: float = 0
    # Values that ONNX Runtime got wrong by overflow. qfuse's are checked against float64 instead.
    overflowed: int = 0

    @property
    def agrees(self) -> bool:
        tolerance = {"float32": FLOAT_TOLERANCE, "int32": 0}.get(self.dtype, 1)
        return self.values > 0 and self.largest_difference <= tolerance

    def add(self, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        self.dtype = expected.dtype.name
        self.values += expected.size
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            self.largest_difference = np.inf
            return
        difference = np.abs(actual.astype(np.float64) - expected)
        largest = np.nan_to_num(difference.max(initial=0), nan=np.inf)
        if self.dtype == "float32" and largest > 0:
            largest /= np.abs(expected).max()
        self.differing += int(np.count_nonzero(difference))
        self.largest_difference = max(self.largest_difference, float(largest))


def _mend_overflow(wide: WideConvolution, images: NDArray[Any], output: NDArray[Any]) -> int:
    """Replaces the codes that ONNX Runtime got wrong by overflow, and counts them."""
    count = 0
    for channel in wide.channels_at_risk:
        right = wide.channel(images, channel)
        wrong = np.abs(right.astype(np.int16) - output[..., channel]) > 1
        output[..., channel][wrong] = right[wrong]
        count += int(np.count_nonzero(wrong))
    return count


def check_nodes(
    optimized: onnx.ModelProto, feeds: list[Feed], library: Path, threads: int
) -> list[NodeAgreement]:
    """Runs one graph in which every qfuse node reads the very tensors that its original reads."""
    twins = rewrite(with_unsigned_weights(optimized), side_by_side=True)
    editor = GraphEditor(twins.model)
    wide = {
        twin: WideConvolution(editor, node)
        for node, twin in twins.replaced
        if node.op_type == "QLinearConv"
    }
    names = {
        name for node, twin in twins.replaced for name in (node.input[0], node.output[0], twin)
    }
    del editor.graph.output[:]
    editor.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    options = session_options(threads, library)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(editor.model, options)

    results = [NodeAgreement(node.name or node.output[0]) for node, _ in twins.replaced]
    for feed in feeds:
        tensors = dict(zip(sorted(names), session.run(None, feed), strict=True))
        for result, (node, twin) in zip(results, twins.replaced, strict=True):
            expected = tensors[node.output[0]].copy()
            if twin in wide:
                result.overflowed += _mend_overflow(wide[twin], tensors[node.input[0]], expected)
            result.add(tensors[twin], expected)
    return results
