"""Times a Python callable, in the way that server.cc times a contender."""

from collections.abc import Callable
from statistics import median_low
from time import perf_counter

SHORTEST_SAMPLE = 30e-6


def time_calls(run: Callable[[], object], seconds: float) -> float:
    """The median time of a call. The first third of `seconds` warms caches and wakes threads."""
    start = perf_counter()
    warm_calls = 0
    while warm_calls == 0 or perf_counter() - start < seconds / 3:
        run()
        warm_calls += 1
    estimate = (perf_counter() - start) / warm_calls
    if estimate > 10 * seconds:
        return estimate

    batch = range(1 + int(SHORTEST_SAMPLE / estimate))
    samples: list[float] = []
    end = perf_counter() + seconds * 2 / 3
    while not samples or perf_counter() < end:
        before = perf_counter()
        for _ in batch:
            run()
        samples.append((perf_counter() - before) / len(batch))
    return median_low(samples)
