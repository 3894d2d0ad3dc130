"""Runs quantized models on ONNX Runtime's own kernels and on qfuse, and compares them."""

import argparse
import json
import logging
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from agreement import NodeAgreement, check_nodes, with_unsigned_weights
from graph_edits import GraphEditor, attributes_of
from models import MODELS, Model
from numpy.typing import NDArray
from replacement import signature_of
from rewrite import Rewritten, rewrite
from sessions import open_session, optimize, session_options
from timing import interleaved, node_times, pin_workers

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs" / "onnxruntime.md"
SIGNED, EXACT, QFUSE = "ONNX Runtime, signed weights", "ONNX Runtime, exact", "qfuse"


def table(rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def threads_label(threads: int) -> str:
    return f"{threads} thread" + "s" * (threads != 1)


def machine(command: Path) -> str:
    info = json.loads(subprocess.check_output([str(command), "info", "--json"]))
    return f"Measured with ONNX Runtime {ort.__version__} on {info['cpu']} ({info['onednn_isa']})."


class Comparison:
    """One model, three ways. All three have the same graph and the same quantized values."""

    def __init__(self, model: Model, library: Path) -> None:
        self.model = model
        self.library = library
        signed = optimize(model.quantized_graph)
        self.rewritten: Rewritten = rewrite(signed)
        self.graphs = {
            SIGNED: signed,
            EXACT: with_unsigned_weights(signed),
            QFUSE: self.rewritten.model,
        }

    def options(self, name: str, threads: int) -> ort.SessionOptions:
        options = session_options(threads, self.library if name == QFUSE else None)
        return pin_workers(options)

    def outputs(self, graph: onnx.ModelProto, options: ort.SessionOptions) -> NDArray[Any]:
        """A row of class scores, or the embedding, for each input."""
        session = open_session(graph, options)
        rows = (session.run(None, feed)[0][0] for feed in self.model.feeds)
        return np.array([row.mean(axis=0) if self.model.embeds else row for row in rows])

    def error_cells(self, actual: NDArray[Any], expected: NDArray[Any]) -> list[str]:
        norms = np.linalg.norm(expected, axis=1)
        error = np.mean(np.linalg.norm(actual - expected, axis=1) / norms)
        if self.model.embeds:
            cosines = np.sum(actual * expected, axis=1) / np.linalg.norm(actual, axis=1) / norms
            return [f"{error:.1%}", f"{cosines.min():.4f}"]
        same = np.count_nonzero(actual.argmax(axis=1) == expected.argmax(axis=1))
        return [f"{error:.1%}", f"{same} of {len(expected)}"]

    def results(self, thread_counts: list[int], seconds: float) -> str:
        """The table of latencies and errors, and qfuse's speed against the other two."""
        rows: dict[str, list[str]] = {name: [name] for name in self.graphs}
        speedups: dict[str, list[str]] = {EXACT: [], SIGNED: []}
        for threads in thread_counts:
            sessions = {
                name: open_session(graph, self.options(name, threads))
                for name, graph in self.graphs.items()
            }
            times = interleaved(sessions, self.model.timed_feeds, seconds)
            for name, values in times.items():
                rows[name].append(f"{statistics.median(values):.2f}")
            for peer, texts in speedups.items():
                ratios = np.divide(times[peer], times[QFUSE])
                low, middle, high = np.percentile(ratios, [25, 50, 75])
                texts.append(
                    f"**{middle:.2f}** ({low:.2f} to {high:.2f}) on {threads_label(threads)}"
                )

        threads = max(thread_counts)
        expected = self.outputs(self.model.float_graph, session_options(threads))
        for name, graph in self.graphs.items():
            rows[name] += self.error_cells(
                self.outputs(graph, self.options(name, threads)), expected
            )
        header = ["Kernels", *(f"ms, {threads_label(count)}" for count in thread_counts), "Error"]
        header.append("Least cosine" if self.model.embeds else "Same top class")
        speed = (
            f"qfuse's speed over the exact kernels': {', '.join(speedups[EXACT])}.\n"
            f"Over those for signed weights: {', '.join(speedups[SIGNED])}."
        )
        return f"{table([header, *rows.values()])}\n\n{speed}"

    def layers(self, threads: int) -> str:
        """The time of each replaced node, with the worst for qfuse first."""
        graphs = {name: (self.graphs[name], self.options(name, threads)) for name in (EXACT, QFUSE)}
        times = node_times(graphs, self.model.timed_feeds)
        editor = GraphEditor(self.graphs[SIGNED])
        rows = []
        for node, _ in self.rewritten.replaced:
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

    def profile(self, command: Path) -> str:
        """What `qfuse profile` says of a new session that runs each input once."""
        with tempfile.TemporaryDirectory() as folder:
            options = self.options(QFUSE, 1)
            options.add_session_config_entry("qfuse.trace_file", str(Path(folder, "trace.jsonl")))
            self.outputs(self.graphs[QFUSE], options)
            arguments = [str(command), "profile", "trace.jsonl"]
            return subprocess.check_output(arguments, cwd=folder, text=True).rstrip()


def describe_agreement(nodes: list[NodeAgreement]) -> str:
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


def write_docs(section: str, text: str) -> None:
    """Replaces what stands between a section's two markers."""
    start, end = f"<!-- compare: {section} -->", "<!-- end -->"
    before, rest = DOCS.read_text().split(start)
    DOCS.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end, 1)[1]}")


