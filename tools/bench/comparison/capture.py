"""Captures layers of real models with their inputs: `python -m comparison.capture FOLDER`.

Weights are quantized per channel over their full range. Inputs are quantized by their own range,
and those of transformers once more with a scale for each token. Since no peer takes a zero point
for each token, those all get 128, and the few values that this pushes out of range are clipped.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.torch
import skimage.data
import skimage.transform
import torch
import transformers

from .operands import Array
from .results import PER_TOKEN

TOKENS = 128
IMAGE_SIZE = 224
MOBILENET = "timm/mobilenetv2_100.ra_in1k"


@dataclass(frozen=True)
class Source:
    label: str
    name: str
    #: The modules to capture. They are spread over the model's depth and its kinds of layer.
    modules: str
    reads_text: bool = True


BERT_LAYERS = r"encoder.layer.({}.attention.self.query|{}.attention.output.dense|{}.intermediate.dense|{}.output.dense)"  # noqa: E501
SOURCES = (
    Source("bert", "google-bert/bert-base-uncased", BERT_LAYERS.format(1, 4, 7, 10)),
    Source("minilm", "sentence-transformers/all-MiniLM-L6-v2", BERT_LAYERS.format(4, 3, 2, 1)),
    Source(
        "smollm2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        r"layers.(4.self_attn.q_proj|12.self_attn.o_proj|19.mlp.up_proj|26.mlp.down_proj)",
    ),
    Source(
        "dinov2",
        "facebook/dinov2-small",
        r"encoder.layer.(10.attention.*(query|q_proj)|7.attention.*(dense|o_proj)|4.mlp.fc1|1.mlp.fc2)",
        reads_text=False,
    ),
    Source(
        "resnet50",
        "microsoft/resnet-50",
        r"encoder.stages.\d.layers.1.layer.[02].convolution",
        reads_text=False,
    ),
    Source(
        "mobilenetv2",
        MOBILENET,
        r"layer.(1|4|8|14).(expand|reduce)_1x1.convolution",
        reads_text=False,
    ),
)


def _input_of(source: Source) -> dict[str, Any]:
    if source.reads_text:
        text = " ".join(topics["objects"].split())
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.name)
        return dict(tokenizer(text, truncation=True, max_length=TOKENS, return_tensors="pt"))
    pixels = skimage.transform.resize(skimage.data.astronaut(), (IMAGE_SIZE, IMAGE_SIZE))
    normalized = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": torch.tensor(normalized.transpose(2, 0, 1)[None], dtype=torch.float32)}


def _model(name: str) -> Any:
    if name != MOBILENET:
        return transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    # timm's file has the same layers as transformers' model, under other names.
    config = transformers.MobileNetV2Config(tf_padding=False, layer_norm_eps=1e-5)
    model = transformers.MobileNetV2Model(config)
    stored = safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    blocks = sorted({key[:10] for key in stored if key.startswith("blocks.")})
    layers = [("conv_stem", "bn1")]
    for block in blocks:
        parts = ("dw", "pw") if block == blocks[0] else ("pw", "dw", "pwl")
        layers += [(f"{block}.conv_{part}", f"{block}.bn{i + 1}") for i, part in enumerate(parts)]
    layers.append(("conv_head", "bn2"))
    modules = (module for module in model.modules() if hasattr(module, "normalization"))
    for module, (convolution, norm) in zip(modules, layers, strict=True):
        module.convolution.load_state_dict({"weight": stored[f"{convolution}.weight"]})
        names = module.normalization.state_dict()
        module.normalization.load_state_dict({key: stored[f"{norm}.{key}"] for key in names})
    return model


def _layers(source: Source) -> list[tuple[Array, Array]]:
    """Each as rows `[M, K]` and weights `[K, N]`."""
    model = _model(source.name).eval()
    found = []

    def keep(module: Any, inputs: tuple[Any, ...]) -> None:
        rows = inputs[0][0]
        rows = rows.flatten(1).T if rows.ndim == 3 else rows
        found.append((rows.numpy().copy(), module.weight.detach().flatten(1).T.numpy()))

    for name, module in model.named_modules():
        if re.fullmatch(source.modules, name):
            module.register_forward_pre_hook(keep)
    with torch.no_grad():
        model(**_input_of(source))
    if not found:
        raise LookupError(f"{source.name} has no module that matches {source.modules}")
    return found


def _quantized(rows: Array, per_token: bool) -> tuple[int, Array]:
    axis = 1 if per_token else None
    low = np.minimum(rows.min(axis, keepdims=True), 0)
    scale = np.maximum(np.maximum(rows.max(axis, keepdims=True), 0) - low, 1e-20) / 255
    zero_point = 128 if per_token else round(-low.item() / scale.item())
    return zero_point, np.clip(np.rint(rows / scale) + zero_point, 0, 255).astype(np.uint8)


def _write(source: Source, folder: Path) -> Iterator[str]:
    is_transformer = "convolution" not in source.modules
    for index, (rows, weights) in enumerate(_layers(source)):
        codes = np.rint(127 * weights / np.maximum(abs(weights).max(0), 1e-20)).astype(np.int8)
        for suffix in ("", PER_TOKEN) if is_transformer else ("",):
            label = f"{source.label}.{index}{suffix}"
            zero_point, inputs = _quantized(rows, suffix == PER_TOKEN)
            (folder / label).write_bytes(bytes([zero_point]) + inputs.tobytes() + codes.tobytes())
            sizes = "x".join(map(str, weights.shape))
            if is_transformer:
                yield f"matmul/{len(rows)}x{sizes}@{label}"
            else:
                side = round(len(rows) ** 0.5)
                yield f"convolution/{side}x{sizes}k1s1{'-zp' if zero_point else ''}@{label}"


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    cases = [case for source in SOURCES for case in _write(source, target)]
    (target / "cases.txt").write_text("".join(f"{case}\n" for case in cases))
