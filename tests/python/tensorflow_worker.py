"""Runs seeded calls in TensorFlow: `tensorflow_worker.py alone|plugin FIRST COUNT FILE`.

FILE gets one pickle for each call: its outputs, or the text of its refusal, or None for a crash.
"""

import os
import pickle
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_calls import Call

# Optimizing so small a graph takes most of the time, and would fold the op into a constant.
UNOPTIMIZED = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1)
UNOPTIMIZED.graph_options.rewrite_options.disable_meta_optimizer = True
UNOPTIMIZED.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


def apply(call, tensors):
    inputs = {}
    for name, tensor in tensors.items():
        if ":" in name:
            inputs.setdefault(name.split(":")[0], []).append(tensor)
        else:
            inputs[name] = tensor
    attributes = {
        name: tf.as_dtype(value) if name[0] == "T" or name.endswith("type") else value
        for name, value in call.attributes.items()
    }
    return tf.nest.flatten(getattr(tf.raw_ops, call.op)(**inputs, **attributes))


def run(call):
    arrays = {
        name: tensor.array.view(tf.as_dtype(tensor.dtype).as_numpy_dtype)
        for name, tensor in call.inputs.items()
    }
    types = {name: tf.as_dtype(tensor.dtype) for name, tensor in call.inputs.items()}
    if call.mode == "eager":
        tensors = {name: tf.constant(array, types[name]) for name, array in arrays.items()}
        return [output.numpy() for output in apply(call, tensors)]
    with tf.Graph().as_default(), tf.compat.v1.Session(config=UNOPTIMIZED) as session:
        tensors, feeds = {}, {}
        for name, array in arrays.items():
            if call.mode == "constant" or name == "filter":
                tensors[name] = tf.constant(array, types[name])
                continue
            # Only the kernel can refuse an open shape. An axis needs a known rank.
            shape = [None] * array.ndim if name == "input" and "axis" in call.attributes else None
            tensors[name] = tf.compat.v1.placeholder(types[name], shape)
            feeds[tensors[name]] = array
        if "summand" in tensors:
            # TensorFlow writes over it, and crashes unless another op has just made it.
            codes = tf.bitcast(tensors["summand"], tf.uint8)
            tensors["summand"] = tf.bitcast(tf.bitwise.invert(codes), types["summand"])
        return session.run(apply(call, tensors), feeds)


def outcome_of(call):
    try:
        outputs = map(np.asarray, run(call))
    except (tf.errors.OpError, ValueError, TypeError) as error:
        return getattr(error, "message", str(error))
    return [output.view(output.dtype[0]) if output.dtype.names else output for output in outputs]


def run_in_a_child(seeds, file):
    """Returns how many calls the child finished."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for seed in seeds:
            signal.alarm(60)
            file.write(pickle.dumps(outcome_of(Call(seed))))
            os.write(writer, b".")
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as progress:
        finished = len(progress.read())
    os.waitpid(child, 0)
    return finished


def main(who, first, count, path):
    if who == "plugin":
        import qfuse.tensorflow

        qfuse.tensorflow.enable()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    seeds = range(int(first), int(first) + int(count))
    with Path(path).open("wb", buffering=0) as file:
        # Nothing has run yet, so TensorFlow has no threads that a fork would lose.
        while seeds := seeds[run_in_a_child(seeds, file) :]:
            file.write(pickle.dumps(None))
            seeds = seeds[1:]


if __name__ == "__main__":
    main(*sys.argv[1:])
