"""Compares sessions by their times and their outputs."""

import time
from typing import Any

import numpy as np
import onnxruntime as ort

from qfuse.onnxruntime._inputs import Feed
from qfuse.onnxruntime._sessions import QFUSE

Sessions = dict[str, ort.InferenceSession]

LEAST_ROUNDS = 5


def round_times(sessions: Sessions, feed: Feed, seconds: float) -> dict[str, list[float]]:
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
    return times


def relative_error(actual: Any, expected: Any) -> float | None:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "fiub":
        return None
    if actual.shape != expected.shape or not (np.isfinite(actual) & np.isfinite(expected)).all():
        return None
    reals = expected.astype(np.float64)
    return float(np.linalg.norm(actual - reals) / (np.linalg.norm(reals) or 1))
