"""What is known of a graph's values, and new nodes and constants for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Operand: TypeAlias = str | NDArray[Any] | np.generic


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def graphs_within(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph itself, and its branches and loop bodies at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_within(inner)


class Scope:
    """A graph's values with those of the graphs around it. New nodes collect in `nodes`."""

    def __init__(self, graph: onnx.GraphProto, outer: Scope | None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        # New names start with this.
        self.prefix = ""
        self._graph = graph
        self._names: set[str] = outer._names if outer else _names_in(graph)
        self._constants: dict[str, onnx.TensorProto] = dict(outer._constants) if outer else {}
        self._types: dict[str, Any] = dict(outer._types) if outer else {}
        for value in (*graph.value_info, *graph.output, *graph.input):
            if value.type.tensor_type.elem_type:
                self._types[value.name] = value.type.tensor_type
        # An initializer that is also an input is only a default.
        inputs = {value.name for value in graph.input}
        self._constants |= {each.name: each for each in graph.initializer}
        self._constants = {name: t for name, t in self._constants.items() if name not in inputs}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "DynamicQuantizeLinear":
                codes, scale, zero_point = node.output
                self.declare(codes, np.dtype(np.uint8), self.rank(node.input[0]))
                self.declare(scale, np.dtype(np.float32), 0)
                self.declare(zero_point, np.dtype(np.uint8), 0)

    def constant(self, name: str) -> NDArray[Any] | None:
        tensor = self._constants.get(name)
        return None if tensor is None else np.asarray(numpy_helper.to_array(tensor))

    def dtype(self, name: str) -> np.dtype[Any] | None:
        if name in self._constants:
            return np.dtype(helper.tensor_dtype_to_np_dtype(self._constants[name].data_type))
        if name in self._types:
            return np.dtype(helper.tensor_dtype_to_np_dtype(self._types[name].elem_type))
        return None

    def rank(self, name: str) -> int | None:
        if name in self._constants:
            return len(self._constants[name].dims)
        known = name in self._types and self._types[name].HasField("shape")
        return len(self._types[name].shape.dim) if known else None

    def declare(self, name: str, dtype: np.dtype[Any], rank: int | None) -> None:
        """Inference does not know the custom operators' outputs, nor what follows from them."""
        shape = None if rank is None else [None] * rank
        kind = helper.np_dtype_to_tensor_dtype(dtype)
        if self.rank(name) is None:
            self._types[name] = helper.make_tensor_type_proto(kind, shape).tensor_type

    def add(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        """Adds a node, and returns its output. An array becomes an initializer."""
        name = self._new_name(op)
        names = [each if isinstance(each, str) else self._add_constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def cast(self, value: Operand, dtype: Any) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_constant(self, value: NDArray[Any] | np.generic) -> str:
        name = self._new_name("constant")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _new_name(self, role: str) -> str:
        name, number = f"{self.prefix}.{role}", 1
        while name in self._names:
            number += 1
            name = f"{self.prefix}.{role}{number}"
        self._names.add(name)
        return name


def _names_in(outermost: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for graph in graphs_within(outermost):
        names.update(each.name for each in (*graph.input, *graph.initializer, *graph.value_info))
        names.update(name for node in graph.node for name in (node.name, *node.output))
    return names
