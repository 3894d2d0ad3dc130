"""The figures that qfuse must reach, and whether a run reached them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from .engines import ENGINE_VARIANTS, PEER_VARIANTS, PRODUCTS
from .protocol import SEVEN_BIT, stem
from .results import TWO_PROCESSES, CaseResult, Entry, Results, Spread, ratio

LOWEST_SPEED = 0.95
LARGE_TENSOR_BYTES = 3e6
LONG_CALL_SECONDS = 200e-6
#: An op that uses each weight less often than this waits for memory, not for arithmetic.
COMPUTE_BOUND_ROWS = 8


@dataclass(frozen=True)
class Verdict:
    work: str
    threads: int | None
    target: str
    #: None if no shape was measured.
    met: bool | None = None
    measured: str = ""
    worst: str = ""


@dataclass(frozen=True)
class Match:
    """qfuse against the fastest of the peers that count, on one shape."""

    case: CaseResult
    ours: Entry
    peer: Entry

    @property
    def speed(self) -> Spread:
        return ratio(self.peer, self.ours)


def match(case: CaseResult, threads: int, suffix: str = "") -> Match | None:
    """Depthwise meets every outside engine, 7-bit weights every peer, the rest every exact peer."""
    ours = case.timed("qfuse" + suffix, threads)
    if not ours:
        return None
    depthwise = case.op == "depthwise"
    peers = [variant + suffix for variant in (ENGINE_VARIANTS if depthwise else PEER_VARIANTS)]
    peer = case.fastest(peers, ours, exact=not depthwise and suffix != SEVEN_BIT)
    return Match(case, ours, peer) if peer else None


def has_multiplier(case: CaseResult) -> bool:
    return case.op == "depthwise" and "m" in case.shape and not case.shape.endswith("m1")


def plain_depthwise(results: Results) -> list[CaseResult]:
    return [case for case in results.of("depthwise") if not has_multiplier(case)]


def time_ratios(
    cases: Iterable[CaseResult], threads: int, numerator: str, denominator: str
) -> dict[str, float]:
    pairs = ((c.name, c.timed(numerator, threads), c.timed(denominator, threads)) for c in cases)
    return {name: ratio(a, b).value for name, a, b in pairs if a and b}


def _times_as_fast(
    work: str, cases: Sequence[CaseResult], threads: int, goal: float, suffix: str = ""
) -> Verdict:
    target = f"mean >= {goal}, each >= {LOWEST_SPEED}"
    matches = [m for case in cases if (m := match(case, threads, suffix))]
    if not matches:
        return Verdict(work, threads, target)
    speeds = [m.speed.value for m in matches]
    worst = matches[speeds.index(min(speeds))]
    mean, losses = geometric_mean(speeds), sum(speed < LOWEST_SPEED for speed in speeds)
    return Verdict(
        work,
        threads,
        target,
        mean >= goal and not losses,
        f"{mean:.2f}, {losses} of {len(speeds)} miss",
        f"{min(speeds):.2f} {worst.case.name} ({worst.peer.variant})",
    )


def _each(
    work: str, threads: int | None, values: dict[str, float], limit: float, at_least: bool = False
) -> Verdict:
    """A limit that holds for every shape."""
    target = f"each {'>=' if at_least else '<='} {limit}"
    if not values:
        return Verdict(work, threads, target)
    pick: Callable[..., str] = min if at_least else max
    worst = pick(values, key=values.get)
    misses = sum(value < limit if at_least else value > limit for value in values.values())
    mean = geometric_mean(values.values()) if len(values) > 1 else values[worst]
    measured = f"{mean:.2f}, {misses} of {len(values)} miss"
    return Verdict(work, threads, target, not misses, measured, f"{values[worst]:.2f} {worst}")


def _large(cases: Iterable[CaseResult]) -> list[CaseResult]:
    return [case for case in cases if any(e.bytes >= LARGE_TENSOR_BYTES for e in case.entries)]


def cache_cost(case: CaseResult, threads: int) -> Spread | None:
    """Microseconds that a call through the cache takes over a held plan."""
    cached, held = case.timed("qfuse", threads), case.timed("plan", threads)
    if not cached or not held:
        return None
    return Spread.of([(a - b) * 1e6 for a, b in zip(cached.seconds, held.seconds, strict=True)])


def _cache(results: Results, threads: int) -> Verdict:
    costs = {c.name: cost.value for c in results.of("cache") if (cost := cache_cost(c, threads))}
    # A difference may be negative, and so has no geometric mean.
    worst = dict(sorted(costs.items(), key=lambda item: item[1])[-1:])
    return _each("Cache call over a held plan, us", threads, worst, 0.25 if threads == 1 else 0.5)


def _speed_verdicts(results: Results, threads: int) -> Iterator[Verdict]:
    def against(work: str, cases: list[CaseResult], baseline: str, limit: float) -> Verdict:
        return _each(work, threads, time_ratios(cases, threads, "qfuse", baseline), limit)

    matmuls, convolutions = results.of("matmul"), results.of("convolution")
    ranges = _large(results.of("range"))
    yield _times_as_fast(
        "Depthwise: speed / fastest engine", plain_depthwise(results), threads, 1.25
    )
    yield against("Multiplier: time / multiplier 1", results.of("depthwise"), "multiplier1", 1.5)
    yield _times_as_fast("Matmul: speed / fastest exact peer", matmuls, threads, 1.1)
    yield _times_as_fast("7-bit matmul: speed / fastest peer", matmuls, threads, 1, SEVEN_BIT)
    yield _times_as_fast(
        "7-bit convolution: speed / fastest peer", convolutions, threads, 1, SEVEN_BIT
    )
    yield _times_as_fast("Convolution: speed / fastest exact peer", convolutions, threads, 1)
    for op in PRODUCTS:
        costs = time_ratios(results.of(op), threads, "reproducible", "qfuse")
        yield _each(f"Reproducible {op}: time / default", threads, costs, 1.5)
    if results.dot_products:
        yield against("With VNNI: time / oneDNN", matmuls + convolutions, "onednn", 1.03)
    yield against("Range: time / memcpy", ranges, "memcpy", 1)
    speeds = time_ratios(ranges, threads, "tensorflow", "qfuse")
    yield _each("Range: speed / TensorFlow", threads, speeds, 20, at_least=True)
    yield against("Clip, ReluX: time / memcpy", _large(results.of("clip", "relux")), "memcpy", 1.25)
    yield _cache(results, threads)


def scaling(case: CaseResult, variant: str = "qfuse") -> Spread | None:
    """How many times as fast as one thread two threads are, or two processes."""
    one, two = case.timed("qfuse", 1), case.timed(variant, 2)
    return ratio(one, two) if one and two else None


def _is_compute_bound(case: CaseResult) -> bool:
    few_rows = case.op == "matmul" and int(case.shape.partition("x")[0]) < COMPUTE_BOUND_ROWS
    return case.op in PRODUCTS and not few_rows


def _scaling_verdicts(results: Results) -> Iterator[Verdict]:
    long: list[tuple[str, float, float]] = []
    slowdowns = {}
    for case in results.cases:
        one, threads = case.timed("qfuse", 1), scaling(case)
        if not one or not threads or case.op == "cache" or case.cliff:
            continue
        processes = scaling(case, TWO_PROCESSES)
        if processes and one.time > LONG_CALL_SECONDS and _is_compute_bound(case):
            long.append((case.name, threads.value, processes.value))
        else:
            slowdowns[case.name] = 1 / threads.value
    work, target = "Two threads, long calls: speed / one", "each >= min(1.7, processes)"
    if long:
        name, gain, limit = min(long, key=lambda row: row[1] / min(1.7, row[2]))
        misses = sum(row[1] < min(1.7, row[2]) for row in long)
        gains, limits = geometric_mean(r[1] for r in long), geometric_mean(r[2] for r in long)
        measured = f"{gains:.2f} (processes {limits:.2f}), {misses} of {len(long)} miss"
        yield Verdict(work, 2, target, not misses, measured, f"{gain:.2f} ({limit:.2f}) {name}")
    else:
        yield Verdict(work, 2, target)
    yield _each("Two threads, other calls: time / one", 2, slowdowns, 1.1)


def _packed_ratios(cases: Iterable[CaseResult]) -> dict[str, float]:
    ratios = {case.name: max(e.packed_ratio for e in case.entries) for case in cases}
    return {name: value for name, value in ratios.items() if value}


def headline_verdicts(results: Results) -> list[Verdict]:
    per_threads = [list(_speed_verdicts(results, threads)) for threads in results.threads]
    convolutions = results.of("depthwise", "convolution")
    return [
        *(verdict for row in zip(*per_threads, strict=True) for verdict in row),
        *_scaling_verdicts(results),
        Verdict("Whole models (tools/bench/models/compare)", None, "each >= 1"),
        _each("Matmul: packed / int8 bytes", None, _packed_ratios(results.of("matmul")), 1.1),
        _each("Convolution: packed / int8 bytes", None, _packed_ratios(convolutions), 2.1),
    ]


def onednn_verdicts(results: Results) -> list[Verdict]:
    """Time over that of the hand-held primitive, for the default route and for Route::kOneDnn."""
    exact_limit = 1.05 if results.dot_products else 2.2
    groups = [("Depthwise", plain_depthwise(results), "", 1.05)]
    for op in ("matmul", "convolution"):
        groups.append((op.capitalize(), results.of(op), "", exact_limit))
        groups.append((f"7-bit {op}", results.of(op), SEVEN_BIT, 1.05))
    return [
        _each(
            f"{title}, {route}",
            threads,
            time_ratios(cases, threads, variant + suffix, "onednn" + suffix),
            limit,
        )
        for title, cases, suffix, limit in groups
        for route, variant in (("default", "qfuse"), ("kOneDnn", "route_onednn"))
        for threads in results.threads
    ]


def faults(results: Results) -> list[str]:
    """Where qfuse failed, or was inexact without having been allowed to."""
    return [
        f"{case.name}/{entry.variant}/t{entry.threads}: "
        + (entry.error or f"{entry.wrong:.2%} of the outputs are wrong")
        for case in results.cases
        for entry in case.entries
        if case.op != "peak" and stem(entry.variant) not in PEER_VARIANTS
        if entry.error or (entry.wrong and entry.variant != "saturating")
    ]
