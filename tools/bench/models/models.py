"""The models of the comparison: fetched by name, quantized, and given real inputs."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import samples
import vision_graphs
from huggingface_hub import hf_hub_download
from model import Model, kept
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from quantization import quantize_static
from safetensors.numpy import load_file
from transformer_models import TRANSFORMERS

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SPECTRUM_WINDOW = 512


def _classifier(name: str, build: Callable[[], onnx.ModelProto], folder: Path) -> Model:
    source = kept(folder / f"{name}.onnx", lambda path: onnx.save(build(), path))

    def quantize(path: Path) -> None:
        calibration = [{"image": crop} for crop in samples.crops(samples.CALIBRATION_PHOTOGRAPHS)]
        onnx.save(quantize_static(onnx.load(source), calibration), path)

    feeds = [{"image": crop} for crop in samples.crops(samples.TEST_PHOTOGRAPHS)]
    return Model(source, kept(folder / f"{name}.int8.onnx", quantize), feeds, feeds[::20], np.ravel)


def _resnet(depth: int) -> onnx.ModelProto:
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    return vision_graphs.resnet(weights)


def _seeded_mobilenet_v2() -> onnx.ModelProto:
    return vision_graphs.mobilenet_v2(vision_graphs.seeded_mobilenet_v2_weights())


def _mean_spectrum(audio: NDArray[Any]) -> NDArray[Any]:
    """Quantization shifts the lengths of sounds, so two waves cannot be compared as they are."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), SPECTRUM_WINDOW)
    windowed = frames[:: SPECTRUM_WINDOW // 4] * np.hanning(SPECTRUM_WINDOW)
    spectrum: NDArray[Any] = np.abs(np.fft.rfft(windowed)).mean(axis=0)
    return spectrum


def _piper(folder: Path) -> Model:
    source, _, feeds = samples.piper_voice()
    file = kept(folder / "piper.int8.onnx", lambda path: quantize_dynamic(onnx.load(source), path))
    return Model(source, file, feeds, feeds[:1], _mean_spectrum)


def _kokoro(_folder: Path) -> Model:
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    voice = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feeds = [
        {
            "input_ids": np.array([[vocabulary[sign] for sign in f"${phonemes}$"]], np.int64),
            "style": voice,
            "speed": np.ones(1, np.float32),
        }
        for phonemes in samples.SPOKEN_SENTENCES[1:]
    ]
    source, file = (
        Path(hf_hub_download(KOKORO, f"onnx/{name}.onnx")) for name in ("model", "model_quantized")
    )
    return Model(source, file, feeds, feeds[:1], _mean_spectrum)


# Each takes the folder in which quantized models are kept from run to run.
MODELS: dict[str, Callable[[Path], Model]] = {
    "resnet18": partial(_classifier, "resnet18", partial(_resnet, 18)),
    "resnet50": partial(_classifier, "resnet50", partial(_resnet, 50)),
    "mobilenetv2": partial(_classifier, "mobilenetv2-seeded", _seeded_mobilenet_v2),
    **TRANSFORMERS,
    "piper": _piper,
    "kokoro": _kokoro,
}