def compare(name: str, arguments: argparse.Namespace) -> bool:
    """Prints one model's results. Returns whether all its nodes agree."""
    saved = ROOT / ".deps" / "onnxruntime" / "models" / ort.__version__
    saved.mkdir(parents=True, exist_ok=True)
    model = MODELS[name](saved)
    comparison = Comparison(model, arguments.build / "lib" / "libqfuse_onnxruntime.so")
    print(f"\n## {name}\n\n{comparison.rewritten.report()}\n", flush=True)

    threads = arguments.threads
    nodes = check_nodes(comparison.graphs[SIGNED], model.feeds, comparison.library, max(threads))
    results = comparison.results(threads, arguments.seconds)
    command = arguments.build / "bin" / "qfuse"
    sections = {name: f"{results}\n{describe_agreement(nodes)}\n{machine(command)}"}
    if model.embeds:
        lengths = sorted(feed["input_ids"].size for feed in model.feeds)
        sections[f"{name} profile"] = (
            f"The {len(lengths)} sentences have {len(set(lengths))} different lengths, from "
            f"{lengths[0]} to {lengths[-1]} tokens.\n\n"
            f"```text\n{comparison.profile(command)}\n```"
        )
    for section, text in sections.items():
        print(text, end="\n\n", flush=True)
        if arguments.write_docs:
            write_docs(section, text)
    if arguments.layers:
        print("\n\n".join(comparison.layers(count) for count in threads))
    return bool(nodes) and all(node.agrees for node in nodes)


def thread_counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,2}(,[1-9]\d{0,2})*", text):
        raise argparse.ArgumentTypeError(f"is {text!r}, expected counts from 1 to 999, as in 1,2")
    return [int(part) for part in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/onnxruntime/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} (default: all)")
    add("--threads", type=thread_counts, default=[1, 2], help="thread counts (default: 1,2)")
    add("--seconds", type=float, default=8, help="timing per model and thread count (default: 8)")
    add("--layers", action="store_true", help="also time each replaced node")
    add("--write-docs", action="store_true", help="put the results into docs/onnxruntime.md")
    add("--build", type=Path, default=ROOT / "build", help="the build folder (default: build)")
    arguments = parser.parse_args()
    arguments.build = arguments.build.resolve()
    for name in arguments.models:
        if name not in MODELS:
            parser.error(f"the model is {name!r}, expected one of {', '.join(MODELS)}")
    if not 0 <= arguments.seconds <= 3600:
        parser.error(f"--seconds is {arguments.seconds}, expected 0 to 3600")

    logging.disable(logging.WARNING)  # The quantizer gives the same advice on every model.
    try:
        agreed = [compare(name, arguments) for name in arguments.models or MODELS]
    except OSError as error:  # The model hub's errors are among these.
        parser.exit(2, f"{parser.prog}: {error}\n")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
