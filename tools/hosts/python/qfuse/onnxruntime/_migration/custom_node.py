"""Reads and checks a node of the domain qfuse, version 1."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from qfuse.onnxruntime._migration.scope import Scope

OUTPUT_TYPES = {
    "ConvToUInt8": "uint8",
    "ConvToInt8": "int8",
    "MatMulToUInt8": "uint8",
    "MatMulToInt8": "int8",
    "MatMulToInt32": "int32",
    "MatMulToFloat": "float32",
}
CODES = ("uint8", "int8")


class CustomNode:
    """Raises ValueError for a node that breaks its operator's rules."""

    def __init__(self, node: onnx.NodeProto, scope: Scope) -> None:
        if node.op_type not in OUTPUT_TYPES:
            raise ValueError(f"the operator is unknown, expected one of {', '.join(OUTPUT_TYPES)}")
        if len(node.input) not in (5, 6) or not all(node.input[:5]) or len(node.output) != 1:
            raise ValueError(
                f"the inputs are {list(node.input)} and the outputs {list(node.output)}, "
                "expected 5 or 6 inputs and 1 output"
            )
        self._scope = scope
        self._attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.is_convolution = node.op_type.startswith("Conv")
        self.output_type = np.dtype(OUTPUT_TYPES[node.op_type])
        self.input, scale, zero_point, weights, weight_scales, bias = [*node.input, ""][:6]

        # An input of either sign could have a uint8 zero point, so that is only the last resort.
        input_type = scope.dtype(self.input) or scope.dtype(zero_point) or np.dtype(np.uint8)
        if input_type.name not in CODES:
            raise ValueError(f"input is {input_type}, expected uint8 or int8")
        self.input_type: np.dtype[Any] = input_type
        # Each is a name if it is computed at run time.
        self.input_scale = self._one_value("input_scale", scale, np.dtype(np.float32))
        self.input_zero_point = self._one_value("input_zero_point", zero_point, input_type)

        # OIHW, or [K, N].
        self.weights = self._constant("weights", weights, "int8")
        rank = 4 if self.is_convolution else 2
        if self.weights.ndim != rank or self.weights.size == 0:
            shape = list(self.weights.shape)
            raise ValueError(f"weights has shape {shape}, expected {rank} axes, none of them empty")
        if not self.is_convolution and self.integer("transpose_weights"):
            self.weights = self.weights.T
        self.channels = self.weights.shape[0 if self.is_convolution else 1]
        self.weight_scales = self._constant("weight_scales", weight_scales, "float32").ravel()
        self._check_count("weight_scales", self.weight_scales, {1, self.channels})
        self.bias = self._constant("bias", bias, "int32", "float32").ravel() if bias else None
        if self.bias is not None:
            self._check_count("bias", self.bias, {self.channels})

    def integer(self, name: str) -> int:
        return int(self._attribute(name, int, "an integer"))

    def integers(self, name: str, count: int, least: int) -> list[int]:
        expected = f"{count} integers of at least {least}"
        values: list[int] = self._attribute(name, list, expected)
        if len(values) != count or not all(isinstance(v, int) and v >= least for v in values):
            raise ValueError(f"{name} is {values}, expected {expected}")
        return values

    def output_quantization(self) -> tuple[NDArray[Any], NDArray[Any]]:
        scale = self._attribute("output_scale", float, "a float")
        if not 0 < scale < np.inf:
            raise ValueError(f"output_scale is {scale}, expected a finite number above 0")
        zero_point = self.integer("output_zero_point")
        return np.array(scale, np.float32), _code("output_zero_point", zero_point, self.output_type)

    def _attribute(self, name: str, kind: type, expected: str) -> Any:
        value = self._attributes.get(name)
        if not isinstance(value, kind):
            found = "missing" if value is None else f"of the type {type(value).__name__}"
            raise ValueError(f"{name} is {found}, expected {expected}")
        return value

    def _constant(self, role: str, name: str, *types: str) -> NDArray[Any]:
        value = self._scope.constant(name)
        if value is None:
            raise ValueError(f"{role} is computed at run time, expected a constant")
        if value.dtype.name not in types:
            raise ValueError(f"{role} is {value.dtype}, expected {' or '.join(types)}")
        return value

    def _one_value(self, role: str, name: str, dtype: np.dtype[Any]) -> str | NDArray[Any]:
        if self._scope.constant(name) is None:
            return name
        is_code = dtype.name in CODES
        value = self._constant(role, name, *(CODES if is_code else [dtype.name]))
        self._check_count(role, value, {1})
        return _code(role, value.item(), dtype) if is_code else value.reshape(())

    @staticmethod
    def _check_count(role: str, values: NDArray[Any], counts: set[int]) -> None:
        if values.size not in counts:
            expected = " or ".join(map(str, sorted(counts)))
            raise ValueError(f"{role} has {values.size} elements, expected {expected}")


def _code(role: str, value: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(f"{role} is {value}, expected a value of {dtype}")
    return np.array(value, dtype)
