"""The targets for kernels that do less work than the peers', real layers and awkward shapes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from .engines import ENGINE_VARIANTS, PEER_VARIANTS
from .protocol import BELL, NEIGHBOUR
from .results import PER_TOKEN, CaseResult, Results, Spread, ratio
from .targets import Verdict, plain_depthwise, time_ratios

EXACT_ONNXRUNTIME = "onnxruntime_u8u8"
SMALLEST_3X3_IMAGE = 13
#: The share of a lead on one thread that two threads must keep.
KEPT_ON_TWO_THREADS = 0.9
#: By the kinds of cliffs.cc: the work, and the limit of its cost.
CLIFFS = {
    "groups_of_2": ("Groups of 2: time / depthwise", 4),
    "groups_of_4": ("Groups of 4: time / depthwise", 6),
    "attention": ("Decoding attention: time / constant weights", 2.5),
    "mono": ("One input channel: time / two", 1.2),
    "column": ("A filter as a column: time / as a row", 1.5),
    "other": ("Other cliffs: time per unit of work / neighbour", 3),
}


@dataclass(frozen=True)
class Figures:
    """A ratio for each shape, and the goal of their geometric mean on one thread."""

    work: str
    values: dict[str, float]
    goal: float
    #: Higher is better.
    is_speed: bool

    def verdict(self, threads: int) -> Verdict:
        kept = 1 if threads == 1 else KEPT_ON_TWO_THREADS
        goal = self.goal * kept if self.is_speed else self.goal / kept
        target = f"mean {'>=' if self.is_speed else '<='} {goal:.3g}"
        if not self.values:
            return Verdict(self.work, threads, target)
        ranked = sorted(self.values, key=self.values.__getitem__, reverse=not self.is_speed)
        mean = geometric_mean(self.values.values())
        return Verdict(
            self.work,
            threads,
            target,
            mean >= goal if self.is_speed else mean <= goal,
            f"{mean:.2f}, of {len(ranked)}",
            f"{self.values[ranked[0]]:.2f} {ranked[0]}",
        )


def cliff_cost(case: CaseResult, threads: int) -> Spread | None:
    """The time over the neighbour's. For the kind "other" it is per product, or else per byte."""
    ours, neighbour = case.timed("qfuse", threads), case.timed(NEIGHBOUR, threads)
    if not ours or not neighbour:
        return None
    times = ratio(ours, neighbour)
    if case.cliff != "other":
        return times
    work = (neighbour.multiply_adds or neighbour.bytes) / (ours.multiply_adds or ours.bytes)
    return Spread(times.value * work, times.low * work, times.high * work)


def _convolutions(results: Results, window: str, smallest: int = 1) -> list[CaseResult]:
    """Those without groups, on square images of at least that size."""
    pattern = re.compile(rf"(\d+)x\d+x\d+{window}(-.*)?")
    matches = ((case, pattern.fullmatch(case.shape)) for case in results.of("convolution"))
    return [case for case, found in matches if found and int(found[1]) >= smallest]


def _speeds(
    cases: Iterable[CaseResult], threads: int, variant: str, peers: Sequence[str]
) -> dict[str, float]:
    """Against the fastest of the peers on each shape, exact or not."""
    return {
        f"{case.name} ({peer.variant})": ratio(peer, ours).value
        for case in cases
        if (ours := case.timed(variant, threads)) and (peer := case.fastest(peers, ours))
    }


def _figures(results: Results, threads: int) -> Iterator[Figures]:
    def over_onnxruntime(work: str, cases: list[CaseResult], suffix: str, goal: float) -> Figures:
        speeds = time_ratios(cases, threads, EXACT_ONNXRUNTIME + suffix, "qfuse" + suffix)
        return Figures(f"{work}: speed / exact ONNX Runtime", speeds, goal, is_speed=True)

    threes = _convolutions(results, "k3s1", SMALLEST_3X3_IMAGE)
    for work, suffix in (("3x3 stride 1", ""), ("3x3 stride 1, bell", BELL)):
        yield over_onnxruntime(work, threes, suffix, 2.6)
        peers = [peer + suffix for peer in PEER_VARIANTS] + list(PEER_VARIANTS)
        speeds = _speeds(threes, threads, "qfuse" + suffix, peers)
        yield Figures(f"{work}: speed / fastest peer", speeds, 1.3, is_speed=True)

    speeds = _speeds(plain_depthwise(results), threads, "qfuse", ENGINE_VARIANTS)
    yield Figures("Depthwise: speed / fastest engine", speeds, 1.7, is_speed=True)

    for work, cases, goal in (
        ("Depthwise", plain_depthwise(results), 2.0),
        ("Depthwise, stride 2", [c for c in plain_depthwise(results) if "s2" in c.shape], 1.5),
    ):
        speeds = time_ratios(cases, threads, "onnxruntime", "qfuse")
        yield Figures(f"{work}: speed / ONNX Runtime", speeds, goal, is_speed=True)

    yield over_onnxruntime("Matmul, uniform", results.of("matmul"), "", 1.2)
    matmuls = results.real("matmul")
    for work, cases, goal in (
        ("Real matmul, per tensor", [c for c in matmuls if PER_TOKEN not in c.name], 1.25),
        ("Real matmul, per token", [c for c in matmuls if PER_TOKEN in c.name], 1.05),
        ("Real 1x1", results.real("convolution"), 1.0),
    ):
        speeds = _speeds(cases, threads, "qfuse", PEER_VARIANTS)
        least = 1.0 if results.dot_products else goal
        yield Figures(f"{work}: speed / fastest peer", speeds, least, is_speed=True)

    for kind, (work, limit) in CLIFFS.items():
        costs = {
            case.name: cost.value
            for case in results.cliffs
            if case.cliff == kind and (cost := cliff_cost(case, threads))
        }
        yield Figures(work, costs, limit, is_speed=False)

    streams = [c for c in results.of("add", "average_pool", "concat") if "-copy" not in c.shape]
    times = time_ratios(streams, threads, "qfuse", "memcpy")
    yield Figures("Add, average pooling, concat: time / memcpy", times, 5, is_speed=False)


def lead_verdicts(results: Results) -> list[Verdict]:
    per_threads = [[f.verdict(t) for f in _figures(results, t)] for t in results.threads]
    return [verdict for row in zip(*per_threads, strict=True) for verdict in row]
