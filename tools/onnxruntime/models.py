"""The models of the comparison: fetched by name, quantized, and given real inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import samples
import vision_graphs
from huggingface_hub import hf_hub_download
from quantization import quantize_dynamic, quantize_static
from safetensors.numpy import load_file
from sessions import Feed
from tokenizers import Tokenizer

SENTENCES = 100


@dataclass(frozen=True)
class Model:
    float_graph: onnx.ModelProto
    quantized_graph: onnx.ModelProto
    feeds: list[Feed]
    # A few of the feeds, so that a round of timing is short.
    timed_feeds: list[Feed]
    # Whether the output is a vector per token, to be averaged, instead of class scores.
    embeds: bool = False


def _classifier(graph: onnx.ModelProto, saved: Path) -> Model:
    if not saved.exists():
        calibration = [{"image": crop} for crop in samples.crops(samples.CALIBRATION_PHOTOGRAPHS)]
        _save(quantize_static(graph, calibration), saved)
    feeds = [{"image": crop} for crop in samples.crops(samples.TEST_PHOTOGRAPHS)]
    return Model(graph, onnx.load(saved), feeds, feeds[::10])


def _save(graph: onnx.ModelProto, path: Path) -> None:
    # An interrupted run must not leave half a model for the next one to find.
    unfinished = path.with_suffix(".part")
    unfinished.write_bytes(graph.SerializeToString())
    unfinished.replace(path)


def _resnet(depth: int, folder: Path) -> Model:
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    graph = vision_graphs.resnet(weights)
    return _classifier(graph, folder / f"resnet{depth}.int8.onnx")


def _seeded_mobilenet_v2(folder: Path) -> Model:
    graph = vision_graphs.mobilenet_v2(vision_graphs.seeded_mobilenet_v2_weights())
    return _classifier(graph, folder / "mobilenetv2-seeded.int8.onnx")


def _minilm(folder: Path) -> Model:
    name = "Xenova/all-MiniLM-L6-v2"
    graph = onnx.load(hf_hub_download(name, "onnx/model.onnx"))
    saved = folder / "minilm.int8.onnx"
    if not saved.exists():
        _save(quantize_dynamic(graph), saved)
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.padding = None  # Each sentence keeps its own length.
    encoder = tokenizer.compile()
    feeds = []
    for sentence in samples.sentences(SENTENCES):
        ids = np.array([encoder.encode(sentence).ids], np.int64)
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
    return Model(graph, onnx.load(saved), feeds, feeds[::4], embeds=True)


# Each takes the folder in which quantized models are kept from run to run.
MODELS: dict[str, Callable[[Path], Model]] = {
    "resnet18": partial(_resnet, 18),
    "resnet50": partial(_resnet, 50),
    "mobilenetv2": _seeded_mobilenet_v2,
    "minilm": _minilm,
}
