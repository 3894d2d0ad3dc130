"""`python -m qfuse.onnxruntime`, in processes of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import Builder


def command(*arguments):
    line = [sys.executable, "-m", "qfuse.onnxruntime", "--seconds", "0", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300)


@pytest.fixture
def model(tmp_path):
    b = Builder()
    x = b.input(b.codes(np.uint8, 1, 16, 8, 8), ["batch", 16, "height", "width"])
    x = b.Conv(b.DequantizeLinear(x, 0.01, np.uint8(9)), b.real_weights(np.int8, 16, 16, 3, 3))
    output = b.Conv(b.Sin(x), b.normal(4, 16, 1, 1))
    b.nodes[-2].name = "sine\x1b[2J"
    onnx.save(b.model(output), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("page", ["README.md", "docs/onnxruntime.md"])
def test_the_documented_example_opens_a_session(model, page):
    text = (Path(__file__).parents[3] / page).read_text()
    (example,) = (b for b in re.findall(r"```python\n(.*?)```", text, re.S) if "model.onnx" in b)
    script = example + "assert session.get_providers()[0] == qfuse.onnxruntime.PROVIDER"
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, cwd=model.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "not assigned" not in done.stderr


def test_the_summary_has_the_inputs_and_the_nodes_left(model):
    done = command(model, "--size", "height=12")
    assert done.returncode == 0, done.stderr
    assert "input0: uint8 [1, 16, 12, 224], made up" in done.stdout
    assert "in 3 of 5 nodes" in done.stdout
    assert "Sin sine\\x1b[2J: qfuse has no Sin" in done.stdout
    assert "its input is not quantized" in done.stdout


def test_json_with_inputs_from_a_file(model, tmp_path):
    np.savez(tmp_path / "inputs.npz", input0=Builder().codes(np.uint8, 2, 16, 30, 30))
    done = command(model, "--inputs", tmp_path / "inputs.npz", "--json", "--threads", 2)
    result = json.loads(done.stdout)
    assert (result["version"], result["nodes_taken"], result["is_random"]) == (1, 3, False)
    assert set(result["milliseconds"]) == {"default", "exact", "qfuse"}
    assert 0 <= result["share_taken"] < 1
    assert result["agreement"][0]["error"] < 1e-4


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
        ([model, "--size", "depth=3"], "--size names 'depth'"),
        ([model, "--threads", -1], "--threads is -1"),
    ):
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        assert message in done.stderr
