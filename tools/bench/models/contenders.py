"""Opens a model, as it is, on ONNX Runtime's own kernels or on the provider."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

Feed = dict[str, NDArray[Any]]

DEFAULT, EXACT, QFUSE = "default", "exact", "qfuse"
CONTENDERS = (DEFAULT, EXACT, QFUSE)
ERRORS_ONLY = 3


def session_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    options.intra_op_num_threads = threads
    # qfuse.onnxruntime.enable() turns it off, and what that saves is no merit of qfuse's.
    options.enable_mem_pattern = False
    # A pool that kept spinning after its run would take a core from the next session's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def load_provider(library: Path) -> list[ort.OrtEpDevice]:
    def offered() -> list[ort.OrtEpDevice]:
        return [device for device in ort.get_ep_devices() if device.ep_vendor == "qfuse"]

    if not offered():
        ort.register_execution_provider_library("qfuse", str(library))
    return offered()


def open_contender(
    model: Path, contender: str, options: ort.SessionOptions, library: Path
) -> ort.InferenceSession:
    if contender == QFUSE:
        options.add_session_config_entry("qfuse.threads", str(options.intra_op_num_threads))
        options.add_provider_for_devices(load_provider(library), {})
        return ort.InferenceSession(model, options, enable_fallback=False)
    options.add_session_config_entry("session.x64quantprecision", str(int(contender == EXACT)))
    try:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Fail:
        if contender != EXACT:
            raise
    # With that entry, release 1.32 cannot open some QDQ models. Unfused, they run exactly in float.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def bound(session: ort.InferenceSession, feed: Feed) -> Callable[[], NDArray[Any]]:
    """A run that gives the first output. A cache grows in place where onnxruntime-genai's would."""
    if session.get_modelmeta().producer_name != "onnxruntime-genai":
        return lambda: session.run(None, feed)[0]
    binding = session.io_binding()
    binding.bind_output(session.get_outputs()[0].name)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        if name.startswith("past_key_values"):
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def run(_alive: object = values) -> NDArray[Any]:
        session.run_with_iobinding(binding)
        logits: NDArray[Any] = binding.get_outputs()[0].numpy()
        return logits

    return run
