"""Finds out where a model's time goes, from ONNX Runtime's profile and the provider's report."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime as ort

from qfuse.onnxruntime import PROVIDER
from qfuse.onnxruntime._findings import NodeLeft, OpTime
from qfuse.onnxruntime._inputs import Feed
from qfuse.onnxruntime._sessions import DEFAULT, QFUSE, Opener

# Their time is that of the nodes within them, which the profile has too.
CONTAINERS = {"If", "Loop", "Scan"}


class Node(NamedTuple):
    name: str
    # Each of qfuse's fused nodes has the op "qfuse".
    op: str
    number: int
    input_types: tuple[str, ...]


@dataclass(frozen=True)
class Profile:
    microseconds: Counter[Node]
    # The provider's report on each node that it was offered.
    offered: list[dict[str, Any]]

    def shares_by_op(self) -> dict[str, float]:
        spent = Counter[str]()
        for node, time in self.microseconds.items():
            spent[node.op] += time
        return {op: time / (spent.total() or 1) for op, time in spent.items()}

    def nodes_left(self) -> list[tuple[Node, int]]:
        """With their microseconds, the heaviest first."""
        return [(node, time) for node, time in self.microseconds.most_common() if node.op != QFUSE]

    def reason_for(self, left: Node) -> str:
        """ONNX Runtime fuses and renames nodes after qfuse saw them, as Conv to QLinearConv."""
        kin = [
            node
            for node in self.offered
            if not node["taken"] and node["op"].rpartition(".")[2] in left.op
        ]
        closest = (
            [node for node in kin if node["name"] == left.name]
            or [node for node in kin if not node["name"] and node["index"] == left.number]
            or [node for node in kin if node["name"] and left.name.startswith(node["name"])]
            or kin
        )
        reasons = sorted({node["reason"] for node in closest})
        return "; or ".join(reasons) or f"qfuse has no {left.op}"


def profile(
    opener: Opener, kind: str, feed: Feed, runs: int, options: ort.SessionOptions | None = None
) -> Profile:
    """Adds up so many runs, after a first one that does not count."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        report.touch()
        options = options or ort.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        options.add_session_config_entry("qfuse.report_file", str(report))
        session = opener.open(kind, options)
        for _ in range(1 + runs):
            session.run(None, feed)
        # ONNX Runtime writes names into its profile without escaping control characters.
        events = json.loads(Path(session.end_profiling()).read_text(errors="replace"), strict=False)
        # A graph is offered again after ONNX Runtime has expanded a function in it.
        offered = {
            (node["name"], node["op"], node["index"]): node
            for line in report.read_bytes().splitlines()
            for node in json.loads(line)["nodes"]
        }
    return Profile(_node_times(events), list(offered.values()))


def _node_times(events: list[dict[str, Any]]) -> Counter[Node]:
    first = next(event for event in events if event["name"] == "model_run")
    times = Counter[Node]()
    for event in events:
        facts = event["args"]
        if (
            "provider" not in facts
            or facts["op_name"] in CONTAINERS
            or event["ts"] < first["ts"] + first["dur"]
        ):
            continue
        node = Node(
            event["name"].removesuffix("_kernel_time"),
            QFUSE if facts["provider"] == PROVIDER else facts["op_name"],
            int(facts["node_index"]),
            tuple(kind for tensor in facts["input_type_shape"] for kind in tensor),
        )
        times[node] += event["dur"]
    return times


def heaviest_left(ours: Profile, count: int) -> list[NodeLeft]:
    total = ours.microseconds.total() or 1
    return [
        NodeLeft(node.name, node.op, time / total, ours.reason_for(node))
        for node, time in ours.nodes_left()[:count]
    ]


def share_taken(default: Profile, ours: Profile) -> float:
    if not any(node["taken"] for node in ours.offered):
        return 0
    left = sum(time for _, time in ours.nodes_left())
    return max(1 - left / (default.microseconds.total() or 1), 0)


def time_by_op(default: Profile, ours: Profile, milliseconds: dict[str, float]) -> list[OpTime]:
    """Profiling slows a run, so its shares are applied to the times of plain runs."""
    without, with_qfuse = default.shares_by_op(), ours.shares_by_op()
    heaviest = {node.op: node for node, _ in reversed(ours.nodes_left())}
    times = [
        OpTime(
            op,
            without.get(op, 0) * milliseconds[DEFAULT],
            with_qfuse.get(op, 0) * milliseconds[QFUSE],
            ours.reason_for(heaviest[op]) if op in heaviest else "",
        )
        for op in without | with_qfuse
    ]
    return sorted(times, key=lambda each: -max(each.default_milliseconds, each.qfuse_milliseconds))
