#!/usr/bin/env python3
"""Times the matmuls of language models, and prints Markdown tables.

Run it with a Python that has qfuse, onnx, onnxruntime, cmake and ninja. It builds ggml into .deps.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import qfuse
from comparison.in_turns import Call, InTurns
from comparison.peers import ggml_peer
from comparison.table import Table

Array: TypeAlias = npt.NDArray[Any]
GGML = Path(__file__).resolve().parents[2] / ".deps/ggml"
# Layers of SmolLM2-135M, and of models of 1 and 8 billion parameters.
FOUR_BIT_SHAPES = (
    "1x576x1536,1x2048x2048,1x4096x4096,1x4096x14336,4x4096x4096,16x2048x2048,"
    "32x1536x576,128x576x1536,128x2048x2048,512x2048x2048"
)
EIGHT_BIT_SHAPES = (
    "1x512x512",
    "16x512x512",
    "128x512x512",
    "1x4096x4096",
    "128x2048x512",
    "128x768x3072",
)
# So little work that the time is that of getting from Python to the kernel.
NO_WORK = (1, 32, 16)
STREAMED = (1, 4096, 131072)
TURN_SECONDS = 0.02


class Operands:
    """Real input, and 4-bit weights in blocks of 32 as each format has them."""

    def __init__(self, rows: int, depth: int, columns: int) -> None:
        random = np.random.default_rng(0)
        self.input = random.standard_normal((rows, depth), np.float32)
        self.codes = random.integers(0, 16, (columns, depth // 32, 32), np.uint8)
        self.scales = random.uniform(0.001, 0.1, (columns, depth // 32, 1)).astype(np.float16)

    def q4_0(self) -> Array:
        return np.concatenate(
            [self.scales.view(np.uint8), self.codes[..., :16] | self.codes[..., 16:] << 4], -1
        )

    def check(self, output: Array) -> None:
        weights = ((self.codes[:64] - 8.0) * self.scales[:64]).reshape(-1, self.input.shape[1])
        expected = self.input @ weights.T
        assert np.linalg.norm(output[:, :64] - expected) < 0.02 * np.linalg.norm(expected)


def on_qfuse(threads: int, rows: int, depth: int, columns: int) -> Call:
    given = Operands(rows, depth, columns)
    op = qfuse.MatMul(
        qfuse.BlockWeights(given.q4_0(), depth, columns, "q4_0"), context=qfuse.Context(threads)
    )
    output = op(given.input)
    given.check(output)
    return lambda: op(given.input, out=output)


def on_onnxruntime(threads: int, rows: int, depth: int, columns: int) -> Call:
    import onnxruntime as ort
    from onnx import TensorProto, helper, numpy_helper

    given = Operands(rows, depth, columns)
    constants = {
        "w": given.codes[..., 0::2] | given.codes[..., 1::2] << 4,
        "s": given.scales[..., 0].astype(np.float32),
    }
    attributes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": 4}
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **attributes
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(
        [node],
        "matmul",
        [x],
        [y],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(
        graph,
        ir_version=9,
        opset_imports=[helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model.SerializeToString(), options)
    output = np.empty((rows, columns), np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(given.input))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(output))
    session.run_with_iobinding(binding)
    given.check(output)
    return lambda: (session.run_with_iobinding(binding), given.input, output)


def on_ggml(threads: int, rows: int, depth: int, columns: int) -> Call:
    given = Operands(rows, depth, columns)
    call, output = ggml_peer.prepare(GGML, given.q4_0(), given.input, threads)
    given.check(output)
    return call


def only_reading(threads: int, rows: int, depth: int, columns: int) -> Call:
    """A float32 matrix of as many bytes times a vector. It reads several rows at once."""
    matrix = np.ones(columns * depth // 32 * 18 // 4, np.float32).reshape(-1, 4096)
    vector = np.ones(4096, np.float32)
    return lambda: matrix @ vector


def with_8_bit_weights(
    is_real: bool, threads: int, granularity: Any, rows: int, depth: int, columns: int
) -> Call:
    random = np.random.default_rng(0)
    weights = random.normal(0, 33.5, (depth, columns)).clip(-127, 127).astype(np.int8)
    x = random.standard_normal((rows, depth), np.float32)
    # Quantized input per tensor is the fastest that the same weights can be run.
    per_block = granularity == "block"
    declared = granularity if is_real or per_block else None
    op = qfuse.MatMul(
        weights,
        qfuse.Quantization(np.full(columns, 0.01)),
        input_granularity=declared,
        context=qfuse.Context(threads),
    )
    given = (
        (x,)
        if is_real
        else qfuse.quantize_dynamic(x, symmetric=per_block, granularity=declared or "tensor")
    )
    output = op(*given)
    return lambda: op(*given, out=output)


def sizes_of(shape: str) -> tuple[int, ...]:
    return tuple(map(int, shape.split("x")))


def median_of(rounds: list[list[float]], figure: Callable[..., float]) -> float:
    return statistics.median(figure(*times) for times in rounds)


def four_bit_table(threads: int, shapes: list[str], count: int) -> Table:
    table = Table(
        f"4-bit weights, threads: {threads}",
        ["MxKxN", "qfuse, µs", "ONNX Runtime", "ggml", "Speed over the faster"],
    )
    leads = []
    with InTurns(on_qfuse, on_onnxruntime, on_ggml) as turns:
        overheads = np.min(turns.rounds((1, *NO_WORK), count, TURN_SECONDS), 0)
        for shape in shapes:
            rounds = (
                np.array(turns.rounds((threads, *sizes_of(shape)), count, TURN_SECONDS)) - overheads
            )
            medians = np.median(rounds, 0)
            leads.append(np.median(rounds[:, 1 + medians[1:].argmin()] / rounds[:, 0]))
            table.rows.append(
                [shape, *(f"{time * 1e6:,.0f}" for time in medians), f"{leads[-1]:.2f}"]
            )
    table.note = f"The geometric mean is {statistics.geometric_mean(leads):.2f}."
    return table


def bandwidth_table(threads: int, count: int) -> Table:
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    with InTurns(on_qfuse, only_reading) as turns:
        rounds = turns.rounds((threads, *STREAMED), count, 10 * TURN_SECONDS)
    size = STREAMED[1] * STREAMED[2] // 32 * 18
    rates = [f"{size / statistics.median(times) / 1e9:.1f}" for times in zip(*rounds, strict=True)]
    share = median_of(rounds, lambda ours, reading: reading / ours)
    return Table(
        f"One row against {size // 10**6} MB, threads: {threads}",
        ["Matmul, GB/s", "Only reading", "Share"],
        [[*rates, f"{share:.0%}"]],
    )


def real_input_table(threads: int, count: int) -> Table:
    granularities = ("tensor", "row", "block")
    table = Table(
        f"Time of real input over that of quantized input, threads: {threads}",
        ["MxKxN", *(f"Per {each}" for each in granularities)],
    )
    with InTurns(partial(with_8_bit_weights, True), partial(with_8_bit_weights, False)) as turns:
        for shape in EIGHT_BIT_SHAPES:
            cases = [(threads, each, *sizes_of(shape)) for each in granularities]
            ratios = [
                median_of(turns.rounds(case, 3 * count, TURN_SECONDS / 5), lambda a, b: a / b)
                for case in cases
            ]
            table.rows.append([shape, *(f"{ratio:.2f}" for ratio in ratios)])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--shapes", help="only these 4-bit shapes, as 1x576x1536,8x64x64")
    options = parser.parse_args()
    ggml_peer.install(GGML)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    shapes = (options.shapes or FOUR_BIT_SHAPES).split(",")
    print(four_bit_table(options.threads, shapes, options.rounds).markdown(), flush=True)
    if not options.shapes:
        print(bandwidth_table(options.threads, options.rounds).markdown(), flush=True)
        print(real_input_table(options.threads, options.rounds).markdown())


if __name__ == "__main__":
    main()
