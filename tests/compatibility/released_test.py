"""Holds today's headers and programs to the files of the first release."""

import os
import re
import subprocess
from pathlib import Path

from programs import ROOT, ProgramTest, strict_json

RELEASED = Path(__file__).resolve().parent / "released"

# The library reads or fills these whole, so their size is part of the symbols that take them.
CXX_STRUCTS = """Activation AddOptions CacheEntryInfo ClipOptions ConstTensorView Context
Convolution Error MatMul Padding Plan PlanOptions
Quantization Range RunOptions Shape Size2D SystemInfo TensorSpec tf::ConvAttributes tf::ConvInputs
tf::ConvOutputs tf::ConvWeights tf::Floats tf::MatMulAttributes tf::MatMulInputs tf::MatMulWeights
tf::PoolAttributes tf::QuantizeAttributes tf::UniformQuantization"""


class Layouts(ProgramTest):
    def values(self, include, expressions):
        lines = "".join(f'std::printf("%ld\\n", (long){each});' for each in expressions)
        headers = "".join(f"#include <qfuse/{name}.h>\n" for name in ("c_api", "qfuse", "tf"))
        source = self.write(f"{headers}#include <cstdio>\nint main() {{ {lines} }}", "main.cc")
        program = self.folder / "main"
        compiler = [os.environ["CXX"], "-std=c++20", "-I", include]
        subprocess.run([*compiler, source, "-o", program], check=True)
        return dict(zip(expressions, subprocess.check_output(program).split(), strict=True))

    def test_every_field_constant_and_fixed_size_stays(self):
        header = re.sub(r"//.*", "", (RELEASED / "include/qfuse/c_api.h").read_text())
        expressions = re.findall(r"(QFUSE_\w+) = ", header)
        for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
            for field in re.findall(r"(\w+)(?:\[\w+\])?;", body):
                expressions += [f"offsetof({name}, {field})", f"sizeof({name}::{field})"]
            if "struct_size" not in body:
                expressions.append(f"sizeof({name})")
        expressions += [f"sizeof(qfuse::{name})" for name in CXX_STRUCTS.split()]
        expressions.append("offsetof(qfuse::Event, thread)")
        self.assertIn("offsetof(qfuse_context_options, observer_user)", expressions)
        self.assertEqual(
            self.values(ROOT / "include", expressions),
            self.values(RELEASED / "include", expressions),
        )


class Files(ProgramTest):
    def assert_contains(self, today, released, path="the report"):
        if isinstance(released, dict):
            for name, value in released.items():
                self.assert_contains(today[name], value, f"{path}.{name}")
        elif isinstance(released, list):
            for ours, theirs in zip(today, released, strict=True):
                self.assert_contains(ours, theirs, path)
        else:
            self.assertEqual(today, released, path)

    def test_a_trace_opens_whole(self):
        report = strict_json(self.call("profile", "--json", RELEASED / "trace.jsonl").stdout)
        self.assert_contains(report, strict_json((RELEASED / "profile.json").read_text()))

    def test_a_trace_can_be_tuned(self):
        output = self.folder / "tuning"
        done = self.call("tune", RELEASED / "trace.jsonl", "--output", output, "--json")
        shapes = {layer["key"].split(" src=")[0] for layer in strict_json(done.stdout)["layers"]}
        self.assertEqual(len(shapes), 6, shapes)

    def test_a_case_file_passes(self):
        # It has no tolerance, and the bits of the route that was the default where it was written.
        done = self.call("run", "--route", "highway", "--check", RELEASED / "cases.json")
        self.assertIn("3 passed, 0 failed", done.stdout)
