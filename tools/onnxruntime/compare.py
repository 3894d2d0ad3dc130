"""Runs quantized models, as they are, on ONNX Runtime's own kernels and on the provider."""

import argparse
import json
import logging
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from cold_start import cold_starts
from contenders import CONTENDERS, DEFAULT, EXACT, QFUSE, open_contender
from layers import print_layers
from models import MODELS, Model
from numpy.typing import NDArray
from sessions import session_options
from tables import table, threads_label, write_docs
from timing import interleaved, pin_workers

ROOT = Path(__file__).resolve().parents[2]
LABELS = {DEFAULT: "ONNX Runtime, default", EXACT: "ONNX Runtime, exact", QFUSE: "qfuse"}
# How much further from the float model than the exact configuration qfuse may be. Rounding alone
# moves the error of a deep model by a few percent of itself.
ERROR_MARGIN = 1.25


def machine(command: Path) -> str:
    info = json.loads(subprocess.check_output([str(command), "info", "--json"]))
    return f"Measured with ONNX Runtime {ort.__version__} on {info['cpu']} ({info['onednn_isa']})."


def errors_against_float(model: Model, threads: int, library: Path) -> dict[str, float]:
    def summaries(file: Path, contender: str) -> NDArray[Any]:
        session = open_contender(file, contender, session_options(threads), library)
        return np.array([model.summary(session.run(None, feed)[0]) for feed in model.feeds])

    expected = summaries(model.float_file, DEFAULT)
    norms = np.linalg.norm(expected, axis=1)
    return {
        name: float(np.mean(np.linalg.norm(summaries(model.file, name) - expected, axis=1) / norms))
        for name in CONTENDERS
    }


def latencies(model: Model, threads: int, seconds: float, library: Path) -> dict[str, list[float]]:
    sessions = {
        name: open_contender(model.file, name, pin_workers(session_options(threads)), library)
        for name in CONTENDERS
    }
    return interleaved(sessions, model.timed_feeds, seconds)


def speed_over(peer: str, times: dict[int, dict[str, list[float]]]) -> str:
    texts = []
    for threads, rounds in times.items():
        low, middle, high = np.percentile(np.divide(rounds[peer], rounds[QFUSE]), [25, 50, 75])
        texts.append(f"**{middle:.2f}** ({low:.2f} to {high:.2f}) on {threads_label(threads)}")
    return f"qfuse's speed over the {peer} configuration: {', '.join(texts)}."


def compare(name: str, arguments: argparse.Namespace) -> bool:
    """Prints one model's results. Returns whether qfuse's outputs are as they should be."""
    saved = ROOT / ".deps" / "onnxruntime" / "models" / ort.__version__
    saved.mkdir(parents=True, exist_ok=True)
    model = MODELS[name](saved)
    library = arguments.build / "lib" / "libqfuse_onnxruntime.so"
    times = {
        threads: latencies(model, threads, arguments.seconds, library)
        for threads in arguments.threads
    }
    errors = errors_against_float(model, max(arguments.threads), library)
    starts = cold_starts(model.file, model.timed_feeds[0], library)

    header = ["Configuration", *(f"ms, {threads_label(threads)}" for threads in times)]
    header += ["Error", "Opening, ms", "First request, ms", "Later, ms", "Memory, MiB"]
    rows = [
        [
            label,
            *(f"{statistics.median(rounds[kind]):.1f}" for rounds in times.values()),
            f"{errors[kind]:.1%}",
            f"{starts[kind]['open']:.0f}",
            *(f"{starts[kind][key]:.1f}" for key in ("first", "warm", "memory")),
        ]
        for kind, label in LABELS.items()
    ]
    lines = [table([header, *rows]), "", speed_over(EXACT, times), speed_over(DEFAULT, times)]
    text = "\n".join([*lines, machine(arguments.build / "bin" / "qfuse")])
    print(f"\n## {name}\n\n{text}\n", flush=True)
    if arguments.write_docs:
        write_docs(name, text)
    layers_agree = not arguments.layers or print_layers(model, arguments.threads, library)
    return layers_agree and errors[QFUSE] <= ERROR_MARGIN * errors[EXACT]


def thread_counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,2}(,[1-9]\d{0,2})*", text):
        raise argparse.ArgumentTypeError(f"is {text!r}, expected counts from 1 to 999, as in 1,2")
    return [int(part) for part in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/onnxruntime/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)} (default: all)")
    add("--threads", type=thread_counts, default=[1, 2], help="thread counts (default: 1,2)")
    add("--seconds", type=float, default=8, help="timing per model and thread count (default: 8)")
    add("--layers", action="store_true", help="also check and time each product alone")
    add("--write-docs", action="store_true", help="put the results into docs/onnxruntime.md")
    add("--build", type=Path, default=ROOT / "build", help="the build folder (default: build)")
    arguments = parser.parse_args()
    arguments.build = arguments.build.resolve()
    for name in arguments.models:
        if name not in MODELS:
            parser.error(f"the model is {name!r}, expected one of {', '.join(MODELS)}")
    if not 0 <= arguments.seconds <= 3600:
        parser.error(f"--seconds is {arguments.seconds}, expected 0 to 3600")

    logging.disable(logging.WARNING)  # The quantizer gives the same advice on every model.
    try:
        agreed = [compare(name, arguments) for name in arguments.models or MODELS]
    except OSError as error:  # The model hub's errors are among these.
        parser.exit(2, f"{parser.prog}: {error}\n")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
