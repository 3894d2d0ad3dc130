"""Tells whether qfuse is worth it for an ONNX model: runs it with and without, and compares."""

import argparse
import dataclasses
import importlib.util
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from qfuse.onnxruntime._inputs import Feed, complete_inputs, read_inputs

if TYPE_CHECKING:
    from qfuse.onnxruntime._assessment import Assessment

SHOWN_NODES = 8
SHOWN_OUTPUTS = 4
# Less than this is within the noise of a short measurement.
CLEAR_GAIN = 1.05
JSON_VERSION = 1


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def verdict(result: "Assessment") -> str:
    ours = result.milliseconds["qfuse"]
    if result.nodes_taken == 0:
        return "Not worth it: qfuse takes no node. It runs only models that are quantized."
    if result.milliseconds["default"] >= CLEAR_GAIN * ours:
        return "Worth it."
    saturates = any(each.default_error for each in result.agreement) and not result.is_random
    if saturates and result.milliseconds["exact"] >= CLEAR_GAIN * ours:
        return "Worth it if you want exact sums, which ONNX Runtime's default does not give here."
    return "Not worth it: there is no clear gain."


def agreement_lines(result: "Assessment") -> list[str]:
    if result.is_random:
        return ["  Unknown: the model gives other outputs on each run, also without qfuse."]
    worst_first = sorted(result.agreement, key=lambda each: -(each.error or 0))
    return [
        f"  {printable(each.output)}: "
        + (
            "not comparable, by its shape or its values"
            if each.error is None
            else f"{each.error:.3%}"
        )
        + (f"; ONNX Runtime's default: {each.default_error:.3%}" if each.default_error else "")
        for each in worst_first[:SHOWN_OUTPUTS]
    ]


def summary(result: "Assessment", feed: Feed, made_up: set[str]) -> str:
    ours = result.milliseconds["qfuse"]
    lines = [verdict(result), "", "Inputs"]
    lines += [
        f"  {printable(name)}: {array.dtype} {list(array.shape)}" + ", made up" * (name in made_up)
        for name, array in feed.items()
    ]
    lines += ["Time for one run", f"  {ours:9.2f} ms  with qfuse"]
    for kind, label in (
        ("default", "without"),
        ("exact", "without, in ONNX Runtime's exact configuration"),
    ):
        time = result.milliseconds[kind]
        lines.append(f"  {time:9.2f} ms  {label}; qfuse is {time / ours:.2f} times as fast")
    lines.append(
        f"qfuse takes {result.share_taken:.0%} of the time that the model needs without it, "
        f"in {result.nodes_taken} of {result.nodes} nodes."
    )
    lines += ["Difference from the exact configuration's outputs", *agreement_lines(result)]
    if result.left:
        lines.append("Heaviest nodes left, by their share of the time with qfuse")
    lines += [
        printable(f"  {node.share:6.1%}  {node.op} {node.name}: {node.reason}")
        for node in result.left[:SHOWN_NODES]
    ]
    return "\n".join(lines)


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(
            f"is {text!r}, expected a name and a number, as in batch=4"
        )
    return name, int(size)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m qfuse.onnxruntime", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an .onnx file")
    add(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="an .npz file of inputs by name, or an .npy file; the rest are made up",
    )
    add(
        "--size",
        type=named_size,
        action="append",
        default=[],
        metavar="AXIS=N",
        help="the size of a named axis in made-up inputs",
    )
    add("--threads", type=int, default=1, help="0 means ONNX Runtime's default (default: 1)")
    add("--seconds", type=float, default=3, help="how long to time (default: 3)")
    add("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    if not 0 <= arguments.threads <= 4096:
        parser.error(f"--threads is {arguments.threads}, expected 0 to 4096")
    if not 0 <= arguments.seconds <= 3600:
        parser.error(f"--seconds is {arguments.seconds}, expected 0 to 3600")
    if importlib.util.find_spec("onnxruntime") is None:
        parser.exit(2, f"{parser.prog}: ONNX Runtime is missing. Run: pip install onnxruntime\n")
    from qfuse.onnxruntime._assessment import DEFAULT, assess, open_session

    doing, advice = f"cannot open {arguments.model}: ", ""
    try:
        plain = open_session(arguments.model, DEFAULT, arguments.threads)
        doing = ""
        names = [each.name for each in plain.get_inputs()]
        given = read_inputs(arguments.inputs, names) if arguments.inputs else {}
        feed = complete_inputs(plain.get_inputs(), given, dict(arguments.size))
        doing = "the model does not run on these inputs, even without qfuse: "
        advice = "\nGive real ones with --inputs, or other sizes with --size."
        plain.run(None, feed)
        doing = advice = ""
        result = assess(arguments.model, plain, feed, arguments.threads, arguments.seconds)
    except Exception as error:  # ONNX Runtime's own have no other base.
        parser.exit(2, f"{parser.prog}: {printable(doing + str(error).strip())}{advice}\n")
    if arguments.json:
        print(json.dumps({"version": JSON_VERSION, **dataclasses.asdict(result)}, indent=2))
    else:
        print(summary(result, feed, feed.keys() - given.keys()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
