"""The command line."""

import argparse
import re
from pathlib import Path

from .engines import ENGINES

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = """examples:
  %(prog)s                                     everything, in a few minutes
  %(prog)s depthwise matmul/128x               the standard cases that match
  %(prog)s --real only                         layers with the inputs and weights of real models
  %(prog)s cliffs                              the awkward shapes, each beside its neighbour
  %(prog)s --shape matmul/100x700x900 --peers onnxruntime --threads 1
  %(prog)s --load build/bench.json --markdown tables.md --chart chart.svg

`qfuse-bench --help` has the spelling of shapes and the list of variants.
Exit status: 0 for success, 1 if qfuse failed or was inexact, 2 for bad usage."""


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10000:
        raise argparse.ArgumentTypeError(f"is '{text}', expected 1 to 10000")
    return int(text)


def _threads(text: str) -> list[int]:
    counts = set(text.split(","))
    if not counts <= {"1", "2"}:
        raise argparse.ArgumentTypeError(f"is '{text}', expected 1, 2 or 1,2")
    return sorted(map(int, counts))


def _peers(text: str) -> list[str]:
    known = [engine.name for engine in ENGINES]
    names = [] if text == "none" else text.split(",")
    if not set(names) <= set(known):
        raise argparse.ArgumentTypeError(
            f"is '{text}', expected none, or some of {','.join(known)}"
        )
    return names


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"is '{text}', expected a file in a folder that exists")
    return path


def _picture(text: str) -> Path:
    if Path(text).suffix not in (".svg", ".png"):
        raise argparse.ArgumentTypeError(f"is '{text}', expected a .svg or .png file")
    return _output(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description="Times qfuse beside other int8 engines, interleaved, and checks every output.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    engines = ",".join(engine.name for engine in ENGINES)
    add("filters", nargs="*", type=_pattern, metavar="REGEX", help="run the cases that match one")
    add(
        "--shape", action="append", default=[], metavar="OP/SHAPE", help="run this case; repeatable"
    )
    add("--real", choices=("too", "only"), help="run layers of real models, which it downloads")
    add("--list", action="store_true", help="print the cases, and run nothing")
    add("--peers", type=_peers, default=engines, help="none, or some of %(default)s")
    add("--variants", type=_pattern, default="", metavar="REGEX", help="run these, besides qfuse")
    add("--threads", type=_threads, help="1, 2 or 1,2 (the default)")
    add("--hide-avx512", action="store_true", help="make every contender run its AVX2 kernels")
    add("--rounds", type=_count, default=9, help="turns of each contender (%(default)s)")
    add("--turn", type=_count, default=4, metavar="MS", help="length of a turn (%(default)s)")
    add("--check", action="store_true", help="also exit with 1 if a target is missed")
    add("--json", type=_output, metavar="FILE", help="save all timings here (build/bench.json)")
    add("--load", type=Path, metavar="FILE", help="report saved timings, and run nothing")
    add("--markdown", type=_output, metavar="FILE", help="write the tables")
    add("--chart", type=_picture, metavar="FILE", help="write a chart, as .svg or .png")
    add("--bench", type=Path, default=ROOT / "build/bin/qfuse-bench", metavar="PROGRAM")
    add("--environment", type=Path, default=ROOT / ".deps/peers", metavar="FOLDER")
    return parser
