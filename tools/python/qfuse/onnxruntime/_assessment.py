"""Runs a model with and without qfuse, and finds out where its time goes."""

import json
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from qfuse.onnxruntime import PROVIDER, enable
from qfuse.onnxruntime._inputs import Feed

DEFAULT, EXACT, QFUSE = "default", "exact", "qfuse"
LEAST_ROUNDS = 3
FATAL_ONLY = 4
# Their time is that of the nodes within them, which the profile has too.
CONTAINERS = {"If", "Loop", "Scan"}


@dataclass(frozen=True)
class NodeLeft:
    name: str
    op: str
    share: float
    reason: str


@dataclass(frozen=True)
class Agreement:
    output: str
    # The norm of the difference over that of the exact configuration's output. None if the two
    # have different shapes, or hold other things than finite numbers.
    error: float | None
    default_error: float | None


@dataclass(frozen=True)
class Assessment:
    milliseconds: dict[str, float]
    # Of the time without qfuse, how much went to the nodes that it takes.
    share_taken: float
    nodes_taken: int
    nodes: int
    # Each with its share of the time with qfuse, the heaviest first.
    left: list[NodeLeft]
    agreement: list[Agreement]
    # Whether two runs without qfuse differ.
    is_random: bool


def open_session(
    model: Path, kind: str, threads: int, folder: Path | None = None
) -> ort.InferenceSession:
    """With a folder, the session writes its profile and qfuse's report there."""
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads
    # A pool that kept spinning after its run would take a core from the next session's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if folder is not None:
        options.enable_profiling = True
        options.profile_file_prefix = str(folder / kind)
        options.add_session_config_entry("qfuse.report_file", str(folder / "report"))
    if kind == QFUSE:
        enable(options)
        return ort.InferenceSession(model, options, enable_fallback=False)
    options.add_session_config_entry("session.x64quantprecision", "1" if kind == EXACT else "0")
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def _median_times(
    sessions: dict[str, ort.InferenceSession], feed: Feed, seconds: float
) -> dict[str, float]:
    """The sessions take turns, so that a slow spell of the machine hits them all."""
    times: dict[str, list[float]] = {kind: [] for kind in sessions}
    deadline = time.perf_counter() + seconds
    while len(times[QFUSE]) < LEAST_ROUNDS or time.perf_counter() < deadline:
        for kind, session in sessions.items():
            # A short run is repeated, since the first wins the CPU's caches back from the others.
            for _ in range(2):
                start = time.perf_counter()
                session.run(None, feed)
                elapsed = time.perf_counter() - start
                if elapsed > 0.1:
                    break
            times[kind].append(elapsed * 1e3)
    return {kind: statistics.median(values) for kind, values in times.items()}


def _node_times(
    sessions: dict[str, ort.InferenceSession], feed: Feed, runs: int
) -> dict[str, Counter[tuple[str, str, int, bool]]]:
    """Microseconds by name, op, index and whether the node is qfuse's, after the first run."""
    for _ in range(1 + runs):
        for session in sessions.values():
            session.run(None, feed)
    result = {}
    for kind, session in sessions.items():
        # ONNX Runtime writes names into its profile without escaping control characters.
        events = json.loads(Path(session.end_profiling()).read_text(errors="replace"), strict=False)
        first = next(event for event in events if event["name"] == "model_run")
        times = result[kind] = Counter[tuple[str, str, int, bool]]()
        for event in events:
            facts = event["args"]
            if (
                "provider" not in facts
                or facts["op_name"] in CONTAINERS
                or event["ts"] < first["ts"] + first["dur"]
            ):
                continue
            name = event["name"].removesuffix("_kernel_time")
            times[
                name, facts["op_name"], int(facts["node_index"]), facts["provider"] == PROVIDER
            ] += event["dur"]
    return result


def _reason_for(name: str, op: str, index: int, declined: list[dict[str, Any]]) -> str:
    """ONNX Runtime fuses and renames nodes after qfuse has seen them, as Conv to QLinearConv."""
    kin = [node for node in declined if node["op"].rpartition(".")[2] in op]
    closest = (
        [node for node in kin if node["name"] == name]
        or [node for node in kin if not node["name"] and node["index"] == index]
        or [node for node in kin if node["name"] and name.startswith(node["name"])]
        or kin
    )
    return "; or ".join(sorted({node["reason"] for node in closest})) or f"qfuse has no {op}"


def _error(actual: Any, expected: Any) -> float | None:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "fiub":
        return None
    if actual.shape != expected.shape or not (np.isfinite(actual) & np.isfinite(expected)).all():
        return None
    reals = expected.astype(np.float64)
    return float(np.linalg.norm(actual - reals) / (np.linalg.norm(reals) or 1))


def assess(
    model: Path, plain: ort.InferenceSession, feed: Feed, threads: int, seconds: float
) -> Assessment:
    """`plain` is the model's session in the default configuration."""
    sessions = {DEFAULT: plain} | {
        kind: open_session(model, kind, threads) for kind in (EXACT, QFUSE)
    }
    outputs = {kind: session.run(None, feed) for kind, session in sessions.items()}
    again = plain.run(None, feed)
    is_random = any(
        isinstance(first, np.ndarray)
        and first.dtype.kind != "O"
        and first.tobytes() != second.tobytes()
        for first, second in zip(outputs[DEFAULT], again, strict=True)
    )
    agreement = [
        Agreement(output.name, _error(ours, exact), _error(default, exact))
        for output, ours, exact, default in zip(
            plain.get_outputs(), outputs[QFUSE], outputs[EXACT], outputs[DEFAULT], strict=True
        )
    ]
    milliseconds = _median_times(sessions, feed, seconds)
    del sessions

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        profiled = {kind: open_session(model, kind, threads, folder) for kind in (DEFAULT, QFUSE)}
        times = _node_times(
            profiled, feed, runs=min(max(round(300 / milliseconds[DEFAULT]), 1), 20)
        )
        lines = (folder / "report").read_bytes().splitlines()
    # A graph is offered again after ONNX Runtime has expanded a function in it.
    nodes = list(
        {
            (node["name"], node["op"], node["index"]): node
            for line in lines
            for node in json.loads(line)["nodes"]
        }.values()
    )
    declined = [node for node in nodes if not node["taken"]]
    theirs = [(node, spent) for node, spent in times[QFUSE].most_common() if not node[3]]
    left = [
        NodeLeft(
            name, op, spent / (times[QFUSE].total() or 1), _reason_for(name, op, index, declined)
        )
        for (name, op, index, _), spent in theirs[:50]
    ]
    taken = len(nodes) - len(declined)
    share_left = sum(spent for _, spent in theirs) / (times[DEFAULT].total() or 1)
    share = max(1 - share_left, 0) if taken else 0
    return Assessment(milliseconds, share, taken, len(nodes), left, agreement, is_random)
