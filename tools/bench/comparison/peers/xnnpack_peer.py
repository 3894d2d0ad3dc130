"""XNNPACK as LiteRT's default delegate. Its codes are int8: ours less 128."""

from importlib import metadata
from time import perf_counter
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ..operands import Array, Operands
from .prepared import Prepared, UnsupportedError


def version() -> str:
    return metadata.version("ai-edge-litert")


class _ModelBuilder:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.subgraphs = [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def activation(self, shape: list[int], scale: float, zero_point: int) -> int:
        return self._tensor(shape, schema.TensorType.INT8, [scale], zero_point - 128, 0)

    def constant(self, values: Array, scales: Array = (), axis: int = 0) -> int:
        kind = schema.TensorType.INT8 if values.dtype == np.int8 else schema.TensorType.INT32
        index = self._tensor(list(values.shape), kind, list(scales), 0, axis)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, op: str, options: str, inputs: list[int], output: int, **fields: Any) -> int:
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, op)
        node = schema.OperatorT()
        node.opcodeIndex = len(self.model.operatorCodes)
        node.inputs, node.outputs = inputs, [output]
        node.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        node.builtinOptions = getattr(schema, f"{options}T")()
        vars(node.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(node)
        return output

    def finish(self, inputs: list[int], output: int) -> bytes:
        self.graph.inputs, self.graph.outputs = inputs, [output]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(
        self, shape: list[int], kind: int, scales: list[float], zero: int, axis: int
    ) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = f"t{len(self.graph.tensors)}", shape, kind
        if scales:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scales
            tensor.quantization.zeroPoint = [zero] * len(scales)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1


def _convolve(builder: _ModelBuilder, data: Operands, image: int, bias: int, output: int) -> None:
    padding, stride = data.integer("padding"), data.integer("stride")
    same = stride == 1 and data["weights"].shape[0] == 2 * padding + 1
    if padding and not same:
        # LiteRT has no explicit padding. XNNPACK folds this op into the convolution.
        sides = np.array([[0, 0], [padding] * 2, [padding] * 2, [0, 0]], np.int32)
        shape = (data["input"].shape + sides.sum(axis=1)).tolist()
        padded = builder.activation(shape, data.scale("input"), data.zero_point("input"))
        image = builder.operator("PAD", "PadOptions", [image, builder.constant(sides)], padded)
    fields = {
        "padding": schema.Padding.SAME if same else schema.Padding.VALID,
        "strideW": stride,
        "strideH": stride,
    }
    if data.op == "depthwise":
        weights = builder.constant(data["weights"].transpose(2, 0, 1, 3), data["weight_scales"], 3)
        fields["depthMultiplier"] = data["bias"].size // data.integer("groups")
        names = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions")
    else:
        weights = builder.constant(data["weights"].transpose(3, 0, 1, 2), data["weight_scales"])
        names = ("CONV_2D", "Conv2DOptions")
    builder.operator(*names, [image, weights, bias], output, **fields)


def _model(data: Operands, feeds: list[str]) -> bytes:
    builder = _ModelBuilder()
    inputs = [
        builder.activation(list(data[name].shape), data.scale(name), data.zero_point(name))
        for name in feeds
    ]
    bias = builder.constant(data["bias"], data.sum_scales)
    # A ReLU is implied by the lowest zero point.
    output = builder.activation(data.output_shape, *data.product_quantization)
    if data.op == "matmul":
        weights = builder.constant(data["weights"][0, 0].T, data["weight_scales"])
        operands = [inputs[0], weights, bias]
        builder.operator(
            "FULLY_CONNECTED", "FullyConnectedOptions", operands, output, keepNumDims=True
        )
    else:
        _convolve(builder, data, inputs[0], bias, output)
    if data.has_residual:
        total = builder.activation(
            data.output_shape, data.scale("output"), data.zero_point("output")
        )
        output = builder.operator("ADD", "AddOptions", [output, inputs[1]], total)
    return builder.finish(inputs, output)


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    feeds = list(data.activations)
    model = _model(data, feeds)
    start = perf_counter()
    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    seconds = perf_counter() - start
    if all(op["op_name"] != "DELEGATE" for op in interpreter._get_ops_details()):
        raise UnsupportedError("LiteRT did not hand the op to XNNPACK")

    def feed() -> None:
        for name, details in zip(feeds, interpreter.get_input_details(), strict=True):
            interpreter.set_tensor(details["index"], (data[name] ^ 128).view(np.int8))

    def result() -> Array:
        feed()
        interpreter.invoke()
        codes = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return codes.view(np.uint8) ^ 128

    feed()
    return Prepared(interpreter.invoke, result, seconds, "XNNPACK delegate, int8")
