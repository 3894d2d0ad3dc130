#!/usr/bin/env python3
"""Times whole calls of the installed package on next to no data.

Each time includes the C++ call, so it is an upper bound on what Python adds.
"""

import timeit

import numpy as np
import qfuse

CALLS = {
    "MatMul": "layer(row, q)",
    "MatMul with out=": "layer(row, q, out=real)",
    "A plan with out=": "plan(row, q, out=real)",
    "Convolution": "convolution(image, q, q)",
    "clip": "qfuse.clip(row, 0, 6)",
    "add": "qfuse.add(row, row, q, q)",
    "tf.quantized_relu_x": "qfuse.tf.quantized_relu_x(row, 6.0, 0.0, 9.0)",
    "tf.requantization_range_per_channel": (
        "qfuse.tf.requantization_range_per_channel(sums, lows, highs, clip_value_max=6.0)"
    ),
    "A prepared tf matmul": "prepared(row, 0.0, 1.0, 0.0, 0.0)",
}


def main() -> None:
    weights, highs = np.ones((4, 4), np.int8), np.ones(4, np.float32)
    layer = qfuse.MatMul(weights)
    names = {
        "qfuse": qfuse,
        "q": qfuse.Quantization(0.5),
        "row": np.ones((1, 4), np.uint8),
        "image": np.ones((1, 1, 1, 4), np.uint8),
        "sums": np.ones((1, 1, 1, 4), np.int32),
        "real": np.ones((1, 4), np.float32),
        "lows": -highs,
        "highs": highs,
        "layer": layer,
        "plan": layer.plan((1, 4)),
        "convolution": qfuse.Convolution(weights[None, None]),
        "prepared": qfuse.tf.PreparedMatMulWithBiasAndDequantize(weights, highs, -1.0, 1.0),
    }
    timers = [timeit.Timer(call, globals=names) for call in CALLS.values()]
    # The calls take turns, so that each has a share of the machine's quiet moments.
    rounds = [[timer.timeit(500) / 500 for timer in timers] for _ in range(1000)]
    for name, seconds in zip(CALLS, zip(*rounds, strict=True), strict=True):
        print(f"{min(seconds) * 1e6:5.2f} µs  {name}")


if __name__ == "__main__":
    main()
