"""The tables of a run."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean, median

from .engines import ENGINE_VARIANTS, PEER_VARIANTS, PRODUCTS
from .leads import cliff_cost, lead_verdicts
from .protocol import NEIGHBOUR, SEVEN_BIT, WEIGHTS, stem
from .results import TWO_PROCESSES, CaseResult, Entry, Results, ratio
from .table import Table
from .targets import Verdict, cache_cost, headline_verdicts, match, onednn_verdicts, scaling

OUR_VARIANTS = (
    "qfuse",
    "route_onednn",
    "route_highway",
    "saturating",
    "reproducible",
    "multiplier1",
)
LEGEND = (
    "Microseconds, median of the rounds. *: inexact on this data. n/a: could not run. "
    "Ratios are medians of the rounds' ratios, with their quartiles."
)


def _microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _time(entry: Entry | None) -> str:
    if not entry:
        return ""
    return "n/a" if entry.error else _microseconds(entry.time) + ("*" if entry.wrong else "")


def _optional(value: object) -> str:
    return "" if value is None else str(value)


def _on(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def _rate(entry: Entry) -> float:
    return entry.multiply_adds / entry.time


def _share_of_peak(results: Results, entry: Entry, kind: str) -> str:
    peak = next((case.timed(kind, entry.threads) for case in results.of("peak")), None)
    return f"{_rate(entry) / _rate(peak):.0%}" if peak else ""


def _products(results: Results, op: str, threads: int, suffix: str) -> Table:
    variants = OUR_VARIANTS + PEER_VARIANTS
    table = Table(
        f"{op}, {WEIGHTS[suffix]} weights, {_on(threads)}",
        ["shape", "speed", "against", *variants, "of peak", "kernel"],
    )
    for case in results.of(op):
        ours = case.timed("qfuse" + suffix, threads)
        if not ours:
            continue
        duel = match(case, threads, suffix)
        table.rows.append(
            [
                case.shape,
                str(duel.speed) if duel else "",
                duel.peer.variant.removesuffix(suffix) if duel else "",
                *(_time(case.find(variant + suffix, threads)) for variant in variants),
                _share_of_peak(results, ours, "saturating" if suffix == SEVEN_BIT else "exact"),
                ours.implementation,
            ]
        )
    return table


def _elementwise(results: Results, threads: int) -> Table:
    variants = ("qfuse", "memcpy", "tensorflow")
    header = ["case", "MB", *variants, "time / memcpy", "speed / tensorflow", "memcpy GB/s"]
    table = Table(f"Ops without weights, {_on(threads)}", header)
    for case in results.cases:
        ours, copy, peer = (case.timed(variant, threads) for variant in variants)
        if ours and ours.bytes and not case.cliff:
            table.rows.append(
                [
                    case.name,
                    f"{ours.bytes / 1e6:.1f}",
                    *(_time(case.find(variant, threads)) for variant in variants),
                    str(ratio(ours, copy)) if copy else "",
                    str(ratio(peer, ours)) if peer else "",
                    f"{copy.bytes / copy.time / 1e9:.1f}" if copy else "",
                ]
            )
    return table


def _cliffs(results: Results, threads: int) -> Table:
    variants = ("qfuse", "route_onednn", NEIGHBOUR)
    header = ["case", "cost", *variants, "neighbour's case", "kernel"]
    note = "The cost is the time over the neighbour's: per unit of work where the target says so."
    table = Table(f"Cliffs, {_on(threads)}", header, note=note)
    for case in results.cliffs:
        if ours := case.timed("qfuse", threads):
            table.rows.append(
                [
                    case.name,
                    _optional(cliff_cost(case, threads)),
                    *(_time(case.find(variant, threads)) for variant in variants),
                    "itself, with route_onednn" if case.neighbour == case.name else case.neighbour,
                    ours.implementation,
                ]
            )
    return table


def _cache(results: Results) -> Table:
    rows = [
        [case.shape, str(t), *(_time(case.find(v, t)) for v in ("qfuse", "plan")), str(cost)]
        for case in results.of("cache")
        for t in results.threads
        if (cost := cache_cost(case, t))
    ]
    header = ["matmul", "callers", "through the cache", "held plan", "difference"]
    return Table("A call through the cache", header, rows)


def _scaling(results: Results) -> Table:
    rows = [
        [
            case.name,
            _time(case.find("qfuse", 1)),
            str(gain),
            _optional(scaling(case, TWO_PROCESSES)),
        ]
        for case in results.cases
        if case.op != "cache" and (gain := scaling(case))
    ]
    return Table("Speed over one thread", ["case", "1 thread", "2 threads", "2 processes"], rows)


def _entries(cases: list[CaseResult], variant: str, threads: int) -> list[Entry]:
    return [entry for case in cases if (entry := case.timed(variant, threads))]


def _first_calls(results: Results) -> Table:
    threads = results.threads[0]
    variants = ("qfuse", "route_onednn", *PEER_VARIANTS)
    table = Table(
        f"First call, {_on(threads)}",
        ["op", *variants],
        note="Packing, building and one run: one sample per shape, and their geometric mean.",
    )
    for op in PRODUCTS:
        columns = [_entries(results.of(op), variant, threads) for variant in variants]
        means = [
            _microseconds(geometric_mean(e.first_call for e in entries)) if entries else ""
            for entries in columns
        ]
        if any(means):
            table.rows.append([op, *means])
    return table


def _peers(results: Results) -> Table:
    table = Table(
        "The peers", ["peer", "op", "exact on", "most wrong", "overhead", "first shape's kernel"]
    )
    table.note = "The overhead is the time of the same op on next to no data. It is subtracted."
    for variant in PEER_VARIANTS:
        for op in dict.fromkeys(case.op for case in results.cases):
            entries = _entries(results.of(op), variant, results.threads[0])
            if not entries:
                continue
            overhead = median(seconds for entry in entries for seconds in entry.overheads)
            table.rows.append(
                [
                    variant,
                    op,
                    f"{sum(not entry.wrong for entry in entries)} of {len(entries)} shapes",
                    f"{max(entry.wrong or 0 for entry in entries):.1%}",
                    _microseconds(overhead) if variant in ENGINE_VARIANTS else "",
                    entries[0].implementation,
                ]
            )
    return table


def _limits(results: Results) -> Table:
    rows = [
        [entry.variant, str(entry.threads), f"{_rate(entry) / 1e9:.0f}", entry.implementation]
        for case in results.of("peak")
        for entry in case.entries
        if entry.seconds
    ]
    return Table("Peak multiply-add rate", ["kind", "threads", "G/s", "instructions"], rows)


def _failures(results: Results) -> Table:
    shapes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for case in results.cases:
        for entry in case.entries:
            if entry.error:
                shapes[stem(entry.variant), entry.error][case.name] = None
    rows = [[engine, "all", reason] for engine, reason in results.absent.items()]
    for (variant, reason), names in shapes.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        rows.append([variant, next(iter(names)) + others, reason])
    return Table("What could not run", ["contender", "cases", "reason"], rows)


def _verdicts(title: str, verdicts: list[Verdict]) -> Table:
    words = {True: "yes", False: "NO", None: "not measured"}
    rows = [
        [v.work, _optional(v.threads), v.measured, v.worst, v.target, words[v.met]]
        for v in verdicts
    ]
    return Table(title, ["work", "threads", "geometric mean", "worst", "target", "met"], rows)


def _tables(results: Results, unmeasured: bool) -> Iterator[Table]:
    yield Table(
        "Setting", ["fact", "value"], [list(fact) for fact in results.facts.items()], LEGEND
    )
    yield _limits(results)
    for op in PRODUCTS:
        for suffix in WEIGHTS:
            yield from (_products(results, op, threads, suffix) for threads in results.threads)
    yield from (_elementwise(results, threads) for threads in results.threads)
    yield from (_cliffs(results, threads) for threads in results.threads)
    yield from (make(results) for make in (_cache, _scaling, _first_calls, _peers, _failures))
    for title, verdicts in (
        ("Time over hand-held oneDNN", onednn_verdicts(results)),
        ("Targets", headline_verdicts(results)),
        ("Targets of leads and cliffs", lead_verdicts(results)),
    ):
        yield _verdicts(title, [v for v in verdicts if unmeasured or v.met is not None])


def tables(results: Results) -> list[Table]:
    """Targets that were not measured are listed only if every op that has one was run."""
    complete = all(results.of(op) for op in (*PRODUCTS, "range", "clip", "cache"))
    return [table for table in _tables(results, complete) if table.rows]
