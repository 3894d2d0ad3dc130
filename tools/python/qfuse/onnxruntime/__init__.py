"""Runs the quantized nodes of ONNX models on qfuse, inside ONNX Runtime.

    options = onnxruntime.SessionOptions()
    qfuse.onnxruntime.enable(options)
    session = onnxruntime.InferenceSession("model.onnx", options)

`python -m qfuse.onnxruntime MODEL` tells whether that is worth it for a model.
"""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qfuse._errors import ArgumentTypeError, UnsupportedError

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["PROVIDER", "enable", "library_path"]

PROVIDER = "QfuseExecutionProvider"
_EXPECTED_THREADS = "qfuse.expected_threads"
_registration = threading.Lock()


def library_path() -> str:
    """The provider's file, for `RegisterExecutionProviderLibrary` in any language."""
    path = Path(__file__).parents[1] / "native/libqfuse_onnxruntime.so"
    if not path.exists():
        raise UnsupportedError(
            "this qfuse was built without ONNX Runtime's headers, so it has no provider. "
            "Build it with micromamba, mamba or conda on PATH, which fetches them."
        )
    return str(path)


def enable(options: onnxruntime.SessionOptions) -> None:
    """Has sessions with these options run on qfuse what it can, and the rest as before.

    It also turns `enable_mem_pattern` off. Leave out the session's `providers` argument, which
    would replace this.
    """
    import onnxruntime as ort

    if not isinstance(options, ort.SessionOptions):
        kind = type(options).__name__
        raise ArgumentTypeError(f"options is a {kind}, expected an onnxruntime.SessionOptions")
    with contextlib.suppress(RuntimeError):  # Raised for an entry that is not set.
        options.get_session_config_entry(_EXPECTED_THREADS)
        return
    options.add_provider_for_devices(_devices(), {})
    # ONNX Runtime warns of the nodes left to its own kernels, unless those were asked for.
    own = [device for device in ort.get_ep_devices() if device.ep_name == "CPUExecutionProvider"]
    options.add_provider_for_devices(own[:1], {})
    # It plans one block for a run's tensors, which then comes on top of what the first run took.
    options.enable_mem_pattern = False
    options.add_session_config_entry(_EXPECTED_THREADS, str(max(options.intra_op_num_threads, 0)))


def _devices() -> list[Any]:
    import onnxruntime as ort

    if tuple(int(part) for part in ort.__version__.split(".")[:2]) < (1, 24):
        raise UnsupportedError(f"onnxruntime is {ort.__version__}, expected 1.24 or later")
    with _registration:
        if all(device.ep_name != PROVIDER for device in ort.get_ep_devices()):
            ort.register_execution_provider_library("qfuse", library_path())
        return [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
