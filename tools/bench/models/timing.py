"""Times sessions against each other."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import onnxruntime as ort
from contenders import Feed, bound

LEAST_ROUNDS = 3
# A longer run hardly gains from what the one before it has left in the caches.
SHORT_SECONDS = 0.1
CPUS = sorted(os.sched_getaffinity(0))


def pin_workers(options: ort.SessionOptions) -> ort.SessionOptions:
    """Gives each of a session's workers a CPU of its own, and leaves the first to the caller.

    Otherwise the kernel often wakes a worker on the caller's CPU, and leaves it there for the run.
    """
    threads = options.intra_op_num_threads
    if 1 < threads <= len(CPUS):
        numbers = ";".join(str(cpu + 1) for cpu in CPUS[1:threads])  # ONNX Runtime counts from 1.
        options.add_session_config_entry("session.intra_op_thread_affinities", numbers)
    return options


@contextmanager
def _pinned_caller() -> Iterator[None]:
    os.sched_setaffinity(0, CPUS[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


@_pinned_caller()
def interleaved(
    sessions: dict[str, ort.InferenceSession], feeds: list[Feed], seconds: float
) -> dict[str, list[float]]:
    """Milliseconds per inference, for each session in each round.

    Within a round the sessions take turns, so that a slow spell of the machine hits them all.
    """
    runs = {name: [bound(session, feed) for feed in feeds] for name, session in sessions.items()}
    is_short = {}
    for name in sessions:
        start = time.perf_counter()
        for run in runs[name]:
            run()
        is_short[name] = time.perf_counter() - start < SHORT_SECONDS * len(feeds)
    times: dict[str, list[float]] = {name: [] for name in sessions}
    order = list(sessions)
    deadline = time.perf_counter() + seconds
    while len(times[order[0]]) < LEAST_ROUNDS or time.perf_counter() < deadline:
        for name in order:
            if any(is_short.values()):
                runs[name][-1]()  # Wins the CPU's caches back from the others.
            start = time.perf_counter()
            for run in runs[name]:
                run()
            times[name].append((time.perf_counter() - start) * 1e3 / len(feeds))
        order.append(order.pop(0))
    return times
