"""Holds the public headers to the layouts that existing binaries were compiled with."""

import os
import re
import subprocess
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"


def words(file):
    return re.sub(r"#.*", "", (HERE / file).read_text()).split()


class Layouts(unittest.TestCase):
    def assert_values(self, values, advice):
        source = "".join(f"#include <qfuse/{name}.h>\n" for name in ("c_api", "qfuse", "tf"))
        for expression, value in values.items():
            source += f'static_assert({expression} == {value}, "{expression} was {value}");\n'
        command = [os.environ["CXX"], "-std=c++20", "-fsyntax-only", "-I", INCLUDE, "-xc++", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, f"{advice}\n{done.stderr}")

    def test_no_field_or_constant_of_the_c_api_moves(self):
        values = {}
        for word in words("c_layouts.txt"):
            match re.split(r"([=:@+])", word):
                case [constant, "=", value]:
                    values[constant] = value
                case [struct, ":", size]:
                    values |= {f"sizeof({struct})": size} if size else {}
                case [field, "@", offset, "+", size]:
                    values[f"offsetof({struct}, {field})"] = offset
                    values[f"sizeof({struct}::{field})"] = size
                case _:
                    self.fail(f"c_layouts.txt has the unknown entry {word}")
        self.assertIn("offsetof(qfuse_context_options, observer_user)", values)
        self.assert_values(values, "A new field goes at the end of a struct with a struct_size.")

    def test_a_cxx_type_keeps_its_size_under_one_soname(self):
        file = f"libqfuse.so.{os.environ['QFUSE_SOVERSION']}.txt"
        recorded = words(file)
        sizes = dict(zip(recorded[::2], recorded[1::2], strict=True))
        definition = re.compile(r"^(?:struct|class) (?:QFUSE_API )?(\w+)[^;\n]*\{", re.MULTILINE)
        public = {
            namespace + name
            for folder, namespace in (("qfuse", ""), ("qfuse/tf", "tf::"))
            for header in (INCLUDE / folder).glob("*.h")
            for name in definition.findall(header.read_text())
        }
        self.assertEqual(public, {name.split("<")[0] for name in sizes}, f"Update {file}.")
        self.assert_values(
            {f"sizeof(qfuse::{name})": size for name, size in sizes.items()},
            f"Raise SOVERSION in lib/CMakeLists.txt, and record the sizes in place of {file}.",
        )
