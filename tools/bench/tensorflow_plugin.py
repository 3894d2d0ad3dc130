#!/usr/bin/env python3
"""Times the five main ops in TensorFlow, on its own kernels and on qfuse's.

Run it with a Python that has TensorFlow and qfuse. It prints a Markdown table. Each contender is a
process, and they take turns. A time is a whole call of a graph, with TensorFlow's own cost.
"""

import argparse
import os
import statistics
from functools import partial
from typing import Any

import numpy as np
from comparison.in_turns import Call, InTurns

SIZES = {
    "QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize": ("112x32", "56x144", "28x192", "7x960"),
    "QuantizedMatMulWithBiasAndDequantize": (
        "1x768x3072",
        "1x4096x4096",
        "16x768x768",
        "128x768x768",
    ),
    "RequantizationRangePerChannel": ("1x56x56x256", "8x112x112x64"),
    "UniformQuantizedClipByValue": ("1x56x56x256", "8x112x112x64"),
    "QuantizedReluX": ("1x56x56x256", "8x112x112x64"),
}
TURN_SECONDS = 0.05


def add_node(tf: Any, op: str, size: list[int], has_plugin: bool) -> Any:
    random = np.random.default_rng(0)

    def codes(dtype: Any, *shape: int) -> Any:
        limits = np.iinfo(dtype.name.removeprefix("q"))
        values = random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
        return tf.constant(values.view(dtype.as_numpy_dtype), dtype)

    ones = np.ones(size[-1], np.float32)
    frozen = {"bias": ones, "min_freezed_output": 0, "max_freezed_output": 6}
    if "Depthwise" in op:
        arguments = {"input": codes(tf.quint8, 1, size[0], *size), "min_input": 0, "max_input": 6}
        arguments |= {
            "filter": codes(tf.qint8, 3, 3, size[1], 1),
            "min_filter": -ones,
            "max_filter": ones,
        }
        arguments |= {"strides": [1] * 4, "padding": "SAME", **frozen}
    elif "MatMul" in op:
        arguments = {
            "a": codes(tf.quint8, *size[:2]),
            "min_a": 0,
            "max_a": 6,
            "Toutput": tf.float32,
        }
        arguments |= {"b": codes(tf.qint8, *size[1:]), "min_b": -1, "max_b": 1, **frozen}
    elif "Range" in op:
        arguments = {"input": codes(tf.qint32, *size), "input_min": -ones, "input_max": ones}
        arguments |= {"clip_value_max": 6}
    elif "Clip" in op:
        arguments = {"operand": codes(tf.qint32, *size), "quantization_axis": 3, "scales": ones}
        arguments |= {"min": codes(tf.qint32, size[3]), "max": codes(tf.qint32, size[3])}
        arguments |= {"zero_points": np.zeros(size[3], np.int32)}
        arguments |= {"quantization_min_val": -(2**31), "quantization_max_val": 2**31 - 1}
    else:
        arguments = {"features": codes(tf.qint32, *size), "out_type": tf.qint32}
        arguments |= {"min_features": -9, "max_features": 9}
        # TensorFlow has no kernel for QuantizedReluX.
        arguments |= {"max_value": 6} if has_plugin else {}
        op = op if has_plugin else "QuantizedRelu6"
    return tf.nest.flatten(getattr(tf.raw_ops, op)(**arguments))[0]


def make_call(tf: Any, op: str, size: str, has_plugin: bool, threads: int) -> Call | None:
    """None if TensorFlow gives no result."""
    graph = tf.Graph()
    with graph.as_default():
        output = add_node(tf, op, [int(n) for n in size.split("x")], has_plugin)
    # A negative count runs the graph on the calling thread.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1
    )
    # The inputs are constants, so an optimizer would compute the op once and for all.
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.compat.v1.Session(graph=graph, config=config)
    try:
        return session.make_callable(output.op) if session.run(output).size else None
    except tf.errors.OpError:
        return None


def prepare(has_plugin: bool, onednn: int, op: str, size: str, threads: int) -> Call | None:
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": str(onednn), "TF_CPP_MIN_LOG_LEVEL": "3"}
    import tensorflow as tf

    if has_plugin:
        import qfuse.tensorflow

        qfuse.tensorflow.enable()
    return make_call(tf, op, size, has_plugin, threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    settings = ((False, 0), (False, 1), (True, 0), (True, 1))
    print("| Op | Size | TensorFlow, oneDNN off | On | qfuse, oneDNN off | On | Speed-up |")
    print("|---" * 7 + "|")
    with InTurns(*(partial(prepare, *setting) for setting in settings)) as turns:
        for op, size in ((op, size) for op, sizes in SIZES.items() for size in sizes):
            rounds = turns.rounds((op, size, options.threads), options.rounds, TURN_SECONDS)
            medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
            cells = [f"{time * 1e6:,.0f}" if np.isfinite(time) else "no result" for time in medians]
            # The oneDNN setting that suits TensorFlow best counts for both.
            best = medians.index(min(medians[:2]))
            ratio = statistics.median(times[best] / times[2 + best] for times in rounds)
            print(f"| {op} | {size} | {' | '.join(cells)} | {ratio:,.2f} |", flush=True)


if __name__ == "__main__":
    main()
