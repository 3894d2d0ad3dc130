"""Writes qfuse/tf.py from the table of ops that case files and the TensorFlow plug-in also use.

Usage: write_tf_module.py COMPILED_MODULE OUTPUT
"""

import importlib.util
import re
import sys
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

HEADER = '''"""TensorFlow's quantized ops on NumPy arrays, without TensorFlow.

Inputs, attributes and outputs have the names that they have in tf.raw_ops. quint8, qint8 and qint32
are uint8, int8 and int32. Ranges, scales and zero points may be numbers or lists. An attribute that
is None has its default. `out` takes the first output, and a range of one value is a float.

A function with weights packs them on every call. Its Prepared class does that once.
"""

# Written by tools/hosts/python/packaging/write_tf_module.py.

from collections.abc import Sequence
from typing import NamedTuple

from qfuse import _core
from qfuse._arguments import Array, DType, Numbers, Result
from qfuse._context import Context
from qfuse._handles import TfHandle

_make = tuple.__new__
'''

# In the order of Signature::Attribute::Kind.
ATTRIBUTE_TYPES = ("int", "Sequence[int]", "float", "bool", "str", "DType")
OUT = "out: Array | None = None"
CONTEXT = "context: Context | None = None"


class Input(NamedTuple):
    name: str
    is_list: bool
    is_weight: bool
    is_parameter: bool

    def declaration(self) -> str:
        item = "Numbers" if self.is_parameter else "Array"
        return f"{self.name}: Sequence[{item}]" if self.is_list else f"{self.name}: {item}"


class Attribute(NamedTuple):
    name: str
    kind: int
    is_required: bool

    def declaration(self) -> str:
        default = "" if self.is_required else " | None = None"
        return f"{self.name}: {ATTRIBUTE_TYPES[self.kind]}{default}"


def as_tuple(names: list[str]) -> str:
    return f"({''.join(name + ', ' for name in names)})"


def function(name: str, parameters: list[str], result: str, doc: str, body: str) -> str:
    lines = [f"def {name}(", *(f"    {parameter}," for parameter in parameters), f") -> {result}:"]
    return "\n".join([*lines, f'    """{doc}"""', f"    {body}"])


class Op:
    def __init__(self, number: int, name: str, inputs: Any, attributes: Any, outputs: Any) -> None:
        self.number = number
        self.name = name
        words = name.replace("MatMul", "Matmul").replace("2D", "2d")
        self.function_name = re.sub(r"(?<=.)(?=[A-Z])", "_", words).lower()
        self.inputs = [Input(*each) for each in inputs]
        self.attributes = [Attribute(*each) for each in attributes]
        self.outputs: list[str] = outputs
        self.result = "Result" if len(outputs) == 1 else f"{name}Outputs"

    def returning(self, call: str) -> str:
        value = call if len(self.outputs) == 1 else f"_make({self.result}, {call})"
        return f"return {value}  # type: ignore[no-any-return, unused-ignore]"

    def positions(self, given: list[Input]) -> str:
        return as_tuple([each.name if each in given else "None" for each in self.inputs])

    def outputs_class(self) -> str:
        has_vectors = self.name == "QuantizeV2" or ("Conv" in self.name and "Req" not in self.name)
        bound = "float | Result" if has_vectors else "float"
        fields = [f"{name}: {bound if name.count('m') else 'Result'}" for name in self.outputs]
        lines = [f'"""What {self.function_name}() returns."""', "", *fields]
        return f"class {self.result}(NamedTuple):\n" + textwrap.indent("\n".join(lines), "    ")

    def one_call(self) -> str:
        has_tensor = "Range" not in self.name
        parameters = [each.declaration() for each in self.inputs] + ["*"]
        parameters += [each.declaration() for each in self.attributes]
        parameters += [OUT, CONTEXT] if has_tensor else [CONTEXT]
        attributes = as_tuple([each.name for each in self.attributes])
        arguments = f"{self.positions(self.inputs)}, {attributes}, {'out' if has_tensor else None}"
        doc = f"TensorFlow's {self.name}. Returns {', '.join(self.outputs)}."
        body = self.returning(f"_core.run_tf_op({self.number}, context, {arguments})")
        return function(self.function_name, parameters, self.result, doc, body)

    def prepared_class(self) -> str:
        weights = [each for each in self.inputs if each.is_weight]
        others = [each for each in self.inputs if not each.is_weight]
        attributes = as_tuple([each.name for each in self.attributes])
        arguments = f"{self.number}, context, {self.positions(weights)}, {attributes}"
        parts = [
            f'"""{self.function_name}() with its weights packed once. Threads may share it."""',
            function(
                "__init__",
                [
                    "self",
                    *(each.declaration() for each in weights),
                    "*",
                    *(each.declaration() for each in self.attributes),
                    CONTEXT,
                ],
                "None",
                "Copies the weights.",
                f"self._handle = TfHandle(_core.prepare_tf_op({arguments}), context)",
            ),
            function(
                "__call__",
                ["self", *(each.declaration() for each in others), "*", OUT],
                self.result,
                f"Returns {', '.join(self.outputs)}.",
                self.returning(f"self._handle.run({self.positions(others)}, out)"),
            ),
        ]
        name = self.name.replace("Quantized", "Prepared")
        return f"class {name}:\n" + textwrap.indent("\n\n".join(parts), "    ")

    def source(self) -> list[str]:
        parts = [self.outputs_class()] if len(self.outputs) > 1 else []
        parts += [self.one_call(), f"{self.name} = {self.function_name}"]
        if any(each.is_weight for each in self.inputs):
            parts.append(self.prepared_class())
        return parts


def main(compiled_module: str, output: str) -> None:
    spec = importlib.util.spec_from_file_location("_core", compiled_module)
    assert spec is not None and spec.loader is not None
    core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    ops = [Op(number, *fields) for number, fields in enumerate(core.describe_tf_ops())]
    parts = [part for op in ops for part in op.source()]
    Path(output).write_text(HEADER + "\n\n" + "\n\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
