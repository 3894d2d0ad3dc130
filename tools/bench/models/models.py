"""The models of the comparison: fetched by name, quantized, and given real inputs."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import samples
import vision_graphs
from contenders import Feed
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from quantization import quantize_static, quantize_to_four_bits
from safetensors.numpy import load_file
from tokenizers import Tokenizer

SENTENCES = 100
MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SPECTRUM_WINDOW = 512


@dataclass(frozen=True)
class Model:
    float_file: Path
    file: Path
    feeds: list[Feed]
    # A few of the feeds, so that a round of timing is short.
    timed_feeds: list[Feed]
    # Makes of the first output the vector that is compared with the float model's.
    summary: Callable[[NDArray[Any]], NDArray[Any]]


def _kept(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        # An interrupted run must not leave half a model for the next one to find.
        unfinished = path.with_suffix(".part.onnx")
        write(unfinished)
        unfinished.replace(path)
    return path


def _classifier(name: str, build: Callable[[], onnx.ModelProto], folder: Path) -> Model:
    source = _kept(folder / f"{name}.onnx", lambda path: onnx.save(build(), path))

    def quantize(path: Path) -> None:
        calibration = [{"image": crop} for crop in samples.crops(samples.CALIBRATION_PHOTOGRAPHS)]
        onnx.save(quantize_static(onnx.load(source), calibration), path)

    feeds = [{"image": crop} for crop in samples.crops(samples.TEST_PHOTOGRAPHS)]
    return Model(
        source, _kept(folder / f"{name}.int8.onnx", quantize), feeds, feeds[::20], np.ravel
    )


def _resnet(depth: int) -> onnx.ModelProto:
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    return vision_graphs.resnet(weights)


def _seeded_mobilenet_v2() -> onnx.ModelProto:
    return vision_graphs.mobilenet_v2(vision_graphs.seeded_mobilenet_v2_weights())


def _minilm(accuracy_level: int | None, folder: Path) -> Model:
    """As published, or in MatMulNBits with an accuracy level."""
    source = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    if accuracy_level is None:
        file = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    else:
        file = _kept(
            folder / f"minilm.4bit.level{accuracy_level}.onnx",
            lambda path: onnx.save(quantize_to_four_bits(onnx.load(source), accuracy_level), path),
        )
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.padding = None  # Each sentence keeps its own length.
    encoder = tokenizer.compile()
    feeds = []
    for sentence in samples.sentences(SENTENCES):
        ids = np.array([encoder.encode(sentence).ids], np.int64)
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
    return Model(source, file, feeds, feeds[::8], lambda tokens: tokens[0].mean(axis=0))


def _mean_spectrum(audio: NDArray[Any]) -> NDArray[Any]:
    """Quantization shifts the lengths of sounds, so two waves cannot be compared as they are."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), SPECTRUM_WINDOW)
    windowed = frames[:: SPECTRUM_WINDOW // 4] * np.hanning(SPECTRUM_WINDOW)
    spectrum: NDArray[Any] = np.abs(np.fft.rfft(windowed)).mean(axis=0)
    return spectrum


def _piper(folder: Path) -> Model:
    repository, name = PIPER
    source = Path(hf_hub_download(repository, name))
    settings = json.loads(Path(hf_hub_download(repository, f"{name}.json")).read_bytes())
    feeds = []
    for phonemes in samples.SPOKEN_SENTENCES:
        ids = [settings["phoneme_id_map"][sign] for sign in "_".join(f"^{phonemes}$")]
        feeds.append(
            {
                "input": np.array(ids, np.int64).reshape(1, -1),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),  # No noise, and the usual pace.
            }
        )
    file = _kept(folder / "piper.int8.onnx", lambda path: quantize_dynamic(onnx.load(source), path))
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
    "minilm": partial(_minilm, None),
    "minilm-4bit": partial(_minilm, 0),
    "minilm-4bit-level4": partial(_minilm, 4),
    "piper": _piper,
    "kokoro": _kokoro,
}
