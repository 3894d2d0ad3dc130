"""ONNX Runtime's channels-last QLinearConv and its QGemm, with bound inputs and outputs.

With int8 weights they saturate on a CPU without VNNI. With uint8 weights they do not.
"""

from time import perf_counter

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from ..operands import Array, Operands, empty
from .prepared import Prepared

DOMAIN = "com.microsoft"


def version() -> str:
    return str(ort.__version__)


def _model(data: Operands, feeds: dict[str, Array], output: Array, unsigned: bool) -> bytes:
    weights = data["weights"]
    weights = weights[0, 0] if data.op == "matmul" else weights.transpose(3, 2, 0, 1)
    channels = data["bias"].shape
    product_scale, product_zero = data.product_quantization
    constants = {
        "weights": (weights.view(np.uint8) ^ 128) if unsigned else weights,
        "weights_scale": data["weight_scales"],
        "weights_zero": np.full(channels, 128, np.uint8) if unsigned else np.zeros(channels, "i1"),
        "bias": data["bias"],
        "product_scale": np.float32(product_scale),
        "product_zero": np.uint8(product_zero),
    }
    for name in [*feeds, *(["output"] if data.has_residual else [])]:
        constants[f"{name}_scale"] = np.float32(data.scale(name))
        constants[f"{name}_zero"] = np.uint8(data.zero_point(name))

    def quantized(name: str) -> list[str]:
        return [name, f"{name}_scale", f"{name}_zero"]

    # A ReLU is implied by an output zero point of 0, and ONNX Runtime's optimizer drops it too.
    operands = quantized("input") + quantized("weights")
    product = ["product" if data.has_residual else "output"]
    requantize = quantized("product")[1:]
    if data.op == "matmul":
        nodes = [
            helper.make_node("QGemm", [*operands, "bias", *requantize], product, domain=DOMAIN)
        ]
    else:
        nodes = [
            helper.make_node(
                "QLinearConv",
                [*operands, *requantize, "bias"],
                product,
                domain=DOMAIN,
                channels_last=1,
                group=data.integer("groups"),
                strides=[data.integer("stride")] * 2,
                pads=[data.integer("padding")] * 4,
            )
        ]
    if data.has_residual:
        summands = quantized("product") + quantized("residual") + quantized("output")[1:]
        nodes.append(helper.make_node("QLinearAdd", summands, ["output"], domain=DOMAIN))
    graph = helper.make_graph(
        nodes,
        data.op,
        [helper.make_tensor_value_info(n, TensorProto.UINT8, a.shape) for n, a in feeds.items()],
        [helper.make_tensor_value_info("output", TensorProto.UINT8, output.shape)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def prepare(data: Operands, variant: str, threads: int) -> Prepared:
    feeds = data.activations
    output = empty(data.output_shape, np.uint8)
    if data.op == "matmul":
        feeds["input"], output = feeds["input"][0, 0], output[0, 0]
    unsigned = variant.endswith("u8u8")
    model = _model(data, feeds, output, unsigned)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1

    start = perf_counter()
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    seconds = perf_counter() - start
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("output", "cpu", 0, np.uint8, output.shape, output.ctypes.data)

    def run() -> None:
        session.run_with_iobinding(binding)

    def result() -> Array:
        run()
        return output

    kernel = "QGemm" if data.op == "matmul" else "QLinearConv"
    types = "u8u8" if unsigned else "u8s8"
    return Prepared(run, result, seconds, f"{kernel} {types}", borrowed=feeds)
