"""Opens ONNX Runtime sessions and saves the graphs that it optimizes."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]

PROVIDERS = ["CPUExecutionProvider"]
ERRORS_ONLY = 3


def optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph that ONNX Runtime would run: quantized ops are fused, and images are NHWC."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level = ERRORS_ONLY
        # Otherwise, on x86, an int8 activation with two readers leaves both of them in float.
        options.add_session_config_entry("session.qdqisint8allowed", "1")
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        ort.InferenceSession(model.SerializeToString(), options, PROVIDERS)
        return onnx.load(options.optimized_model_filepath)


def session_options(threads: int, library: Path | None = None) -> ort.SessionOptions:
    """Options for a session on `threads` threads, with qfuse's operators from `library`."""
    options = ort.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    options.intra_op_num_threads = threads
    # A pool that kept spinning after its run would take a core from the next session's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if library is not None:
        options.add_session_config_entry("qfuse.threads", str(threads))
        options.register_custom_ops_library(str(library))
    return options


def open_session(model: onnx.ModelProto, options: ort.SessionOptions) -> ort.InferenceSession:
    return ort.InferenceSession(model.SerializeToString(), options, PROVIDERS)
