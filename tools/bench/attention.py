#!/usr/bin/env python3
"""Times attention against other engines and against reading its cache, and prints Markdown tables.

Run it with a Python that has qfuse, ml_dtypes, onnx, onnxruntime, openvino and torch.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import qfuse
from comparison.in_turns import Call, InTurns
from comparison.table import Table

Array: TypeAlias = npt.NDArray[Any]
# Tokens, heads and depth of MiniLM, BERT, a vision transformer, Whisper and a larger decoder.
SHAPES = "128x12x32,128x12x64,197x12x64,512x12x32,512x12x64,1500x6x64,1024x4x128"
# Heads, key heads and depth of Whisper, SmolLM2-135M and a model of 8 billion parameters.
CACHE_SHAPES = "6x6x64,9x3x64,32x8x128"
CACHE_TYPES = "float32,float16,bfloat16,int8"
CACHED_KEYS = 2048
TURN_SECONDS = 0.02


class Operands:
    """Queries, keys and values as `[1, heads, tokens, depth]`."""

    def __init__(self, tokens: int, heads: int, depth: int) -> None:
        random = np.random.default_rng(0)
        self.inputs = list(random.standard_normal((3, 1, heads, tokens, depth), np.float32))

    def check(self, output: Array) -> None:
        q, k, v = (x[0, -1].astype(np.float64) for x in self.inputs)
        weights = np.exp(q @ k.T / np.sqrt(q.shape[1]))
        expected = weights @ v / weights.sum(1, keepdims=True)
        assert np.linalg.norm(output[0, -1] - expected) < 1e-3 * np.linalg.norm(expected)


def on_qfuse(threads: int, *sizes: int) -> Call:
    given = Operands(*sizes)
    q, k, v = given.inputs
    call = partial(qfuse.attention, q, k, v, out=np.empty_like(q), context=qfuse.Context(threads))
    given.check(call())
    return call


def on_onnxruntime(form: str, threads: int, tokens: int, heads: int, depth: int) -> Call:
    import onnxruntime as ort
    from onnx import TensorProto, helper

    given = Operands(tokens, heads, depth)
    node, inputs = helper.make_node, list(given.inputs)
    if form == "MultiHeadAttention":
        inputs[0] = inputs[0].swapaxes(1, 2).reshape(1, tokens, -1)
        nodes = [node(form, list("qkv"), ["y"], domain="com.microsoft", num_heads=heads)]
    elif form == "Attention":
        nodes = [node(form, list("qkv"), ["y"])]
    else:
        scores: dict[str, Any] = {"domain": "com.microsoft", "transB": 1, "alpha": depth**-0.5}
        nodes = [
            node("FusedMatMul", list("qk"), ["s"], **scores),
            node("Softmax", ["s"], ["p"]),
            node("MatMul", list("pv"), ["y"]),
        ]
    arrays = dict(zip("qkvy", [*inputs, np.empty_like(inputs[0])], strict=True))
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n, x in arrays.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "attention", ends[:3], ends[3:]),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, array in arrays.items():
        bind = binding.bind_ortvalue_output if name == "y" else binding.bind_ortvalue_input
        bind(name, ort.OrtValue.ortvalue_from_numpy(array))
    session.run_with_iobinding(binding)
    y = arrays["y"]
    given.check(y if y.ndim == 4 else y.reshape(1, tokens, heads, depth).swapaxes(1, 2))
    return lambda: (session.run_with_iobinding(binding), arrays)


def on_openvino(threads: int, *sizes: int) -> Call:
    import openvino as ov
    from openvino import opset13 as ops

    given = Operands(*sizes)
    inputs = [ops.parameter(list(x.shape), np.float32) for x in given.inputs]
    model = ov.Model([ops.scaled_dot_product_attention(*inputs)], inputs)
    # Where the CPU has bfloat16 it is the default, and is not within 0.1%.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    request.infer(given.inputs)
    given.check(request.get_output_tensor().data)
    return partial(request.infer, share_outputs=True)


def on_pytorch(threads: int, *sizes: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    given = Operands(*sizes)
    inputs = map(torch.tensor, given.inputs)
    call = partial(torch.nn.functional.scaled_dot_product_attention, *inputs)
    given.check(call().numpy())
    return call


PEERS: dict[str, Callable[..., Call]] = {
    "ONNX Runtime, spelled out": partial(on_onnxruntime, "MatMul"),
    "Its MultiHeadAttention": partial(on_onnxruntime, "MultiHeadAttention"),
    "Its Attention": partial(on_onnxruntime, "Attention"),
    "OpenVINO": on_openvino,
    "PyTorch": on_pytorch,
}


def make_caches(megabytes: int, dtype: str, key_heads: int, depth: int) -> Array:
    """Keys and values of as many layers as fill the megabytes, and at least of one."""
    import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)

    shape = (2, 1, key_heads, CACHED_KEYS, depth)
    layer = (np.random.default_rng(0).integers(-127, 128, shape, np.int8)).astype(dtype)
    layers = max(megabytes * 10**6 // layer.nbytes, 1)
    # Hosts align their caches, and NumPy does not.
    memory = np.empty(layers * layer.nbytes + 64, np.uint8)
    caches = memory[-memory.ctypes.data % 64 :][: layers * layer.nbytes]
    caches = caches.view(dtype).reshape(layers, *shape)
    caches[:] = layer
    return caches


def one_query(threads: int, megabytes: int, dtype: str, heads: int, *sizes: int) -> Call:
    caches = make_caches(megabytes, dtype, *sizes)
    query = np.random.default_rng(1).normal(0, 0.01, (1, heads, 1, sizes[1])).astype(np.float32)
    scales = np.ones((*caches.shape[2:5], 1), np.float32) if dtype == "int8" else None
    call = partial(
        qfuse.attention,
        query,
        key_scales=scales,
        value_scales=scales,
        out=np.empty_like(query),
        context=qfuse.Context(threads),
    )
    layers = cycle([tuple(layer) for layer in caches])
    return lambda: call(*next(layers))


def only_reading(way: str, threads: int, megabytes: int, dtype: str, _: int, *sizes: int) -> Call:
    caches = make_caches(megabytes, dtype, *sizes)
    words = caches.reshape(len(caches), -1).view(np.float32).reshape(len(caches), -1, 1024)
    words[:] = 1
    layers, vector = cycle(list(words)), np.ones(1024, np.float32)
    context = qfuse.Context(threads)
    if way == "rows":
        return lambda: next(layers) @ vector
    return lambda: qfuse.value_range(next(layers), context=context)


def sizes_of(shape: str) -> tuple[int, ...]:
    return tuple(map(int, shape.split("x")))


def peers_table(threads: int, shapes: list[str], count: int) -> Table:
    table = Table(
        f"Attention, threads: {threads}",
        ["Tokens x heads x depth", "qfuse, µs", *PEERS, "Speed over the fastest"],
    )
    with InTurns(on_qfuse, *PEERS.values()) as turns:
        for shape in shapes:
            rounds = np.array(turns.rounds((threads, *sizes_of(shape)), count, TURN_SECONDS))
            medians = np.median(rounds, 0)
            lead = np.median(rounds[:, 1 + medians[1:].argmin()] / rounds[:, 0])
            table.rows.append([shape, *(f"{time * 1e6:,.0f}" for time in medians), f"{lead:.2f}"])
    return table


def cache_table(threads: int, megabytes: int, types: list[str], count: int) -> Table:
    table = Table(
        f"One query against {CACHED_KEYS:,} keys, threads: {threads}",
        ["Heads x key heads x depth", "Cache", "Attention, µs", "GB/s", "Only reading", "Share"],
        note=f"Calls take turns over {megabytes} MB of caches, or over one if it is larger. "
        "Reading is the faster of a matrix times a vector and a search for the range.",
    )
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    readers = [partial(only_reading, way) for way in ("rows", "range")]
    with InTurns(one_query, *readers) as turns:
        for shape in CACHE_SHAPES.split(","):
            heads, key_heads, depth = sizes_of(shape)
            for dtype in types:
                case = (threads, megabytes, dtype, heads, key_heads, depth)
                ours, *others = np.median(turns.rounds(case, count, TURN_SECONDS), 0)
                size = make_caches(0, dtype, key_heads, depth).nbytes
                rates = [f"{size / time / 1e9:.1f}" for time in (ours, min(others))]
                share = f"{min(others) / ours:.0%}"
                table.rows.append([shape, dtype, f"{ours * 1e6:,.0f}", *rates, share])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=("peers", "cache"), help="print one of the two tables")
    parser.add_argument("--shapes", default=SHAPES, help="for the peers, as 128x12x64,512x4x128")
    parser.add_argument("--types", default=CACHE_TYPES, help="of the cache, as float32,int8")
    parser.add_argument("--megabytes", type=int, default=200, help="of all caches together")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if options.only != "cache":
        table = peers_table(options.threads, options.shapes.split(","), options.rounds)
        print(table.markdown(), flush=True)
    if options.only != "peers":
        types = options.types.split(",")
        print(cache_table(options.threads, options.megabytes, types, options.rounds).markdown())


if __name__ == "__main__":
    main()
