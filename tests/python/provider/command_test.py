"""`python -m qfuse.onnxruntime`, in processes of its own."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from graphs import Builder
from qfuse.onnxruntime._findings import Agreement, Assessment, Measurement, Saturation
from qfuse.onnxruntime._summary import as_json, summary


def command(*arguments):
    line = [sys.executable, "-m", "qfuse.onnxruntime", "--seconds", "0", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300)


def findings(builder, output, folder, *arguments):
    onnx.save(builder.model(output), folder / "model.onnx")
    done = command(folder / "model.onnx", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def model(tmp_path):
    b = Builder()
    x = b.input(b.codes(np.uint8, 1, 16, 8, 8), ["batch", 16, "height", "width"])
    x = b.Conv(b.DequantizeLinear(x, 0.01, np.uint8(9)), b.real_weights(np.int8, 16, 16, 3, 3))
    output = b.Conv(b.Sin(x), b.normal(4, 16, 1, 1))
    b.nodes[-1].output[0] = output = "last\x1b[2J"
    onnx.save(b.model(output), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("page", ["README.md", "docs/guide/onnxruntime.md"])
def test_the_documented_example_opens_a_session(model, page):
    text = (Path(__file__).parents[3] / page).read_text()
    (example,) = (b for b in re.findall(r"```python\n(.*?)```", text, re.S) if "model.onnx" in b)
    script = example + "assert session.get_providers()[0] == qfuse.onnxruntime.PROVIDER"
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, cwd=model.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "not assigned" not in done.stderr


def test_the_summary_has_the_inputs_and_the_op_types_left(model):
    done = command(model, "--size", "height=12")
    assert done.returncode == 0, done.stderr
    assert "input0: uint8 [1, 16, 12, 224], made up" in done.stdout
    assert "input0: uint8 [1, 16, 12, 448], made up" in done.stdout
    assert "takes 3 of 5 nodes" in done.stdout
    assert "Sin: qfuse has no Sin" in done.stdout
    assert "last\\x1b[2J: 0.0" in done.stdout
    assert "Warning" not in done.stdout
    assert "its input is not quantized" in done.stdout


def test_json_with_inputs_from_a_file(model, tmp_path):
    np.savez(tmp_path / "inputs.npz", input0=Builder().codes(np.uint8, 2, 16, 30, 30))
    done = command(model, "--inputs", tmp_path / "inputs.npz", "--json", "--threads", 2)
    result = json.loads(done.stdout)
    assert (result["version"], result["nodes_taken"], result["is_random"]) == (1, 3, False)
    assert set(result["milliseconds"]) == {"default", "exact", "qfuse"}
    assert 0 <= result["share_taken"] < 1
    assert result["agreement"][0]["error"] < 1e-4
    assert (result["inputs"]["input0"]["shape"], result["long"]) == ([2, 16, 30, 30], None)
    assert ("Sin3", "Sin") in {(node["name"], node["op"]) for node in result["left"]}


def test_the_gain_of_a_range_for_each_token_is_reported(tmp_path):
    b, original = Builder(), Builder()
    x = b.normal(1, 6, 64) * np.array([30, 1, 1, 1, 1, 1], np.float32)[:, None]
    weights, open_shape = b.codes(np.int8, 64, 64) // 2, ["batch", 6, 64]
    output = b.DynamicQuantizeMatMul(b.input(x, open_shape), weights, 0.01, domain="com.microsoft")
    real = original.MatMul(original.input(x, open_shape), weights * np.float32(0.01))
    onnx.save(original.model(real), tmp_path / "float.onnx")
    np.save(tmp_path / "x.npy", x)
    flags = "--inputs", tmp_path / "x.npy", "--float", tmp_path / "float.onnx"
    found = findings(b, output, tmp_path, *flags)["per_token"]
    assert found["batch_effect"] < 1e-6 < 0.01 < found["usual_batch_effect"]
    assert found["error"] < found["usual_error"] / 2
    assert "The error against the float model is" in command(tmp_path / "model.onnx", *flags).stdout
    refused = command(tmp_path / "model.onnx", "--float", tmp_path / "x.npy")
    assert (refused.returncode, "cannot run --float" in refused.stderr) == (2, True)


def test_the_nodes_of_one_op_type_are_added_up(tmp_path):
    b = Builder()
    x = b.DynamicQuantizeMatMul(
        b.input(b.normal(64, 64)), b.codes(np.int8, 64, 64), 0.01, domain="com.microsoft"
    )
    result = findings(b, b.Sin(b.Sin(b.Sin(x))), tmp_path)
    ops = {each["op"]: each for each in result["ops"]}
    assert set(ops) == {"qfuse", "Sin", "DynamicQuantizeMatMul"}
    assert ops["qfuse"]["default_milliseconds"] == 0
    assert ops["DynamicQuantizeMatMul"]["qfuse_milliseconds"] == 0
    assert len(result["left"]) == 3
    sines = sum(node["share"] for node in result["left"]) * result["milliseconds"]["qfuse"]
    assert ops["Sin"]["qfuse_milliseconds"] == pytest.approx(sines)


@pytest.mark.parametrize(
    ("declared", "positions", "expected"),
    [
        (["batch", "tokens", 8], 512, [1, 256, 8]),
        ([None, None, 8], 77, [1, 64, 8]),
        (["batch", 20, 8], 512, [8, 20, 8]),
        ([1, "tokens", 8], 40, None),
        ([1, 20, 8], 512, None),
    ],
)
def test_the_long_input_is_one_that_the_model_runs(declared, positions, expected, tmp_path):
    b = Builder()
    x = b.input(b.normal(1, 20, 8), declared)
    steps = b.Range(np.int64(0), b.Gather(b.Shape(x), np.int64(1)), np.int64(1))
    result = findings(b, b.Add(x, b.Gather(b.normal(positions, 8), steps)), tmp_path)
    assert (result["long"] and result["long"]["inputs"]["input0"]["shape"]) == expected
    assert "qfuse takes no node" in result["verdict"]


FAILING_EXACT = """
import sys, onnxruntime as ort
from qfuse.onnxruntime.__main__ import main

