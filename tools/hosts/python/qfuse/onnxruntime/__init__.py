"""Runs the quantized nodes of ONNX models on qfuse, inside ONNX Runtime.

    options = onnxruntime.SessionOptions()
    qfuse.onnxruntime.enable(options)
    session = onnxruntime.InferenceSession("model.onnx", options)

Where a framework makes the session, call `register()` and give it the name `PROVIDER`.
`python -m qfuse.onnxruntime MODEL` tells whether that is worth it for a model.
"""

from __future__ import annotations

import contextlib
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qfuse._errors import ArgumentTypeError, UnsupportedError

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["PROVIDER", "enable", "library_path", "register"]

PROVIDER = "QfuseExecutionProvider"
_EXPECTED_THREADS = "qfuse.expected_threads"
_registration = threading.Lock()


def library_path() -> str:
    """The provider's file, for `RegisterExecutionProviderLibrary` in any language."""
    path = Path(__file__).parents[1] / "native/libqfuse_onnxruntime.so"
    if not path.exists():
        raise UnsupportedError(f"this qfuse was built without the provider: {path} is missing")
    return str(path)


def register() -> None:
    """Makes the provider available by name, as in `providers=["QfuseExecutionProvider"]`.

    It changes no session that does not name it, and a second call does nothing.
    """
    _require(
        "1.25.0",
        "to find a provider by its name. With 1.24.4, use qfuse.onnxruntime.enable(options)",
    )
    _devices()


def enable(options: onnxruntime.SessionOptions) -> None:
    """Has sessions with these options run on qfuse what it can, and the rest as before.

    It also turns `enable_mem_pattern` off. Leave out the session's `providers` argument, which
    would replace this.
    """
    import onnxruntime as ort

    _require("1.24.4", "for qfuse's provider")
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


def _require(least: str, purpose: str) -> None:
    import onnxruntime as ort

    def numbers(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)[:3]]

    if numbers(ort.__version__) < numbers(least):
        raise UnsupportedError(
            f"onnxruntime is {ort.__version__}, expected {least} or later {purpose}"
        )


def _devices() -> list[Any]:
    import onnxruntime as ort

    with _registration:
        if all(device.ep_name != PROVIDER for device in ort.get_ep_devices()):
            ort.register_execution_provider_library("qfuse", library_path())
        return [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
