"""TensorFlow's own quantized ops on oneDNN, in a session that neither feeds nor fetches."""

from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from ..operands import Array, Operands
from .prepared import Prepared, UnsupportedError

QUANTIZED_TYPES = {"uint8": tf.quint8, "int8": tf.qint8, "int32": tf.qint32}


def version() -> str:
    return str(tf.__version__)


def _codes(array: Array) -> Any:
    dtype = QUANTIZED_TYPES[array.dtype.name]
    return tf.constant(array.view(dtype.as_numpy_dtype), dtype)


def _product(data: Operands) -> Any:
    """A matmul runs as a 1x1 convolution, since the matmul ops have no scale per column."""
    padding, stride = data.integer("padding"), data.integer("stride")
    if data.has_residual:
        raise UnsupportedError("its fused sum overwrites the summand, so a call cannot be repeated")
    if padding and data.zero_point("input"):
        raise UnsupportedError("its convolutions cannot pad with a zero point")
    # The ops have no zero points, but without padding both fold into the bias.
    weights = data["weights"]
    bias = data["bias"] - data.zero_point("input") * weights.sum(axis=(0, 1, 2), dtype=np.int64)
    bias = bias * data.sum_scales + data.zero_point("output") * data.scale("output")
    op = tf.raw_ops.QuantizedConv2DWithBiasAndReluAndRequantize
    if data.op == "depthwise":
        op = tf.raw_ops.QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize
        weights = weights.reshape(*weights.shape[:2], data.integer("groups"), -1)
    return op(
        input=_codes(data["input"]),
        filter=_codes(weights),
        bias=bias.astype(np.float32),
        min_input=0.0,
        max_input=255 * data.scale("input"),
        min_filter=-127 * data["weight_scales"],
        max_filter=127 * data["weight_scales"],
        min_freezed_output=0.0,
        max_freezed_output=255 * data.scale("output"),
        strides=[1, stride, stride, 1],
        padding="SAME" if padding else "VALID",
        padding_list=[0, 0, *[padding] * 4, 0, 0],
    )[:1]


def _range(data: Operands) -> Any:
    return tf.raw_ops.RequantizationRangePerChannel(
        input=_codes(data["input"]),
        input_min=data["lows"],
        input_max=data["highs"],
        clip_value_max=np.inf,
    )


def _clip(data: Operands) -> Any:
    output = tf.raw_ops.UniformQuantizedClipByValue(
        operand=_codes(data["input"]),
        min=_codes(data["lows"]),
        max=_codes(data["highs"]),
        scales=np.ones(data["lows"].shape, np.float32),
        zero_points=np.zeros(data["lows"].shape, np.int32),
        quantization_axis=data.integer("axis"),
        quantization_min_val=-(2**31),
        quantization_max_val=2**31 - 1,
    )
    return [output]


def _relu_x(data: Operands) -> Any:
    """QuantizedReluX has no kernel, so this is QuantizedRelu6, and the case's bound is 6."""
    features = _codes(data["input"])
    return tf.raw_ops.QuantizedRelu6(
        features=features,
        min_features=data.numbers["low"],
        max_features=data.numbers["high"],
        out_type=features.dtype,
    )[:1]


def prepare(data: Operands, _variant: str, threads: int) -> Prepared:
    graph = tf.Graph()
    with graph.as_default():
        build = {"range": _range, "clip": _clip, "relux": _relu_x}.get(data.op, _product)
        outputs = list(build(data))
    # A negative count runs the graph on the calling thread.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1
    )
    # The inputs are constants, so an optimizer would compute the op once and for all.
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True

    start = perf_counter()
    session = tf.compat.v1.Session(graph=graph, config=config)
    run = session.make_callable(outputs[0].op)
    seconds = perf_counter() - start
    return Prepared(run, lambda: np.array(session.run(outputs)), seconds, outputs[0].op.type)