class Session(ort.InferenceSession):
    def {method}(self, *arguments, **named):
        result = super().{method}(*arguments, **named)
        try:
            self.get_session_options().get_session_config_entry("session.x64quantprecision")
        except RuntimeError:
            return result
        raise RuntimeError("no exact kernels")

ort.InferenceSession = Session
sys.exit(main())
"""


@pytest.mark.parametrize("method", ["__init__", "run"])
def test_a_failing_exact_configuration_leaves_the_comparison_with_the_default(model, method):
    script = FAILING_EXACT.format(method=method)
    line = [sys.executable, "-c", script, model, "--seconds", "0", "--size", "height=12", "--json"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["exact_failure"] == "no exact kernels"
    assert set(result["milliseconds"]) == {"default", "qfuse"}
    assert result["agreement"][0]["error"] is None
    assert result["agreement"][0]["difference"] < 1e-4


def test_weights_that_share_a_zero_point(tmp_path):
    """ONNX Runtime 1.32 cannot open this model in its exact configuration."""
    b = Builder()
    x, point = b.input(b.normal(1, 8)), b.name_of(np.int8(0))
    for layer in range(3):
        x = b.DequantizeLinear(b.QuantizeLinear(x, 0.05, np.uint8(128)), 0.05, np.uint8(128))
        if layer < 2:
            x = b.MatMul(x, b.DequantizeLinear(b.codes(np.int8, 8, 8), 0.004, point))
    result = findings(b, x, tmp_path)
    assert result["nodes_taken"] > 0
    assert (result["exact_failure"] is None) == ("exact" in result["milliseconds"])


@pytest.mark.parametrize("weight", [np.int8(127), np.int8(63), np.uint8(127)], ids=repr)
def test_saturating_nodes_that_are_left_are_found(weight, tmp_path):
    def attention(weight):
        b = Builder()
        x, bias = b.input(np.full((1, 4, 64), 255, np.uint8)), np.zeros(192, np.float32)
        weights = b.input(np.full((64, 192), weight))  # The provider takes only constants.
        operands = x, weights, bias, 1e-3, 1e-3, "", np.uint8(0)
        return b, b.QAttention(
            *operands, np.zeros_like(weight), domain="com.microsoft", num_heads=2
        )

    def is_wrong(weight):
        b, output = attention(weight)
        (values,) = ort.InferenceSession(b.model(output).SerializeToString()).run(None, b.feed)
        return not np.allclose(values, 64 * 255 * int(weight) * 1e-6, rtol=1e-3)

    b, output = attention(weight)
    np.savez(tmp_path / "inputs.npz", **b.feed)
    found = findings(b, output, tmp_path, "--inputs", tmp_path / "inputs.npz")["saturation"]
    assert found["on_this_cpu"] == is_wrong(np.int8(127))
    assert found["nodes_left"] == ({"QAttention": 1} if weight.dtype == np.int8 else {})
    assert bool(found["error"]) == is_wrong(weight)


def measured(default, exact=1.0, spread=0.01):
    """qfuse takes 1 ms, and the default's outputs are off."""
    times = {"default": default, "exact": exact, "qfuse": 1.0}
    agreement = [Agreement("y", 0.1, 0.0, 0.1)]
    return Measurement({}, times, (default - spread, default + spread), 0.5, [], [], agreement)


