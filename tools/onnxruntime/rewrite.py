"""Rewrites a quantized ONNX model so that its int8 convolutions and matmuls run on qfuse."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from graph_edits import GraphEditor, subgraphs
from onnx import helper
from replacement import DOMAIN, LeftAlone, replacement, signature_of
from sessions import optimize

_NOT_QUANTIZED = "it is not quantized"
_FUSED_ATTENTION = "ONNX Runtime has fused its matmuls into one attention kernel"
_OTHER_PRODUCTS = {
    **dict.fromkeys(("Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm"), _NOT_QUANTIZED),
    **dict.fromkeys(("MatMul", "FusedMatMul"), _NOT_QUANTIZED),
    **dict.fromkeys(("Attention", "QAttention"), _FUSED_ATTENTION),
    "ConvInteger": "its images are NCHW",
    "ConvTranspose": "qfuse has no transposed convolution",
    "MatMulNBits": "its weights are quantized in blocks",
}
NO_PRODUCT = "it is neither a convolution nor a matmul"


@dataclass
class Rewritten:
    model: onnx.ModelProto
    # Each original node, and the tensor that qfuse computes in its stead.
    replaced: list[tuple[onnx.NodeProto, str]] = field(default_factory=list)
    # Each node, and the reason.
    left_alone: list[tuple[onnx.NodeProto, str]] = field(default_factory=list)

    def report(self) -> str:
        """Counts nodes by type, and names each convolution and matmul that was left alone."""
        replaced = [node for node, _ in self.replaced]
        lines = [f"Replaced: {_count_by_type(replaced) or 'nothing'}"]
        for reason in sorted({reason for _, reason in self.left_alone}):
            nodes = [node for node, why in self.left_alone if why == reason]
            lines.append(f"Left alone, since {reason}: {_count_by_type(nodes)}")
            if reason != NO_PRODUCT:
                lines += [f"  {node.name or node.output[0]!r}" for node in nodes]
        return "\n".join(lines)


def _count_by_type(nodes: list[onnx.NodeProto]) -> str:
    counts = Counter(node.op_type for node in nodes)
    return ", ".join(f"{count} {op}" for op, count in counts.most_common())


def rewrite(optimized: onnx.ModelProto, side_by_side: bool = False) -> Rewritten:
    """Takes a graph that ONNX Runtime has optimized.

    With `side_by_side` the original nodes stay, and qfuse's write to new tensors beside them.
    """
    editor = GraphEditor(optimized)
    result = Rewritten(editor.model)
    nodes = []
    for node in optimized.graph.node:
        for inner in (inner for graph in subgraphs(node) for inner in graph.node):
            if signature_of(inner) or inner.op_type in _OTHER_PRODUCTS:
                result.left_alone.append((inner, "it is inside a branch or a loop"))
        try:
            signature = signature_of(node)
            if signature is None:
                raise LeftAlone(_OTHER_PRODUCTS.get(node.op_type, NO_PRODUCT))
            output = editor.new_name(f"{node.output[0]}.twin") if side_by_side else node.output[0]
            nodes += replacement(editor, node, signature, output)
        except LeftAlone as reason:
            result.left_alone.append((node, str(reason)))
            nodes.append(node)
        else:
            result.replaced.append((node, output))
            if side_by_side:
                nodes.append(node)

    edited = editor.finish(nodes)
    if result.replaced and all(opset.domain != DOMAIN for opset in edited.opset_import):
        edited.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a quantized model, in QDQ or operator form")
    parser.add_argument("output", type=Path, help="where to write the rewritten model")
    arguments = parser.parse_args()
    if arguments.output.resolve() == arguments.model.resolve():
        parser.error("the output is the model itself, expected another file")
    try:
        optimized = optimize(onnx.load(arguments.model))
    except Exception as error:  # ONNX Runtime's and protobuf's errors have no closer base.
        parser.exit(2, f"cannot load {arguments.model}: {error}\n")
    result = rewrite(optimized)
    print(result.report())
    if not result.replaced:
        print("No node can run on qfuse, so nothing was written.", file=sys.stderr)
        return 1
    try:
        onnx.save(result.model, arguments.output)
    except OSError as error:
        parser.exit(2, f"cannot write {arguments.output}: {error.strerror}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
