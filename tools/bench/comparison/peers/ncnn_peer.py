"""An int8 layer of ncnn as it runs inside a network: from packed int8 codes to packed int8 codes.

It has no zero points, so both of ours fold into the bias. Its output codes are ours less 128. Its
input codes are 127 less ours, against negated weights, since it pads wrongly with a negative code.

It has no int8 sum, so a residual is added in float32 and then quantized, as in its networks.
"""

import struct
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import ncnn
import numpy as np

from ..operands import Array, Operands
from .prepared import Prepared, UnsupportedError

#: In a model file, this comes before int8 weights.
INT8_TAG = 0x000D4B38
#: Has `extract` leave a blob in the type and packing that its layer gave it.
AS_IT_IS = 1


def version() -> str:
    return str(ncnn.__version__)


def _floats(*values: Array) -> bytes:
    return b"".join(np.asarray(value, "<f4").tobytes() for value in values)


def _model(data: Operands) -> tuple[str, bytes]:
    """The text of the layers, and their weights."""
    weights, groups = -data["weights"], data.integer("groups")
    if groups not in (1, data["bias"].size):
        raise UnsupportedError("its int8 layers have one scale for all outputs of a group")
    border = 127 - data.zero_point("input")
    bias = (data["bias"] - border * weights.sum(axis=(0, 1, 2), dtype=np.int64)) * data.sum_scales
    # A ReLU is implied by an output zero point of 0.
    bias += (data.zero_point("output") - 128) * data.scale("output")
    # Scales per channel are mode 1, and 100 more requantizes the output.
    fields = {
        0: bias.size,
        1: data.integer("kernel"),
        3: data.integer("stride"),
        4: data.integer("padding"),
        5: 1,
        6: weights.size,
        8: 1 if data.has_residual else 101,
        18: float(border),
    } | ({7: groups} if groups > 1 else {})
    kind = "ConvolutionDepthWise" if groups > 1 else "Convolution"
    product = "product" if data.has_residual else "output"
    settings = " ".join(f"{key}={value}" for key, value in fields.items())
    layers = ["Input input 0 1 input", f"{kind} product 1 1 input {product} {settings}"]
    if data.has_residual:
        layers += [
            "Input residual 0 1 residual",
            "BinaryOp sum 2 1 product residual sum 0=0",
            "Quantize output 1 1 sum output 0=1",
        ]
    codes = weights.transpose(3, 2, 0, 1).tobytes()
    scales = 1 / data["weight_scales"], 1 / data.scale("input"), 1 / data.scale("output")
    content = struct.pack("<I", INT8_TAG) + codes + bytes(-len(codes) % 4) + _floats(bias, *scales)
    return "\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers, ""]), content


def _blob(image: Array) -> Any:
    """Channels first, in packs of eight where they divide, as the layer before would leave it."""
    planes = np.ascontiguousarray(image[0].transpose(2, 0, 1))
    return ncnn.convert_packing(ncnn.Mat(planes).clone(), 1 if len(planes) % 8 else 8)


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    layers, weights = _model(data)
    feeds = {"input": _blob((data["input"] ^ 127).view(np.int8))}
    if data.has_residual:
        codes = data["residual"].astype(np.float32) - data.zero_point("residual")
        feeds["residual"] = _blob(codes * np.float32(data.scale("residual")))
    # With the network's own pools, `extract` would copy the output.
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    net = ncnn.Net()
    net.opt.use_vulkan_compute = False
    net.opt.num_threads = threads
    net.opt.blob_allocator, net.opt.workspace_allocator = pools

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.bin"
        path.write_bytes(weights)
        start = perf_counter()
        net.load_param_mem(layers)
        status = net.load_model(str(path))
        seconds = perf_counter() - start
    if status != 0:
        raise UnsupportedError(f"it did not load the layer: status {status}")

    def run() -> Any:
        extractor, output = net.create_extractor(), ncnn.Mat()
        for name, blob in feeds.items():
            extractor.input(name, blob)
        # The form of `extract` that returns the blob would copy it too.
        if status := extractor.extract("output", output, AS_IT_IS):
            raise UnsupportedError(f"it did not run the layer: status {status}")
        return output

    def result() -> Array:
        planes = np.array(ncnn.convert_packing(run(), 1))
        return planes.view(np.uint8).transpose(1, 2, 0) ^ 128

    return Prepared(run, result, seconds, f"{layers.splitlines()[3].split()[0]} int8", pools)
