"""A MobileNetV2 block and a classifier head, in float and in TensorFlow's quantized ops."""

import numpy as np
import tensorflow as tf

CHANNELS, EXPANDED, CLASSES, SIZE = 16, 96, 10, 14
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
ops = tf.raw_ops


def layer(seed, shape, depth):
    random = np.random.default_rng(seed)
    weights = random.normal(0, (2 / depth) ** 0.5, shape).astype(np.float32)
    return weights, random.normal(0, 0.3, shape[-1] if shape[-1] > 1 else shape[-2]).astype("f")


EXPAND = layer(1, (1, 1, CHANNELS, EXPANDED), CHANNELS)
DEPTHWISE = layer(2, (3, 3, EXPANDED, 1), 9)
PROJECT = layer(3, (1, 1, EXPANDED, CHANNELS), EXPANDED)
CLASSIFIER = layer(4, (CHANNELS, CLASSES), CHANNELS)


def in_float(image):
    x = tf.nn.relu6(tf.nn.conv2d(image, EXPAND[0], **WINDOW) + EXPAND[1])
    x = tf.nn.relu6(tf.nn.depthwise_conv2d(x, DEPTHWISE[0], **WINDOW) + DEPTHWISE[1])
    x = tf.nn.relu6(tf.nn.conv2d(x, PROJECT[0], **WINDOW) + PROJECT[1] + image)
    return tf.reduce_mean(x, (1, 2)) @ CLASSIFIER[0] + CLASSIFIER[1]


def quantized_filter(weights, bias):
    peaks = np.abs(weights).reshape(-1, bias.size).max(0)
    codes = np.rint(weights.reshape(-1, bias.size) * 127 / peaks).reshape(weights.shape)
    filter_ = tf.bitcast(codes.astype(np.int8), tf.qint8)
    return {"filter": filter_, "bias": bias, "min_filter": -peaks, "max_filter": peaks, **WINDOW}


def quantized(image):
    """`image` lies in 0 to 4."""
    codes, low, high = ops.QuantizeV2(
        input=image, min_range=0, max_range=4, T=tf.quint8, mode="SCALED"
    )
    sums, lows, highs = ops.QuantizedConv2DWithBias(
        input=codes, min_input=low, max_input=high, **quantized_filter(*EXPAND)
    )
    # ReLU6 on the sums, in each channel's own units.
    six = tf.bitcast(tf.cast(6 * 2.0**31 / highs, tf.int32), tf.qint32)
    sums = ops.UniformQuantizedClipByValue(
        operand=sums,
        min=tf.bitcast(tf.zeros(EXPANDED, tf.int32), tf.qint32),
        max=six,
        scales=highs / 2.0**31,
        zero_points=tf.zeros(EXPANDED, tf.int32),
        quantization_axis=3,
        quantization_min_val=-(2**31),
        quantization_max_val=2**31 - 1,
    )
    ranges = {"input": sums, "input_min": lows, "input_max": highs}
    low, high = ops.RequantizationRangePerChannel(**ranges, clip_value_max=6)
    x, low, high = ops.RequantizePerChannel(
        **ranges, requested_output_min=low, requested_output_max=high
    )
    x, low, high = ops.QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize(
        input=x,
        min_input=low,
        max_input=high,
        min_freezed_output=0,
        max_freezed_output=6,
        **quantized_filter(*DEPTHWISE),
    )
    x, low, high = ops.QuantizedConv2DWithBiasSumAndReluAndRequantize(
        input=x,
        min_input=low,
        max_input=high,
        min_freezed_output=0,
        max_freezed_output=8.5,
        summand=codes,
        min_summand=0,
        max_summand=4,
        **quantized_filter(*PROJECT),
    )
    x, low, high = ops.QuantizedReluX(features=x, max_value=6, min_features=low, max_features=high)
    x, low, high = ops.QuantizedAvgPool(
        input=x,
        min_input=low,
        max_input=high,
        ksize=[1, SIZE, SIZE, 1],
        strides=[1] * 4,
        padding="VALID",
    )
    weights, bias = CLASSIFIER
    peak = float(np.abs(weights).max())
    return ops.QuantizedMatMulWithBiasAndDequantize(
        a=tf.reshape(x, (-1, CHANNELS)),
        b=tf.bitcast(np.rint(weights * 127 / peak).astype(np.int8), tf.qint8),
        bias=bias,
        min_a=low,
        max_a=high,
        min_b=-peak,
        max_b=peak,
        min_freezed_output=0,
        max_freezed_output=0,
        Toutput=tf.float32,
        input_quant_mode="SCALED",
    )


def save(folder):
    """Needs no plug-in."""
    model = tf.Module()
    image = tf.TensorSpec((None, SIZE, SIZE, CHANNELS))
    model.classify = tf.function(quantized, input_signature=[image])
    tf.saved_model.save(model, folder)
