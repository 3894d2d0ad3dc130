"""OpenVINO's CPU plugin, on a graph that it fuses into one int8 node with uint8 NHWC at both ends."""

from functools import cache
from time import perf_counter
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from ..operands import Array, Operands, empty
from .prepared import Prepared, UnsupportedError

# Nodes of the compiled graph that move no data.
IDLE_NODES = ("Input", "Output", "Const", "Reshape")


def version() -> str:
    return str(ov.__version__)


@cache
def _core() -> Any:
    return ov.Core()


def _number(value: Array) -> Any:
    return ops.constant(np.asarray(value, np.float32))


def _dequantized(data: Operands, name: str, parameter: Any) -> Any:
    codes = parameter if data.op == "matmul" else ops.transpose(parameter, [0, 3, 1, 2])
    values = ops.convert(codes, np.float32)
    if data.zero_point(name):
        zero_point = ops.constant(np.array(data.zero_point(name), np.uint8))
        values = ops.subtract(values, ops.convert(zero_point, np.float32))
    return ops.multiply(values, _number(data.scale(name)))


def _product(data: Operands, values: Any) -> Any:
    def weights(codes: Array, scale_shape: list[int]) -> Any:
        converted = ops.convert(ops.constant(codes.copy()), np.float32)
        return ops.multiply(converted, _number(data["weight_scales"].reshape(scale_shape)))

    if data.op == "matmul":
        product = ops.matmul(values, weights(data["weights"][0, 0].T, [-1, 1]), False, True)
        return ops.add(product, _number(data.real_bias.reshape(1, -1)))
    oihw = data["weights"].transpose(3, 2, 0, 1)
    kernel, convolve = weights(oihw, [-1, 1, 1, 1]), ops.convolution
    if data.op == "depthwise":
        groups = data.integer("groups")
        kernel = ops.reshape(kernel, [groups, len(oihw) // groups, *oihw.shape[1:]], False)
        convolve = ops.group_convolution
    padding = [data.integer("padding")] * 2
    product = convolve(values, kernel, [data.integer("stride")] * 2, padding, padding, [1, 1])
    return ops.add(product, _number(data.real_bias.reshape(1, -1, 1, 1)))


def _model(data: Operands, feeds: dict[str, Array]) -> Any:
    inputs = {name: ops.parameter(list(array.shape), np.uint8) for name, array in feeds.items()}
    real = _product(data, _dequantized(data, "input", inputs["input"]))
    if data.has_residual:
        real = ops.add(real, _dequantized(data, "residual", inputs["residual"]))
    if data.integer("relu"):
        real = ops.relu(real)
    low, high = ((code - data.zero_point("output")) * data.scale("output") for code in (0, 255))
    codes = ops.fake_quantize(real, *map(_number, (low, high, 0, 255)), 256)
    output = ops.convert(codes, np.uint8)
    if data.op != "matmul":
        output = ops.transpose(output, [0, 2, 3, 1])
    return ov.Model([output], list(inputs.values()))


def _kernels(compiled: Any) -> list[str]:
    nodes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    return [
        f"{node['layerType'].astype(str)} {node['primitiveType'].astype(str)}"
        for node in nodes
        if node["layerType"].astype(str) not in IDLE_NODES
    ]


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    feeds = {name: data[name] for name in ("input", "residual") if name in data.tensors}
    output = empty(data.output_shape, np.uint8)
    if data.op == "matmul":
        feeds["input"], output = feeds["input"][0, 0], output[0, 0]
    model = _model(data, feeds)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    start = perf_counter()
    compiled = _core().compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    seconds = perf_counter() - start
    kernels = ", ".join(_kernels(compiled))
    if "_i8" not in kernels.lower() and "_u8" not in kernels.lower():
        raise UnsupportedError(f"it chose no int8 kernel: {kernels}")
    for index, array in enumerate(feeds.values()):
        request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
    request.set_output_tensor(ov.Tensor(output, shared_memory=True))

    def run() -> None:
        request.infer(share_outputs=True)

    def result() -> Array:
        run()
        return output

    return Prepared(run, result, seconds, kernels)
