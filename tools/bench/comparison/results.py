"""What a run measured, and the ratios that follow from it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median, quantiles

#: Two single-threaded qfuse processes at once. Its time is per call of either.
TWO_PROCESSES = "two_processes"
#: How the name of a real layer ends if its input has a scale for each token.
PER_TOKEN = ".per_token"


@dataclass
class Entry:
    """One variant of one case on one number of threads."""

    variant: str
    threads: int
    #: Why it could not run.
    error: str = ""
    implementation: str = ""
    #: The share of outputs that are not exact. None if it computes nothing to check.
    wrong: float | None = None
    first_call: float = 0
    multiply_adds: float = 0
    bytes: float = 0
    packed_ratio: float = 0
    #: Per round: seconds per call without the overhead, and the overhead.
    seconds: list[float] = field(default_factory=list)
    overheads: list[float] = field(default_factory=list)

    @property
    def time(self) -> float:
        return median(self.seconds)


@dataclass(frozen=True)
class Spread:
    """The median and the quartiles over the rounds."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        low, value, high = quantiles(values, method="inclusive") if values[1:] else [values[0]] * 3
        return Spread(value, low, high)

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f}-{self.high:.2f})"


def ratio(numerator: Entry, denominator: Entry) -> Spread:
    """Times are divided round by round, since the machine's speed drifts between rounds."""
    return Spread.of([a / b for a, b in zip(numerator.seconds, denominator.seconds, strict=True)])


@dataclass
class CaseResult:
    name: str
    entries: list[Entry] = field(default_factory=list)
    #: For an awkward shape: its kind, and the case that it is held against.
    cliff: str = ""
    neighbour: str = ""

    @property
    def op(self) -> str:
        return self.name.partition("/")[0]

    @property
    def shape(self) -> str:
        return self.name.partition("/")[2]

    def find(self, variant: str, threads: int) -> Entry | None:
        """The entry, whether it ran or not."""
        return next((e for e in self.entries if (e.variant, e.threads) == (variant, threads)), None)

    def timed(self, variant: str, threads: int) -> Entry | None:
        entry = self.find(variant, threads)
        return entry if entry and entry.seconds else None

    def fastest(self, variants: Iterable[str], ours: Entry, exact: bool = False) -> Entry | None:
        """The one among `variants` that `ours` does worst against."""
        entries = filter(None, (self.timed(variant, ours.threads) for variant in variants))
        allowed = [entry for entry in entries if not (exact and entry.wrong)]
        return min(allowed, key=lambda entry: ratio(entry, ours).value, default=None)


@dataclass
class Results:
    #: The CPU, the versions and the settings.
    facts: dict[str, str]
    #: Whether the CPU has VNNI or AMX.
    dot_products: bool
    threads: list[int]
    #: The engines that took no part, with the reason.
    absent: dict[str, str] = field(default_factory=dict)
    cases: list[CaseResult] = field(default_factory=list)

    def of(self, *ops: str) -> list[CaseResult]:
        """Without the cliffs and the real layers, which have targets of their own."""
        return [c for c in self.cases if c.op in ops and not c.cliff and "@" not in c.name]

    def real(self, op: str) -> list[CaseResult]:
        """The layers whose input and weights were captured from a model."""
        return [case for case in self.cases if case.op == op and "@" in case.name]

    @property
    def cliffs(self) -> list[CaseResult]:
        return [case for case in self.cases if case.cliff]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        cases = [
            CaseResult(**{**case, "entries": [Entry(**entry) for entry in case["entries"]]})
            for case in fields.pop("cases")
        ]
        return Results(**fields, cases=cases)
