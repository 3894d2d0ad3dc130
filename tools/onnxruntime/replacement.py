"""Turns one of ONNX Runtime's int8 convolution or matmul nodes into nodes of the domain qfuse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from graph_edits import GraphEditor, attributes_of, input_of
from numpy.typing import NDArray
from onnx import helper

DOMAIN = "qfuse"


class LeftAlone(Exception):
    """A node cannot run on qfuse. The message says why."""


@dataclass(frozen=True)
class Signature:
    """Where an op has each of its inputs. The activations always come first."""

    input_scale: int | None
    input_zero_point: int | None
    weights: int
    weight_scales: int | None
    weight_zero_points: int
    bias: int | None
    output_scale: int | None = None
    output_zero_point: int | None = None


SIGNATURES = {
    "QLinearConv": Signature(1, 2, 3, 4, 5, 8, 6, 7),
    "QLinearMatMul": Signature(1, 2, 3, 4, 5, None, 6, 7),
    "QGemm": Signature(1, 2, 3, 4, 5, 6, 7, 8),
    "MatMulInteger": Signature(None, 2, 1, None, 3, None),
    "MatMulIntegerToFloat": Signature(2, 4, 1, 3, 5, 6),
    "DynamicQuantizeMatMul": Signature(None, None, 1, 2, 3, 4),
}


def signature_of(node: onnx.NodeProto) -> Signature | None:
    known_domain = node.domain in ("", "ai.onnx", "com.microsoft")
    return SIGNATURES.get(node.op_type) if known_domain else None


class _Operands:
    """Reads a node's inputs. Each method raises LeftAlone for what qfuse cannot take."""

    def __init__(self, editor: GraphEditor, node: onnx.NodeProto) -> None:
        self._editor = editor
        self._node = node

    def constant(self, index: int | None, what: str, default: Any = None) -> NDArray[Any]:
        name = input_of(self._node, index)
        value = self._editor.constant(name) if name else default
        if value is None:
            raise LeftAlone(f"its {what} must be constant")
        return np.asarray(value)

    def per_channel(self, index: int | None, what: str, channels: int, default: Any) -> Any:
        """One value, or a vector of one per channel."""
        value = self.constant(index, what, default)
        if value.size != 1 and (value.size, value.shape[-1]) != (channels, channels):
            raise LeftAlone(f"its {what} must be per tensor or per output channel")
        return value.reshape(-1)

    def scalar(self, index: int | None, what: str) -> Any:
        value = self.constant(index, what)
        if value.size != 1:
            raise LeftAlone(f"its {what} must be one value")
        return value.reshape(-1)[0]

    def run_time_scalar(self, index: int | None, what: str) -> str:
        name = input_of(self._node, index)
        if name and not self._editor.is_one_value(name):
            raise LeftAlone(f"its {what} must be one value")
        return name


def _convolution_attributes(given: dict[str, Any], rank: int) -> dict[str, Any]:
    if rank != 4:
        raise LeftAlone(f"it is a {rank - 2}-D convolution")
    if not given.get("channels_last"):
        raise LeftAlone("its images are NCHW")
    auto_pad = given.get("auto_pad", b"NOTSET")
    if auto_pad == b"SAME_LOWER":
        raise LeftAlone("it pads by SAME_LOWER")
    return {
        "strides": given.get("strides", [1, 1]),
        "dilations": given.get("dilations", [1, 1]),
        "pads": given.get("pads", [0] * 4) if auto_pad == b"NOTSET" else [0] * 4,
        "keep_size": int(auto_pad == b"SAME_UPPER"),
        "groups": given.get("group", 1),
    }


def _matmul_attributes(given: dict[str, Any], rank: int) -> dict[str, Any]:
    if rank != 2:
        raise LeftAlone("its weights must be one matrix")
    if given.get("alpha", 1) != 1:
        raise LeftAlone("its alpha is not 1")
    return {"transpose_input": given.get("transA", 0), "transpose_weights": given.get("transB", 0)}


