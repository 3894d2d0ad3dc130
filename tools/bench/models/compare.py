"""Runs quantized models, as they are, on ONNX Runtime's own kernels and on the provider."""

import argparse
import json
import logging
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from cold_start import cold_starts
from contenders import CONTENDERS, DEFAULT, EXACT, QFUSE, bound, open_contender, session_options
from model import Model
from models import MODELS
from numpy.typing import NDArray
from timing import interleaved, pin_workers

ROOT = Path(__file__).resolve().parents[3]
# How much further from the float model than the exact configuration qfuse may be. Rounding alone
# moves the error of a deep model by a few percent of itself.
ERROR_MARGIN = 1.1
PARTS = ("speed", "exact", "error", "memory")

Cells = dict[str, str]


def machine(command: Path) -> str:
    info = json.loads(subprocess.check_output([str(command), "info", "--json"]))
    return f"Measured with ONNX Runtime {ort.__version__} on {info['cpu']} ({info['onednn_isa']})."


def errors_against_float(model: Model, threads: int, library: Path) -> dict[str, float]:
    def summaries(file: Path, contender: str) -> NDArray[Any]:
        session = open_contender(file, contender, session_options(threads), library)
        return np.array([model.summary(bound(session, feed)()) for feed in model.feeds])

    expected = summaries(model.float_file, DEFAULT)
    norms = np.linalg.norm(expected, axis=1)
    return {
        name: float(np.mean(np.linalg.norm(summaries(model.file, name) - expected, axis=1) / norms))
        for name in CONTENDERS
    }


def speeds(model: Model, peers: list[str], threads: int, seconds: float, library: Path) -> Cells:
    sessions = {
        name: open_contender(model.file, name, pin_workers(session_options(threads)), library)
        for name in (*peers, QFUSE)
    }
    rounds = interleaved(sessions, model.timed_feeds, seconds)
    on = f"{threads} thread" + "s" * (threads != 1)
    ratios = {peer: np.median(np.divide(rounds[peer], rounds[QFUSE])) for peer in peers}
    cells = {f"Speed over {peer}, {on}": f"{ratio:.2f}" for peer, ratio in ratios.items()}
    return cells | {f"ms, qfuse, {on}": f"{np.median(rounds[QFUSE]):.2f}"}


def compare(name: str, arguments: argparse.Namespace) -> tuple[Cells, bool]:
    """One model's cells by their headings, and whether qfuse's outputs are as they should be."""
    saved = ROOT / ".deps" / "onnxruntime" / "models" / ort.__version__
    saved.mkdir(parents=True, exist_ok=True)
    model = MODELS[name](saved)
    library = arguments.build / "lib" / "libqfuse_onnxruntime.so"
    cells, is_accurate = {"Model": name}, True
    peers = [DEFAULT] * ("speed" in arguments.parts) + [EXACT] * ("exact" in arguments.parts)
    for threads in arguments.threads if peers else ():
        cells |= speeds(model, peers, threads, arguments.seconds, library)
    if "error" in arguments.parts:
        errors = errors_against_float(model, max(arguments.threads), library)
        cells |= {f"Error, {kind}": f"{error:.2%}" for kind, error in errors.items()}
        is_accurate = errors[QFUSE] <= ERROR_MARGIN * errors[EXACT]
    if "memory" in arguments.parts:
        starts = cold_starts(model.file, model.timed_feeds[0], library)
        cells |= {f"ms to open, {kind}": f"{start['open']:.0f}" for kind, start in starts.items()}
        cells |= {f"MiB, {kind}": f"{start['memory']:.0f}" for kind, start in starts.items()}
    return cells, is_accurate


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def thread_counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,2}(,[1-9]\d{0,2})*", text):
        raise argparse.ArgumentTypeError(f"is {text!r}, expected counts from 1 to 999, as in 1,2")
    return [int(part) for part in text.split(",")]


def parts(text: str) -> list[str]:
    if not set(text.split(",")) <= set(PARTS):
        raise argparse.ArgumentTypeError(f"is {text!r}, expected some of {','.join(PARTS)}")
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench/models/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} (default: all)")
    add("--threads", type=thread_counts, default=[1, 2], help="thread counts (default: 1,2)")
    add(
        "--parts",
        type=parts,
        default=PARTS,
        help="some of speed (over the default), exact (speed over the exact configuration), error "
        "and memory, with commas between them (default: all)",
    )
    add("--seconds", type=float, default=8, help="timing per model and thread count (default: 8)")
    add("--build", type=Path, default=ROOT / "build", help="the build folder (default: build)")
    arguments = parser.parse_args()
    arguments.build = arguments.build.resolve()
    for name in arguments.models:
        if name not in MODELS:
            parser.error(f"the model is {name!r}, expected one of {', '.join(MODELS)}")
    if not 0 <= arguments.seconds <= 3600:
        parser.error(f"--seconds is {arguments.seconds}, expected 0 to 3600")

    logging.disable(logging.WARNING)  # The quantizer gives the same advice on every model.
    inaccurate = []
    try:
        for index, name in enumerate(arguments.models or MODELS):
            cells, is_accurate = compare(name, arguments)
            if index == 0:
                print_row(cells)
                print("|---" * len(cells) + "|")
            print_row(cells.values())
            if not is_accurate:
                inaccurate.append(name)
        print(f"\n{machine(arguments.build / 'bin' / 'qfuse')}")
    except (OSError, subprocess.CalledProcessError) as error:  # The model hub raises the first.
        parser.exit(2, f"{parser.prog}: {error}\n")
    if inaccurate:
        names = ", ".join(inaccurate)
        parser.exit(1, f"{parser.prog}: qfuse's error is well above the exact one's on {names}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
