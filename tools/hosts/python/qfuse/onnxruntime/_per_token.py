"""Finds out what a model would gain from the entry qfuse.per_token."""

from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from qfuse.onnxruntime._findings import PerToken
from qfuse.onnxruntime._inputs import Feed
from qfuse.onnxruntime._measures import relative_error, round_times
from qfuse.onnxruntime._sessions import PER_TOKEN, QFUSE, Opener


def _in_company(array: NDArray[Any]) -> NDArray[Any]:
    """A batch of one gets a neighbour with its tokens in reverse, and its floats doubled."""
    if len(array) > 1:
        return array
    neighbour = np.flip(array, min(1, array.ndim - 1))
    return np.concatenate([array, neighbour * 2 if array.dtype.kind == "f" else neighbour])


def _batch_effect(session: ort.InferenceSession, feed: Feed) -> float | None:
    try:
        alone = session.run(None, {name: array[:1] for name, array in feed.items()})[0]
        together = session.run(None, {name: _in_company(array) for name, array in feed.items()})[0]
        return relative_error(together[:1], alone)
    except Exception:  # The model takes no batch. ONNX Runtime's errors have no other base.
        return None


def assess_per_token(
    opener: Opener, ours: ort.InferenceSession, feed: Feed, expected: Any, seconds: float
) -> PerToken | None:
    """None if it changes nothing. `expected` is the float model's first output, or None."""
    sessions = {QFUSE: ours, PER_TOKEN: opener.open(PER_TOKEN)}
    usual, changed = (session.run(None, feed)[0] for session in sessions.values())
    difference = relative_error(changed, usual)
    if not difference:
        return None
    times = round_times(sessions, feed, seconds)
    return PerToken(
        float(np.median(np.divide(times[QFUSE], times[PER_TOKEN]))),
        difference,
        _batch_effect(sessions[PER_TOKEN], feed),
        _batch_effect(ours, feed),
        relative_error(changed, expected),
        relative_error(usual, expected),
    )
