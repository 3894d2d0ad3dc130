"""The documented examples give a published int8 model's embeddings, on qfuse."""

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"
# Six in each of its six layers have constant weights.
MATMULS = 36
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "Interest rates rose again in the spring, and fewer houses were sold than a year before.",
    "Hello.",
]


def tokens(kind):
    return AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors=kind)


def normalized(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pooled(states):
    return normalized((np.asarray(states) * tokens("np")["attention_mask"][..., None]).sum(axis=1))


def in_onnx_runtime_alone(file):
    """The published weights have 7 bits, so its sums are exact on every CPU."""
    session = ort.InferenceSession(
        hf_hub_download(MINILM, file), providers=["CPUExecutionProvider"]
    )
    return pooled(session.run(None, dict(tokens("np")))[0])


EMBED = {
    "sentence-transformers": lambda model: normalized(model.encode(SENTENCES)),
    "optimum": lambda model: pooled(model(**tokens("pt")).last_hidden_state),
    "fastembed": lambda model: np.array(list(model.embed(SENTENCES))),
}
NAME, OPTIONS = '"QfuseExecutionProvider"', '{"report_file": "report"}'
WITH_OPTIONS = {
    "sentence-transformers": f'{NAME}, "provider_options": {OPTIONS}',
    "optimum": f"{NAME}, provider_options={OPTIONS}",
    "fastembed": f"({NAME}, {OPTIONS})",
}


@pytest.mark.parametrize("framework", EMBED)
def test_embeddings(framework, documented_model, matmuls_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    actual = EMBED[framework](documented_model(framework, (NAME, WITH_OPTIONS[framework])))
    assert '"taken":true' in (tmp_path / "report").read_text()
    assert matmuls_run() == MATMULS

    reals, codes = (in_onnx_runtime_alone(f"onnx/model{end}.onnx") for end in ("", "_quantized"))
    own_error = np.linalg.norm(codes - reals, axis=1)
    assert own_error.max() < 0.2
    # A code that is rounded the other way changes each later layer, so the two are never equal.
    assert np.all(np.linalg.norm(actual - codes, axis=1) < own_error)
    assert np.all(np.linalg.norm(actual - reals, axis=1) < 1.25 * own_error)
