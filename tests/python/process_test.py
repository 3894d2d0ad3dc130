"""The installed package, in processes of its own."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import qfuse

HERE = Path(__file__).parent
PACKAGE = Path(qfuse.__file__).parent
COMMAND = Path(sys.executable).with_name("qfuse")

OURS = """
import numpy as np, qfuse
layer = qfuse.MatMul(np.full((64, 64), 127, np.int8), context=qfuse.Context(2, route="onednn"))
def ours():
    assert (layer(np.full((4096, 64), 255, np.uint8)) == 255 * 127 * 64).all()
ours()
"""
# Each uses its own oneDNN or TBB, if it has one.
HOSTS = {
    "numpy": "import numpy as np; assert (np.ones((99, 99)) @ np.ones((99, 99)) == 99).all()",
    "tensorflow": """
import tensorflow as tf
assert tf.reduce_max(tf.nn.conv2d(tf.ones((1, 32, 32, 8)), tf.ones((3, 3, 8, 8)), 1, "VALID")) == 72
""",
    "torch": """
import torch
assert torch.nn.functional.conv2d(torch.ones(2, 8, 64, 64), torch.ones(8, 8, 3, 3)).max() == 72
""",
    "onnxruntime": """
import numpy as np, onnxruntime, onnxruntime.datasets
session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("mul_1.onnx"))
assert session.run(None, {"X": np.ones((3, 2), np.float32)})[0].sum() == 21
""",
    "openvino": """
import sys
sys.modules["openvino_telemetry"] = None  # A test must not report its use of OpenVINO.
import numpy as np, openvino, openvino.opset13 as ops
x = ops.parameter([99, 99], np.float32)
model = openvino.compile_model(openvino.Model([ops.matmul(x, x, False, False)], [x]), "CPU")
assert (model(np.ones((99, 99), np.float32))[0] == 99).all()
""",
}


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    assert done.returncode == 0, (done.stdout[-6000:], done.stderr[-3000:])
    return done.stdout


@pytest.mark.parametrize("host_first", [True, False])
@pytest.mark.parametrize("host", HOSTS)
def test_beside_other_libraries(host, host_first):
    steps = [HOSTS[host]] * host_first + [OURS, HOSTS[host], "ours()"]
    run(
        sys.executable, "-c", "\n".join(steps), TF_ENABLE_ONEDNN_OPTS="1", ORT_DISABLE_TELEMETRY="1"
    )


def test_a_child_that_is_forked_beside_busy_threads_runs_any_op_and_ends():
    script = """
import os, signal, sys, threading, numpy as np, qfuse
w, x = np.full((256, 256), 3, np.int8), np.full((128, 256), 9, np.uint8)
layer = qfuse.MatMul(w)
def serve():
    while True:
        layer(x)
layer(x)
threading.Thread(target=serve, daemon=True).start()
for _ in range(5):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        ops = [layer, qfuse.MatMul(w), qfuse.MatMul(w, context=qfuse.Context(2))]
        sys.exit(5 * all((op(x) == 3 * 9 * 256).all() for op in ops))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
"""
    run(sys.executable, "-c", script)


def test_the_command_profiles_a_python_program(tmp_path):
    assert qfuse.__version__ in run(COMMAND, "--version")
    run(sys.executable, "-c", OURS + "ours()", QFUSE_TRACE=str(tmp_path / "trace"))
    report = json.loads(run(COMMAND, "profile", "--json", tmp_path / "trace"))
    assert report["hits"] >= report["misses"] >= 1


def test_everything_public_is_documented_and_typed():
    assert (PACKAGE / "py.typed").exists()
    public = [getattr(qfuse, name) for name in qfuse.__all__]
    public += [x for x in vars(qfuse.tf).values() if getattr(x, "__module__", "") == "qfuse.tf"]
    for item in public:
        assert item.__doc__, item
        if inspect.isfunction(item):
            assert set(item.__annotations__) == {*inspect.signature(item).parameters, "return"}


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide/python.md",
        "docs/guide/tensorflow-plugin.md",
        "docs/guide/warm-start.md",
    ],
)
def test_the_documented_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / page).read_text(), re.DOTALL)
    blocks = [block for block in blocks if "model.onnx" not in block]  # See provider/.
    stated = re.findall(r"^print\(.*  # (.*)", "".join(blocks), re.MULTILINE)
    assert stated
    assert run(sys.executable, "-c", "".join(blocks)).splitlines() == stated


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_tensorflow_plugin(onednn):
    """TensorFlow reads this setting once."""
    pytest_run = (sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    run(*pytest_run, HERE / "plugin_checks.py", TF_ENABLE_ONEDNN_OPTS=onednn)
