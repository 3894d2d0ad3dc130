"""Runs a model with and without qfuse, and compares the times and the outputs."""

import contextlib
import math
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime as ort

from qfuse.onnxruntime._findings import Agreement, Assessment, Input, Measurement, Saturation
from qfuse.onnxruntime._inputs import Feed
from qfuse.onnxruntime._measures import Sessions, relative_error, round_times
from qfuse.onnxruntime._per_token import assess_per_token
from qfuse.onnxruntime._profile import Profile, heaviest_left, profile, share_taken, time_by_op
from qfuse.onnxruntime._saturation import cpu_saturates, nodes_that_can_saturate
from qfuse.onnxruntime._sessions import DEFAULT, EXACT, QFUSE, QFUSE_AND_EXACT, Opener

LISTED_NODES = 50


def _speed_range(times: dict[str, list[float]]) -> tuple[float, float]:
    """The sign test's 95% interval for the median of the rounds' ratios."""
    ratios = np.sort(np.divide(times[DEFAULT], times[QFUSE]))
    outside = max(int(len(ratios) / 2 - math.sqrt(len(ratios))), 0)
    return float(ratios[outside]), float(ratios[-1 - outside])


def _agreement(sessions: Sessions, feed: Feed) -> list[Agreement]:
    outputs = {kind: session.run(None, feed) for kind, session in sessions.items()}
    names = [output.name for output in sessions[DEFAULT].get_outputs()]
    return [
        Agreement(
            name,
            relative_error(ours, default),
            relative_error(ours, exact),
            relative_error(default, exact),
        )
        for name, ours, default, exact in zip(
            names,
            outputs[QFUSE],
            outputs[DEFAULT],
            outputs.get(EXACT, [None] * len(names)),
            strict=True,
        )
    ]


def _is_random(session: ort.InferenceSession, feed: Feed) -> bool:
    return any(
        isinstance(first, np.ndarray)
        and first.dtype.kind != "O"
        and first.tobytes() != second.tobytes()
        for first, second in zip(session.run(None, feed), session.run(None, feed), strict=True)
    )


def _first_that_runs(session: ort.InferenceSession, feeds: Iterable[Feed]) -> list[Feed]:
    for feed in feeds:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors have no other base.
            session.run(None, feed)
            return [feed]
    return []


def _measure(
    opener: Opener, sessions: Sessions, feed: Feed, seconds: float
) -> tuple[Measurement, Profile]:
    agreement = _agreement(sessions, feed)
    times = round_times(sessions, feed, seconds)
    milliseconds = {kind: statistics.median(values) for kind, values in times.items()}
    runs = min(max(round(300 / milliseconds[DEFAULT]), 1), 20)
    default, ours = (profile(opener, kind, feed, runs) for kind in (DEFAULT, QFUSE))
    measurement = Measurement(
        {name: Input(str(array.dtype), list(array.shape)) for name, array in feed.items()},
        milliseconds,
        _speed_range(times),
        share_taken(default, ours),
        time_by_op(default, ours, milliseconds),
        heaviest_left(ours, LISTED_NODES),
        agreement,
    )
    return measurement, ours


def _saturation_error(
    opener: Opener, ours: ort.InferenceSession, feeds: list[Feed]
) -> float | None:
    try:
        exact = opener.open(QFUSE_AND_EXACT)
        expected = [output for feed in feeds for output in exact.run(None, feed)]
    except Exception:  # The exact configuration fails on some valid models.
        return None
    actual = [output for feed in feeds for output in ours.run(None, feed)]
    errors = [error for error in map(relative_error, actual, expected) if error is not None]
    return max(errors, default=None)


def assess(
    opener: Opener,
    plain: ort.InferenceSession,
    feed: Feed,
    longer: Iterable[Feed],
    seconds: float,
    float_output: Any = None,
) -> Assessment:
    """`plain` is the default configuration's session. The long input is the first that it runs."""
    feeds = [feed, *_first_that_runs(plain, longer)]
    sessions = {DEFAULT: plain, QFUSE: opener.open(QFUSE)}
    exact_failure = None
    try:
        exact = opener.open(EXACT)
        for each in feeds:
            exact.run(None, each)
        sessions[EXACT] = exact
    except Exception as error:  # It fails on weights that share a zero point, for one.
        exact_failure = str(error).strip()
    (short, ours), *rest = [
        _measure(opener, sessions, each, seconds / len(feeds)) for each in feeds
    ]

    is_random = _is_random(plain, feed)
    at_risk = nodes_that_can_saturate(opener, feed, ours)
    saturates = cpu_saturates()
    is_measurable = saturates and at_risk and not is_random
    moved = _saturation_error(opener, sessions[QFUSE], feeds) if is_measurable else None
    is_dynamic = any(node["taken"] and "DynamicQuantize" in node["op"] for node in ours.offered)
    per_token = None
    if is_dynamic and not is_random:
        per_token = assess_per_token(opener, sessions[QFUSE], feed, float_output, seconds / 4)
    return Assessment(
        short,
        rest[0][0] if rest else None,
        sum(node["taken"] for node in ours.offered),
        len(ours.offered),
        is_random,
        Saturation(saturates, at_risk, moved),
        exact_failure,
        per_token,
    )
