"""Exports a model with optimum or torch.onnx.export: export_optimum.py NAME FOLDER."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

WHISPER = "openai/whisper-tiny"


def _text_encoder(name: str, attention: str, folder: Path) -> None:
    model = transformers.AutoModel.from_pretrained(name, attn_implementation=attention)
    onnx_export_from_model(model, folder, task="feature-extraction", do_validation=False)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def _whisper(folder: Path) -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    task = "automatic-speech-recognition-with-past"
    onnx_export_from_model(model, folder, task=task, do_validation=False)
    features = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    np.save(folder / "mel_filters.npy", features.mel_filters)


def _image_model(load: Callable[[], Any], side: int, folder: Path) -> None:
    torch.manual_seed(0)
    model = load().eval()
    for name, parameter in model.named_parameters():
        # ConvNeXt starts with a scale of 1e-6 for each block, which would hide the blocks' errors.
        if name.endswith("layer_scale_parameter"):
            parameter.data.fill_(0.5)
    folder.mkdir()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, side, side),),
        folder / "model.onnx",
        input_names=["image"],
        opset_version=17,
        dynamo=False,
    )


def _dinov2() -> Any:
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")


def _seeded_convnext() -> Any:
    config = transformers.ConvNextConfig(num_labels=1000)
    return transformers.ConvNextForImageClassification(config)


def _seeded_segformer() -> Any:
    config = transformers.SegformerConfig(num_labels=150)
    return transformers.SegformerForSemanticSegmentation(config)


EXPORTS: dict[str, Callable[[Path], None]] = {
    "distilbert": partial(_text_encoder, "distilbert/distilbert-base-uncased", "sdpa"),
    "bert": partial(_text_encoder, "google-bert/bert-base-uncased", "eager"),
    "whisper": _whisper,
    "dinov2": partial(_image_model, _dinov2, 224),
    "convnext-seeded": partial(_image_model, _seeded_convnext, 224),
    "segformer-seeded": partial(_image_model, _seeded_segformer, 512),
}

if __name__ == "__main__":
    EXPORTS[sys.argv[1]](Path(sys.argv[2]))
