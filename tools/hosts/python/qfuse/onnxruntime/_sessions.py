"""Opens a model in each of the configurations that the command compares."""

from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from qfuse.onnxruntime import enable

DEFAULT, EXACT, QFUSE, QFUSE_AND_EXACT = "default", "exact", "qfuse", "qfuse and exact"
PER_TOKEN = "qfuse per token"
FATAL_ONLY = 4


@dataclass(frozen=True)
class Opener:
    model: Path | bytes
    threads: int

    def open(self, kind: str, options: ort.SessionOptions | None = None) -> ort.InferenceSession:
        options = options or ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = self.threads
        # A pool that kept spinning after its run would take a core from the next session's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if kind in (EXACT, QFUSE_AND_EXACT):
            options.add_session_config_entry("session.x64quantprecision", "1")
        if kind in (DEFAULT, EXACT):
            own = ["CPUExecutionProvider"]
            return ort.InferenceSession(self.model, options, own, enable_fallback=False)
        if kind == PER_TOKEN:
            options.add_session_config_entry("qfuse.per_token", "1")
        enable(options)
        return ort.InferenceSession(self.model, options, enable_fallback=False)
