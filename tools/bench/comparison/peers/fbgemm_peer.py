"""PyTorch's quantized ops on its FBGEMM engine, with packed weights and channels-last images."""

from functools import partial
from time import perf_counter
from typing import Any

import torch

from ..operands import Operands
from .prepared import Prepared


def version() -> str:
    return str(torch.__version__)


def _activation(data: Operands, name: str) -> Any:
    codes = torch.from_numpy(data[name])
    tensor = torch._make_per_tensor_quantized_tensor(codes, data.scale(name), data.zero_point(name))
    return tensor[0, 0] if data.op == "matmul" else tensor.permute(0, 3, 1, 2)


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    torch.set_num_threads(threads)
    torch.backends.quantized.engine = "fbgemm"
    ops = torch.ops.quantized
    matmul = data.op == "matmul"
    codes = data["weights"][0, 0].T if matmul else data["weights"].transpose(3, 2, 0, 1)
    scales = torch.from_numpy(data["weight_scales"]).double()
    weights = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(codes.copy()), scales, torch.zeros(len(scales), dtype=torch.int64), 0
    )
    bias = torch.from_numpy(data.real_bias)

    start = perf_counter()
    if matmul:
        op, packed = ops.linear.default, ops.linear_prepack(weights, bias)
    else:
        stride, padding = [data.integer("stride")] * 2, [data.integer("padding")] * 2
        packed = ops.conv2d_prepack(weights, bias, stride, padding, [1, 1], data.integer("groups"))
        # A ReLU is implied by an output zero point of 0.
        op = ops.conv2d.new
    seconds = perf_counter() - start

    product = partial(op, _activation(data, "input"), packed, *data.product_quantization)
    residual = _activation(data, "residual") if data.has_residual else None
    add, scale, zero_point = ops.add.default, data.scale("output"), data.zero_point("output")

    def run() -> Any:
        return product() if residual is None else add(product(), residual, scale, zero_point)

    def result() -> Any:
        output = run().int_repr()
        return (output if matmul else output.permute(0, 2, 3, 1)).contiguous().numpy()

    return Prepared(run, result, seconds, "quantized::linear" if matmul else "quantized::conv2d")
