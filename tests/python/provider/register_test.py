"""The provider by its name, and the releases of ONNX Runtime that each way in needs."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import qfuse.onnxruntime
from graphs import Builder

BY_NAME = """
import numpy as np, onnxruntime as ort, qfuse.onnxruntime
name = "QfuseExecutionProvider"
before = ort.get_available_providers()
qfuse.onnxruntime.register()
qfuse.onnxruntime.register()
qfuse.onnxruntime.enable(ort.SessionOptions())
assert ort.get_available_providers() == [*before, name]
assert name not in ort.InferenceSession("model.onnx").get_providers()
providers = [(name, {"report_file": "report"})]
session = ort.InferenceSession("model.onnx", providers=providers, enable_fallback=False)
print(session.run(None, {"input0": np.full((1, 64), 255, np.uint8)})[0].item())
"""


@pytest.fixture
def model(tmp_path):
    b = Builder()
    sums = b.MatMulInteger(b.input(b.codes(np.uint8, 1, 64)), np.full((64, 1), 127, np.int8))
    onnx.save(b.model(sums), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_register_adds_the_name_once_and_changes_no_other_session(model):
    line = [sys.executable, "-W", "error::UserWarning", "-c", BY_NAME]
    done = subprocess.run(line, cwd=model.parent, capture_output=True, text=True, timeout=300)
    assert done.stdout == f"{64 * 255 * 127}\n", done.stderr
    assert '"taken":true' in (model.parent / "report").read_text()


def test_a_list_of_providers_replaces_enable_with_a_warning(model):
    options = ort.SessionOptions()
    qfuse.onnxruntime.enable(options)
    with pytest.warns(UserWarning, match="will only use the providers passed"):
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("version", ["1.9.0", "1.23.2", "1.24.3", "1.24.4", "1.24.10.dev3"])
def test_register_refuses_releases_that_know_no_provider_by_name(version, monkeypatch):
    monkeypatch.setattr(ort, "__version__", version)
    with pytest.raises(qfuse.UnsupportedError, match=f"is {version}, expected 1.25.0 or later"):
        qfuse.onnxruntime.register()


def test_enable_needs_1_24_4(monkeypatch):
    options = ort.SessionOptions()
    monkeypatch.setattr(ort, "__version__", "1.24.3")
    with pytest.raises(qfuse.UnsupportedError, match=r"is 1\.24\.3, expected 1\.24\.4 or later"):
        qfuse.onnxruntime.enable(options)
    assert not options.has_providers()
    monkeypatch.setattr(ort, "__version__", "1.24.4")
    qfuse.onnxruntime.enable(options)
    assert options.has_providers()
