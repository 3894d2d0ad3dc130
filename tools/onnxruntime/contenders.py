"""Opens a model, as it is, on ONNX Runtime's own kernels or on the provider."""

from pathlib import Path

import onnxruntime as ort

DEFAULT, EXACT, QFUSE = "default", "exact", "qfuse"
CONTENDERS = (DEFAULT, EXACT, QFUSE)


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
        options.enable_mem_pattern = False  # As qfuse.onnxruntime.enable() does.
        options.add_provider_for_devices(load_provider(library), {})
        return ort.InferenceSession(model, options, enable_fallback=False)
    options.add_session_config_entry("session.x64quantprecision", str(int(contender == EXACT)))
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
