#!/usr/bin/env python3
"""Serves 100 images of 224x224 with an ONNX model on one thread, and prints the times.

    python docs/examples/serve_images.py resnet50.int8.onnx trace_file=trace.jsonl

Each argument after the model is a session entry of the provider, without its "qfuse." prefix.
"""

import sys
import time

import numpy as np
import onnxruntime
import qfuse.onnxruntime

REQUESTS = 100


def main() -> None:
    if len(sys.argv) < 2 or not all("=" in argument for argument in sys.argv[2:]):
        sys.exit(__doc__)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    qfuse.onnxruntime.enable(options)
    for argument in sys.argv[2:]:
        name, _, value = argument.partition("=")
        options.add_session_config_entry(f"qfuse.{name}", value)

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    opening = 1000 * (time.perf_counter() - start)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    times = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        session.run(None, {session.get_inputs()[0].name: image})
        times.append(1000 * (time.perf_counter() - start))
    print(f"Opening {opening:.0f} ms, first request {times[0]:.1f} ms, fastest {min(times):.1f} ms")


if __name__ == "__main__":
    main()
