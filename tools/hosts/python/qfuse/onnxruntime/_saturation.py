"""Finds ONNX Runtime's products of uint8 and int8, whose pairs some CPUs add up in 16 bits."""

from collections import Counter

import numpy as np
import onnxruntime as ort

from qfuse.onnxruntime._inputs import Feed
from qfuse.onnxruntime._profile import Profile, profile
from qfuse.onnxruntime._sessions import DEFAULT, QFUSE, Opener

INTEGER_PRODUCTS = {
    "ConvInteger",
    "DynamicQuantizeLSTM",
    "DynamicQuantizeMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "QAttention",
    "QGemm",
    "QLinearConv",
    "QLinearMatMul",
}
# The model `y = MatMulInteger(a, b)` for a uint8 `a` and an int8 `b`. It is serialized, since the
# command does not need the package onnx.
PROBE = (
    b"\x08\x08"  # IR version 8
    b"\x3a\x40"  # The graph
    b"\x0a\x18\x0a\x01a\x0a\x01b\x12\x01y\x22\x0dMatMulInteger"  # Its node
    b"\x12\x03sum"  # Its name
    b"\x5a\x09\x0a\x01a\x12\x04\x0a\x02\x08\x02"  # The uint8 input
    b"\x5a\x09\x0a\x01b\x12\x04\x0a\x02\x08\x03"  # The int8 input
    b"\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x06"  # The int32 output
    b"\x42\x02\x10\x0d"  # Opset 13
)


def cpu_saturates() -> bool:
    """Asks ONNX Runtime's own kernel, since its choice depends on the release as on the CPU."""
    a, b = np.full((16, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    (sums,) = Opener(PROBE, threads=1).open(DEFAULT).run(None, {"a": a, "b": b})
    return not np.array_equal(sums, a.astype(np.int32) @ b)


def nodes_that_can_saturate(opener: Opener, feed: Feed, ours: Profile) -> dict[str, int]:
    """Counts them by op type, among the nodes that the profile shows to be left."""
    if INTEGER_PRODUCTS.isdisjoint(node.op for node in ours.microseconds):
        return {}
    options = ort.SessionOptions()
    # A profile lacks the types of the weights that ONNX Runtime has packed.
    options.add_session_config_entry("session.disable_prepacking", "1")
    nodes = profile(opener, QFUSE, feed, 1, options).microseconds
    # An op that takes floats quantizes them to uint8.
    ops = Counter(
        node.op
        for node in nodes
        if node.op in INTEGER_PRODUCTS and "int8" in node.input_types[1:]
        if node.input_types[0] != "int8"
    )
    return dict(ops.most_common())
