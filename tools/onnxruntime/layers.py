"""Checks and times each product of a model alone, as one of the custom operators."""

from pathlib import Path

import numpy as np
import onnx
from agreement import NodeAgreement, check_nodes, with_unsigned_weights
from contenders import EXACT, QFUSE
from graph_edits import GraphEditor, attributes_of
from models import Model
from replacement import signature_of
from rewrite import rewrite
from sessions import Feed, optimize, session_options
from tables import table, threads_label
from timing import node_times, pin_workers


def _describe_agreement(nodes: list[NodeAgreement]) -> str:
    agreeing = sum(node.agrees for node in nodes)
    lines = [f"{agreeing} of {len(nodes)} replaced nodes agree with the exact kernels."]
    for dtype in sorted({node.dtype for node in nodes}):
        group = [node for node in nodes if node.dtype == dtype]
        largest = max(node.largest_difference for node in group)
        counts = f"{sum(n.differing for n in group):,} of {sum(n.values for n in group):,}"
        unit = " of the node's largest value" if dtype == "float32" else ""
        lines.append(f"{counts} {dtype} values differ, by at most {largest:.2g}{unit}.")
    if overflowed := sum(node.overflowed for node in nodes):
        lines.append(
            f"ONNX Runtime's own sum overflows in {overflowed:,} values, "
            "where qfuse is held to a float64 reference instead."
        )
    lines += [f"{n.name} differs by {n.largest_difference:.3g}." for n in nodes if not n.agrees]
    return "\n".join(lines)


def _times(optimized: onnx.ModelProto, feeds: list[Feed], threads: int, library: Path) -> str:
    """The time of each replaced node, with the worst for qfuse first."""
    rewritten = rewrite(optimized)
    graphs = {
        EXACT: (with_unsigned_weights(optimized), pin_workers(session_options(threads))),
        QFUSE: (rewritten.model, pin_workers(session_options(threads, library))),
    }
    times = node_times(graphs, feeds)
    editor = GraphEditor(optimized)
    rows = []
    for node, _ in rewritten.replaced:
        signature = signature_of(node)
        weights = editor.constant(node.input[signature.weights]) if signature else None
        strides = attributes_of(node).get("strides", "")
        parts = (f"{node.name}.qfuse", f"{node.name}.qfuse.quantize")
        exact, ours = times[EXACT][node.name], sum(times[QFUSE].get(part, 0) for part in parts)
        cells = [node.name, np.shape(weights), strides, f"{exact:.0f}", f"{ours:.0f}"]
        rows.append((exact - ours, [str(cell) for cell in cells]))
    header = ["Node", "Weights", "Strides", f"Exact µs, {threads_label(threads)}", "qfuse µs"]
    totals = ["All nodes", "", "", *(f"{sum(times[name].values()):.0f}" for name in graphs)]
    return table([header, *(cells for _, cells in sorted(rows)), totals])


def print_layers(model: Model, thread_counts: list[int], library: Path) -> bool:
    """Returns whether all the nodes that the operators can replace agree."""
    optimized = optimize(onnx.load(model.file))
    rewritten = rewrite(optimized)
    print(rewritten.report(), end="\n\n")
    if not rewritten.replaced:
        return True
    nodes = check_nodes(optimized, model.feeds, library, max(thread_counts))
    print(_describe_agreement(nodes), end="\n\n")
    for threads in thread_counts:
        print(_times(optimized, model.timed_feeds, threads, library), end="\n\n")
    return all(node.agrees for node in nodes)