def _centred(weights: NDArray[Any], zero_points: NDArray[Any], axis: int) -> NDArray[np.int8]:
    """The weights with zero point 0, which is all that qfuse's prepared ops take."""
    along_axis = [-1 if index == axis else 1 for index in range(weights.ndim)]
    centred = weights.astype(np.int16) - zero_points.astype(np.int16).reshape(along_axis)
    if centred.min() < -128 or centred.max() > 127:
        raise LeftAlone("its weights do not fit int8 once their zero point is subtracted")
    return centred.astype(np.int8)


def _constants(
    operands: _Operands, signature: Signature, weights: NDArray[Any], axis: int, has_bias: bool
) -> dict[str, NDArray[Any]]:
    """The operator's constant inputs, in order."""
    if weights.dtype not in (np.int8, np.uint8) or weights.size == 0:
        raise LeftAlone("its weights must be 8-bit integers, and not empty")
    channels = weights.shape[axis]
    scales = operands.per_channel(signature.weight_scales, "weight scales", channels, np.float32(1))
    if scales.dtype != np.float32 or not np.all(np.isfinite(scales) & (scales >= 0)):
        raise LeftAlone("its weight scales must be float32, finite and not negative")
    points = operands.per_channel(signature.weight_zero_points, "weight zero points", channels, 0)
    constants = {"weights": _centred(weights, points, axis), "weight_scales": scales}
    if has_bias:
        bias = operands.per_channel(signature.bias, "bias", channels, None)
        constants["bias"] = np.broadcast_to(bias, channels)
    return constants


def _output(
    node: onnx.NodeProto, operands: _Operands, signature: Signature
) -> tuple[str, dict[str, Any]]:
    """The output's type as the operators' names spell it, and its attributes."""
    if not input_of(node, signature.output_scale):
        return "Int32" if node.op_type == "MatMulInteger" else "Float", {}
    scale = operands.scalar(signature.output_scale, "output scale")
    zero_point = operands.scalar(signature.output_zero_point, "output zero point")
    attributes = {"output_scale": float(scale), "output_zero_point": int(zero_point)}
    return "Int8" if zero_point.dtype == np.int8 else "UInt8", attributes


def replacement(
    editor: GraphEditor, node: onnx.NodeProto, signature: Signature, output: str
) -> list[onnx.NodeProto]:
    """Nodes that compute what `node` does into `output`. Raises LeftAlone before any edit."""
    operands = _Operands(editor, node)
    weights = operands.constant(signature.weights, "weights")
    if node.op_type == "QLinearConv":
        family, axis = "Conv", 0
        attributes = _convolution_attributes(attributes_of(node), weights.ndim)
    else:
        attributes = _matmul_attributes(attributes_of(node), weights.ndim)
        family, axis = "MatMul", 0 if attributes["transpose_weights"] else 1
    constants = _constants(operands, signature, weights, axis, bool(input_of(node, signature.bias)))
    output_type, output_attributes = _output(node, operands, signature)
    scale = operands.run_time_scalar(signature.input_scale, "input scale")
    zero_point = operands.run_time_scalar(signature.input_zero_point, "input zero point")

    name = editor.new_name(f"{node.name or node.output[0]}.qfuse")
    nodes = []
    if node.op_type == "DynamicQuantizeMatMul":
        inputs = [editor.new_name(f"{name}.{part}") for part in ("input", "scale", "zero_point")]
        step = editor.new_name(f"{name}.quantize")
        nodes.append(helper.make_node("DynamicQuantizeLinear", node.input[:1], inputs, step))
    else:
        inputs = [
            node.input[0],
            scale or editor.add_constant(f"{name}.scale", np.ones((), np.float32)),
            zero_point or editor.add_constant(f"{name}.zero_point", np.zeros((), np.uint8)),
        ]
    inputs += [editor.add_constant(f"{name}.{part}", value) for part, value in constants.items()]
    op = f"{family}To{output_type}"
    attributes |= output_attributes
    return [*nodes, helper.make_node(op, inputs, [output], name, domain=DOMAIN, **attributes)]
