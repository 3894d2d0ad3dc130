"""OpenVINO's CPU plugin, on a graph that it fuses into an int8 node with NHWC codes at its ends."""

import re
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


def _real_range(data: Operands, name: str) -> list[float]:
    return [(code - data.zero_point(name)) * data.scale(name) for code in (0, 255)]


def _dequantized(data: Operands, name: str, parameter: Any) -> Any:
    """Only a FakeQuantize makes a convolution int8. This one is folded away."""
    codes = parameter if data.op == "matmul" else ops.transpose(parameter, [0, 3, 1, 2])
    bounds = map(_number, (0, 255, *_real_range(data, name)))
    return ops.fake_quantize(ops.convert(codes, np.float32), *bounds, 256)


def _product(data: Operands, values: Any) -> Any:
    def weights(codes: Array, scale_shape: list[int]) -> Any:
        converted = ops.convert(ops.constant(codes.copy()), np.float32)
        return ops.multiply(converted, _number(data["weight_scales"].reshape(scale_shape)))

    if data.op == "matmul":
        product = ops.matmul(values, weights(data["weights"][0, 0].T, [-1, 1]), False, True)
        return ops.add(product, _number(data.real_bias.reshape(1, -1)))
    oihw = data["weights"].transpose(3, 2, 0, 1)
    kernel, convolve = weights(oihw, [-1, 1, 1, 1]), ops.convolution
    groups = data.integer("groups")
    if data.op == "depthwise" or groups > 1:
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
    codes = ops.fake_quantize(real, *map(_number, (*_real_range(data, "output"), 0, 255)), 256)
    output = ops.convert(codes, np.uint8)
    if data.op != "matmul":
        output = ops.transpose(output, [0, 2, 3, 1])
    return ov.Model([output], list(inputs.values()))


def _kernels(compiled: Any) -> list[str]:
    """The nodes that do work. A "fake" reorder only gives memory another description."""
    nodes = compiled.get_runtime_model().get_ordered_ops()
    facts = [node.get_rt_info() for node in nodes if not node.get_friendly_name().endswith("_fake")]
    return [
        f"{node['layerType'].astype(str)} {node['primitiveType'].astype(str)}"
        for node in facts
        if node["layerType"].astype(str) not in IDLE_NODES
    ]


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    feeds = data.activations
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
    if not re.search(r"(Convolution|FullyConnected) \w+_[IU]8", kernels, re.IGNORECASE):
        raise UnsupportedError(f"it chose no int8 kernel: {kernels}")
    for index, array in enumerate(feeds.values()):
        request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
    request.set_output_tensor(ov.Tensor(output, shared_memory=True))

    def run() -> None:
        request.infer(share_outputs=True)

    def result() -> Array:
        run()
        return output

    return Prepared(run, result, seconds, kernels, borrowed=feeds)
