"""Runs the built programs, and makes small case files for them."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/conformance/data"


def tensor(dtype, shape, data):
    return {"dtype": dtype, "shape": shape, "data": data}


def scalar(value):
    return tensor("float32", [], [value])


def relu_case(name="relu", attrs=None, **inputs):
    """With steps of 1/4 from -2, 0 is code 8 and 6 is code 32."""
    defaults = {
        "features": tensor("quint8", [4], [0, 9, 31, 255]),
        "min_features": scalar(-2.0),
        "max_features": scalar(61.75),
    }
    return {"name": name, "attrs": attrs or {}, "inputs": defaults | inputs}


RELU6_RESULT = tensor("quint8", [4], [8, 9, 31, 32])


def case_file(*cases, op="QuantizedRelu6"):
    return json.dumps({"op": op, "cases": cases}, indent=1)


def recorded_case(op):
    """The op's first case that gives a result."""
    cases = json.loads((DATA / f"{op}.json").read_text())["cases"]
    return next(case for case in cases if "outputs" in case)


def strict_json(text):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, content, name="cases.json"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def call(self, *arguments, status=0, program="qfuse", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [Path(os.environ["QFUSE_BIN"]) / program, *arguments]
        done = subprocess.run(command, encoding="utf-8", timeout=300, **options)
        self.assertEqual(done.returncode, status, f"{done.stdout}\n{done.stderr}")
        return done

    def results(self, content, *flags, status=0):
        done = self.call("run", "--json", *flags, self.write(content), status=status)
        return [strict_json(line) for line in done.stdout.splitlines()]
