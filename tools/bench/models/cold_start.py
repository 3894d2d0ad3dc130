"""Measures how long a session takes to open, and its memory, each time in a new process."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from contenders import DEFAULT, QFUSE, Feed, bound, load_provider, open_contender, session_options

PROCESSES = 3
REQUESTS = 3


def _private_megabytes() -> float:
    """Resident memory, without the pages of code that all processes share."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def _measure_here(model: str, inputs: str, contender: str, library: str) -> dict[str, float]:
    feed = dict(np.load(inputs))
    options = session_options(threads=1)
    load_provider(Path(library))
    before = _private_megabytes()
    start = time.perf_counter()
    session = open_contender(Path(model), contender, options, Path(library))
    opening = (time.perf_counter() - start) * 1e3
    run = bound(session, feed)
    for _ in range(REQUESTS):
        run()
    return {"open": opening, "memory": _private_megabytes() - before}


def cold_starts(model: Path, feed: Feed, library: Path) -> dict[str, dict[str, float]]:
    """For the default and for qfuse, the medians of milliseconds and of megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        np.savez(inputs, **feed)
        runs: dict[str, list[dict[str, float]]] = {DEFAULT: [], QFUSE: []}
        for _ in range(PROCESSES):
            for contender, results in runs.items():
                command = [sys.executable, __file__, str(model), str(inputs), contender]
                results.append(json.loads(subprocess.check_output([*command, str(library)])))
    return {
        contender: {key: statistics.median(run[key] for run in results) for key in results[0]}
        for contender, results in runs.items()
    }


if __name__ == "__main__":
    print(json.dumps(_measure_here(*sys.argv[1:])))
