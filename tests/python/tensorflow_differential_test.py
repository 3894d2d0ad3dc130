"""The plug-in against TensorFlow alone, on seeded odd calls.

QFUSE_TENSORFLOW_CALLS=FIRST:COUNT chooses other seeds, for a long run or to repeat one call.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorflow_calls import OPS, Call

FIRST, COUNT = map(int, os.environ.get("QFUSE_TENSORFLOW_CALLS", f"0:{len(OPS) * 12}").split(":"))


def read_outcomes(path):
    with path.open("rb") as file:
        return [pickle.load(file) for _ in range(COUNT)]


def outcomes_of(who, onednn, folder):
    command = [sys.executable, "-B", Path(__file__).with_name("tensorflow_worker.py")]
    settings = {"TF_ENABLE_ONEDNN_OPTS": onednn, "TF_CPP_MIN_LOG_LEVEL": "3"}
    path = folder / who
    subprocess.run(
        [*command, who, str(FIRST), str(COUNT), path], env=os.environ | settings, check=True
    )
    return read_outcomes(path)


def is_product(call):
    return "Conv2D" in call.op or "MatMul" in call.op


def is_refused_on_purpose(call, alone, refusal):
    """The calls that docs/guide/tensorflow-plugin.md lists."""
    if "Pool" in call.op:
        is_invalid = min(call.attributes["ksize"]) < 1 or "elements, expected 1" in refusal
        return alone[0].size == 0 and is_invalid
    size = {name: tensor.array.size for name, tensor in call.inputs.items()}
    value = {name: tensor.array.ravel() for name, tensor in call.inputs.items()}
    if call.attributes.get("transpose_a") or call.attributes.get("transpose_b"):
        return "b has shape" in refusal or "bias has shape" in refusal
    if "padding_list" in call.oddities and "padding_list " in refusal:
        paddings = call.attributes["padding_list"]
        return len(paddings) != 8 or min(paddings) < 0 or any(paddings[:2] + paddings[6:])
    if "summand has" in refusal:
        return bool(call.oddities)
    if "min_filter has" in refusal or ("input_min has" in refusal and "PerChannel" in call.op):
        shape = call.inputs["filter" if is_product(call) else "input"].array.shape
        channels = shape[3] * (shape[2] if "Depthwise" in call.op else 1)
        return size["min_filter" if is_product(call) else "input_min"] < channels
    if "max_freezed_output ends" in refusal:
        return "Depthwise" in call.op and not value["max_freezed_output"].any()
    if "fits in the padded input" in refusal:
        return "Depthwise" in call.op and "Requantize" in call.op
    if "max_a is" in refusal:
        return "Dequantize" in call.op and value["min_a"] == value["max_a"] != 0
    return call.op == "UniformQuantize" and (value["scales"] < 0).any()


def has_right_shapes(call, onednn, outputs, ours):
    """Whether TensorFlow's do, by the differences in docs/reference/tensorflow.md."""
    if "Conv2D" in call.op and ours[0].size == 0:
        return outputs[0].shape != call.inputs["input"].array.shape
    if is_product(call):
        is_transposed = call.attributes.get("transpose_a") or call.attributes.get("transpose_b")
        # The Sum ops return the summand's buffer, in whatever shape it has.
        is_reshaped = "summand" in call.inputs and "summand" in " ".join(call.oddities)
        return not is_transposed and not is_reshaped and outputs[0].size > 0
    if "Pool" in call.op and onednn == "1":
        return outputs[0].size > 0 and call.inputs["input"].array.size > 0
    return not (call.op == "QuantizeV2" and call.attributes["axis"] >= 0 and outputs[1].size == 1)


def has_right_values(call, onednn):
    oddities = " ".join(call.oddities)
    if "Pool" in call.op:
        return True
    if any(kind in oddities for kind in ("not finite", "huge", "tiny", "_val")):
        return False
    if call.op == "QuantizeV2":
        is_scalar = call.inputs["input"].array.ndim == 0
        if onednn == "1" and call.mode != "constant" and (is_scalar or "round_mode" in oddities):
            return False
        return (
            np.isfinite(call.attributes.get("ensure_minimum_range", 0)) and "zero" not in oddities
        )
    if is_product(call):
        has_odd_range = any(kind in oddities for kind in ("zero", "point", "reversed", "one-sided"))
        return not has_odd_range and "Signed" not in call.op and "deep" not in oddities
    if call.op == "RequantizationRange":
        return "reversed" not in oddities
    if call.op == "UniformQuantize":
        return "zero" not in oddities
    return "empty values" not in oddities


def difference(call, onednn, alone, ours):
    if ours is None:
        return alone is not None and "the plug-in crashes"
    # With oneDNN off, TensorFlow's convolutions and matmuls compute nothing.
    if not isinstance(alone, list) or (is_product(call) and onednn == "0"):
        return None
    if isinstance(ours, str):
        return (
            not is_refused_on_purpose(call, alone, ours) and f"the plug-in refuses: {ours[-300:]}"
        )
    if not has_right_shapes(call, onednn, alone, ours):
        return None
    for index, (expected, actual) in enumerate(zip(alone, ours, strict=True)):
        if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
            return f"output {index} is {actual.dtype}{actual.shape}, not {expected.shape}"
        # TensorFlow passes codes through float32, and rounds ties in its own way.
        reach = np.abs(np.nan_to_num(expected.astype(float))).max(initial=0)
        slack = 1e-5 * reach + (1e-6 if expected.dtype == np.float32 else 1)
        is_close = np.allclose(actual.astype(float), expected.astype(float), 0, slack, True)
        if not is_close and has_right_values(call, onednn):
            return f"output {index} is {actual.ravel()[:8]}, not {expected.ravel()[:8]}"
    return None


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_plugin_finishes_what_tensorflow_does(onednn, tmp_path):
    alone, ours = (outcomes_of(who, onednn, tmp_path) for who in ("alone", "plugin"))
    calls = map(Call, range(FIRST, FIRST + COUNT))
    faults = [
        f"{fault}\n  in {call}"
        for call, *outcomes in zip(calls, alone, ours, strict=True)
        if (fault := difference(call, onednn, *outcomes))
    ]
    assert not faults, "\n".join(faults)
    assert sum(isinstance(outcome, list) for outcome in alone) >= COUNT // 3
