"""Replaces the custom operators throughout a model."""

import onnx
from onnx import helper

from qfuse.onnxruntime._migration.custom_node import CustomNode
from qfuse.onnxruntime._migration.scope import Scope, graphs_within, subgraphs
from qfuse.onnxruntime._migration.standard_nodes import CONTRIB, add_standard_nodes

DOMAIN = "qfuse"
DOMAIN_VERSION = 1
# For a model that has only custom operators.
DEFAULT_OPSET = 17


def replace_operators(model: onnx.ModelProto) -> int:
    """Edits the model, and returns how many nodes it replaced."""
    old = [n for graph in graphs_within(model.graph) for n in graph.node if n.domain == DOMAIN]
    if not old:
        raise ValueError(f"it has no node of the domain {DOMAIN!r}, so it needs no migration")
    opsets = {each.domain: each.version for each in model.opset_import}
    version = opsets.pop(DOMAIN, DOMAIN_VERSION)
    if version != DOMAIN_VERSION:
        raise ValueError(f"its domain {DOMAIN!r} has version {version}, expected {DOMAIN_VERSION}")
    operands = {name for node in old for name in node.input}
    _replace_in(model.graph, None)
    _drop_unread(model.graph, operands)
    opsets.setdefault("", opsets.pop("ai.onnx", DEFAULT_OPSET))
    opsets.setdefault(CONTRIB, 1)
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
    return len(old)


def _replace_in(graph: onnx.GraphProto, outer: Scope | None) -> None:
    scope = Scope(graph, outer)
    for node in graph.node:
        for inner in subgraphs(node):
            _replace_in(inner, scope)
        if node.domain != DOMAIN:
            scope.nodes.append(node)
            continue
        try:
            custom = CustomNode(node, scope)
            scope.prefix = node.name or node.output[0]
            add_standard_nodes(custom, scope)
        except ValueError as error:
            raise ValueError(f"in its {node.op_type} node {node.name!r}, {error}") from error
        scope.nodes[-1].output[0] = node.output[0]
        scope.declare(node.output[0], custom.output_type, scope.rank(custom.input))
    del graph.node[:]
    graph.node.extend(scope.nodes)


def _drop_unread(outermost: onnx.GraphProto, candidates: set[str]) -> None:
    graphs = list(graphs_within(outermost))
    read = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
    read.update(name for graph in graphs for node in graph.node for name in node.input)
    unread = candidates - read
    for graph in graphs:
        for entries in (graph.initializer, graph.value_info):
            for index in reversed(range(len(entries))):
                if entries[index].name in unread:
                    del entries[index]
        for index in reversed(range(len(graph.node))):
            if graph.node[index].op_type == "Constant" and graph.node[index].output[0] in unread:
                del graph.node[index]
