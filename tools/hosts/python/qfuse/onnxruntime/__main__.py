"""Tells whether qfuse is worth it for an ONNX model: runs it with and without, and compares."""

import argparse
import importlib.util
import signal
import sys
from pathlib import Path

from qfuse.onnxruntime._inputs import complete_inputs, longer_inputs, named_axes, read_inputs
from qfuse.onnxruntime._summary import as_json, printable, summary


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
    add(
        "--float",
        type=Path,
        metavar="MODEL",
        help="the model before it was quantized, by which to judge qfuse.per_token",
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
    from qfuse.onnxruntime._assessment import assess
    from qfuse.onnxruntime._sessions import DEFAULT, Opener

    opener = Opener(arguments.model, arguments.threads)
    sizes = dict(arguments.size)
    doing, advice = f"cannot open {arguments.model}: ", ""
    try:
        plain = opener.open(DEFAULT)
        doing = ""
        names = [each.name for each in plain.get_inputs()]
        given = read_inputs(arguments.inputs, names) if arguments.inputs else {}
        feed = complete_inputs(plain.get_inputs(), given, sizes)
        doing = "the model does not run on these inputs, even without qfuse: "
        axes = named_axes(plain.get_inputs())
        or_sizes = f", or --size for some of the axes {axes}" if axes else ""
        advice = f"\nGive real ones with --inputs{or_sizes}."
        plain.run(None, feed)
        float_output = None
        if arguments.float:
            doing, advice = f"cannot run --float {arguments.float} on these inputs: ", ""
            original = Opener(arguments.float, arguments.threads).open(DEFAULT)
            float_output = original.run(None, feed)[0]
        doing, advice = "the model runs without qfuse, but the comparison failed: ", ""
        longer = [] if given else longer_inputs(plain.get_inputs(), sizes)
        result = assess(opener, plain, feed, longer, arguments.seconds, float_output)
    except Exception as error:  # ONNX Runtime's own have no other base.
        parser.exit(2, f"{parser.prog}: {printable(doing + str(error).strip())}{advice}\n")
    print(as_json(result) if arguments.json else summary(result, given.keys()))
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A reader such as `head` may leave early.
    sys.exit(main())
