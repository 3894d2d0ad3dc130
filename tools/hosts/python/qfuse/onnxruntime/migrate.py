"""Turns a model with qfuse 0.1's custom operators into one that ONNX Runtime runs alone."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from qfuse.onnxruntime._summary import printable


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m qfuse.onnxruntime.migrate", description=__doc__
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="a model that rewrite.py wrote")
    parser.add_argument("new", type=Path, metavar="NEW", help="a file that does not exist yet")
    arguments = parser.parse_args()
    old, new = arguments.old, arguments.new
    if os.path.lexists(new):
        parser.error(f"NEW is {new}, which exists, expected a new file")
    for package in ("onnx", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            parser.exit(2, f"{parser.prog}: {package} is missing. Run: pip install {package}\n")
    from qfuse.onnxruntime._migration.files import read_model, write_model
    from qfuse.onnxruntime._migration.graphs import replace_operators

    doing = f"cannot read {old}"
    try:
        model, has_external_data = read_model(old)
        doing = f"cannot migrate {old}"
        count = replace_operators(model)
        doing = f"cannot write {new}"
        written = write_model(model, new, has_external_data)
    except Exception as error:  # Those of protobuf, onnx and ONNX Runtime have no other base.
        parser.exit(2, f"{parser.prog}: {doing}: {printable(str(error).strip())}\n")
    print(f"Replaced {count} of qfuse's nodes, and wrote {' and '.join(map(str, written))}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
