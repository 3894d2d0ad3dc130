"""Reads and edits the constants of an ONNX graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The branches and loop bodies in a node, at any depth."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from subgraphs(inner)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def input_of(node: onnx.NodeProto, index: int | None) -> str:
    """The name of an input, which is empty if it is left out."""
    return str(node.input[index]) if index is not None and index < len(node.input) else ""


class GraphEditor:
    """Edits a copy of a model, which `finish` returns."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        # From IR version 4 on, an initializer that is also an input is only a default.
        defaults = {value.name for value in self.graph.input} if model.ir_version >= 4 else set()
        self._constants = {t.name: t for t in self.graph.initializer if t.name not in defaults}
        self._values = {value.name: value for value in (*self.graph.input, *self.graph.value_info)}
        self._producers = {name: node for node in self.graph.node for name in node.output}
        self._names: set[str] = set()
        for graph in self._graphs():
            self._names.update(item.name for item in (*graph.input, *graph.initializer))
            self._names.update(name for node in graph.node for name in (node.name, *node.output))

    def _graphs(self) -> list[onnx.GraphProto]:
        return [self.graph, *(graph for node in self.graph.node for graph in subgraphs(node))]

    def constant(self, name: str) -> NDArray[Any] | None:
        tensor = self._constants.get(name)
        return None if tensor is None else np.asarray(numpy_helper.to_array(tensor))

    def is_one_value(self, name: str) -> bool:
        """Whether the graph shows that a tensor always has exactly one element."""
        if name in self._constants:
            return all(size == 1 for size in self._constants[name].dims)
        producer = self._producers.get(name)
        if producer is not None and producer.op_type == "DynamicQuantizeLinear":
            return bool(name != producer.output[0])
        if name not in self._values or not self._values[name].type.tensor_type.HasField("shape"):
            return False
        return all(size.dim_value == 1 for size in self._values[name].type.tensor_type.shape.dim)

    def new_name(self, wish: str) -> str:
        while wish in self._names:
            wish += "_"
        self._names.add(wish)
        return wish

    def add_constant(self, wish: str, value: NDArray[Any]) -> str:
        name = self.new_name(wish)
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def finish(self, nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
        """The model with these nodes, and without the constants that nothing reads any more."""
        del self.graph.node[:]
        self.graph.node.extend(nodes)
        used = {value.name for graph in self._graphs() for value in (*graph.input, *graph.output)}
        used.update(name for graph in self._graphs() for node in graph.node for name in node.input)
        for index in reversed(range(len(self.graph.initializer))):
            if self.graph.initializer[index].name not in used:
                del self.graph.initializer[index]
        return self.model