LEFT = {"QAttention": 12}
OTHER_SHAPE = dataclasses.replace(measured(1.2), agreement=[Agreement("y", None, None, 0.0)])
SLOW_EXACT = {"short": measured(1, exact=2), "long": measured(0.9, exact=2)}


@pytest.mark.parametrize(
    ("changes", "verdict", "warning"),
    [
        ({}, "Worth it.", None),
        ({"nodes_taken": 0}, "Not worth it: qfuse takes no node", None),
        ({"long": OTHER_SHAPE}, "Faster, but an output could not be compared", None),
        ({"long": measured(0.8)}, "It depends on the input", None),
        ({"short": measured(1.02)}, "It depends on the input", None),
        ({"short": measured(1.02), "long": None}, "Not worth it: there is no clear gain", None),
        ({"long": measured(1.2, spread=0.3)}, "Unclear", None),
        ({"saturation": Saturation(False, LEFT, None)}, "Worth it.", "do not saturate on this CPU"),
        ({"saturation": Saturation(True, LEFT, 0.0)}, "Worth it.", "did not show"),
        ({"saturation": Saturation(True, LEFT, 0.3)}, "Faster, but not exact", "by 30.000%"),
        ({"saturation": Saturation(True, LEFT, None)}, "Faster, but not exact", "not be measured"),
        (SLOW_EXACT, "Worth it if you want exact sums", None),
        (SLOW_EXACT | {"saturation": Saturation(False, {}, None)}, "Not worth it", None),
        (SLOW_EXACT | {"saturation": Saturation(True, LEFT, 0.3)}, "Not worth it", "12 QAttention"),
        (SLOW_EXACT | {"exact_failure": "no kernels"}, "Not worth it", None),
    ],
)
def test_the_verdict_follows_from_the_findings(changes, verdict, warning):
    gaining = Assessment(
        measured(1.3), measured(1.2), 5, 9, False, Saturation(True, {}, None), None
    )
    result = dataclasses.replace(gaining, **changes)
    text = summary(result, given=())
    assert text.startswith(verdict)
    assert json.loads(as_json(result))["verdict"] == text.splitlines()[0]
    assert warning in " ".join(text.split()) if warning else "Warning" not in text


def test_bad_files_and_flags_are_named(model, tmp_path):
    text = tmp_path / "text"
    text.write_text("no model")
    np.savez(tmp_path / "named.npz", image=np.zeros(3))
    np.save(tmp_path / "small.npy", np.zeros((1, 16, 2, 2), np.uint8))
    for arguments, message in (
        ([tmp_path / "absent.onnx"], "cannot open"),
        ([text], "cannot open"),
        ([model, "--inputs", text], "not an .npz or .npy file"),
        ([model, "--inputs", tmp_path / "named.npz"], "'image', expected some of ['input0']"),
        ([model, "--inputs", tmp_path / "small.npy"], "even without qfuse"),
        ([model, "--size", "height=2"], "the axes ['batch', 'height', 'width']"),
        ([model, "--size", "depth=3"], "--size names 'depth'"),
        ([model, "--threads", -1], "--threads is -1"),
    ):
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        assert message in done.stderr
