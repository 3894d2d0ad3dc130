#!/usr/bin/env python3
"""Runs the language model SmolLM2-135M on qfuse: linear layers, norms and attention.

It generates text with 4-bit weights, and measures the perplexity of each kind of quantization.

    pip install . huggingface_hub ml_dtypes safetensors "tokenizers>=1"
    python docs/examples/smollm2.py "What is the capital of France?"
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Literal, TypeAlias

# Idle threads of NumPy's would spin on the cores that qfuse needs.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ml_dtypes  # noqa: F401 (it gives NumPy the file's bfloat16)
import numpy as np
import numpy.typing as npt
import qfuse
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY = 8192  # The tokens that the model was trained for.
Reals: TypeAlias = npt.NDArray[Any]
# A layer takes its input, and a residual. It is made from [N, K] weights, and perhaps a gate.
Layer: TypeAlias = Callable[..., Reals]


def in_float(weights: Reals, gate: Reals | None = None) -> Layer:
    def run(x: Reals, residual: Reals | float = 0) -> Reals:
        if gate is None:
            return np.asarray(x @ weights.T + residual)
        opening = x @ gate.T
        return np.asarray(opening * (1 + np.tanh(opening / 2)) / 2 * (x @ weights.T))

    return run


def in_8_bits(per: Literal["row", "block"], weights: Reals, gate: Reals | None = None) -> Layer:
    def per_channel(matrix: Reals) -> tuple[Reals, qfuse.Quantization]:
        return qfuse.quantize_dynamic(matrix, "int8", symmetric=True, granularity="row")

    make = partial(
        qfuse.MatMul, *per_channel(weights), transpose_weights=True, input_granularity=per
    )
    if gate is None:
        return make()
    codes, quantization = per_channel(gate)
    return make(gate=codes, gate_quantization=quantization, activation="silu")


def to_nibbles(matrix: Reals) -> tuple[Reals, Reals]:
    """Codes and scales for blocks of 32. A block's largest value gets the code 0."""
    blocks = matrix.reshape(len(matrix), -1, 32)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
    scales = np.where(largest == 0, 1, largest / -8).astype(np.float16)
    return np.clip(np.rint(blocks / scales) + 8, 0, 15).astype(np.uint8), scales


def in_4_bits(weights: Reals, gate: Reals | None = None) -> Layer:
    def packed(matrix: Reals) -> qfuse.BlockWeights:
        codes, scales = to_nibbles(matrix)
        data = codes[..., 0::2] | codes[..., 1::2] << 4
        return qfuse.BlockWeights(data, matrix.shape[1], len(matrix), scales=scales)

    if gate is None:
        return qfuse.MatMul(packed(weights))
    return qfuse.MatMul(packed(weights), gate=packed(gate), activation="silu")


def in_4_bits_dequantized(*matrices: Reals) -> Layer:
    pairs = map(to_nibbles, matrices)
    return in_float(*(((q - np.float32(8)) * s).reshape(len(q), -1) for q, s in pairs))


class Model:
    """Llama's architecture. It remembers the tokens that it has seen."""

    def __init__(
        self, config: dict[str, Any], tensors: dict[str, Reals], make: Callable[..., Layer]
    ):
        self.config, self.embeddings = config, tensors["model.embed_tokens.weight"]
        self.last_gains, self.head = tensors["model.norm.weight"], make(self.embeddings)
        depth = config["hidden_size"] // config["num_attention_heads"]
        rates = config["rope_theta"] ** (-np.arange(0, depth, 2) / depth)
        angles = np.outer(np.arange(CAPACITY), rates)
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        self.seen = 0
        self.layers: list[dict[str, Any]] = []
        for index in range(config["num_hidden_layers"]):
            prefix = f"model.layers.{index}."
            w = {name.split(".")[-2]: x for name, x in tensors.items() if name.startswith(prefix)}
            qkv = make(np.concatenate([w["q_proj"], w["k_proj"], w["v_proj"]]))
            linear = {"qkv": qkv, "out": make(w["o_proj"]), "down": make(w["down_proj"])}
            cache = np.empty((2, 1, config["num_key_value_heads"], CAPACITY, depth), np.float16)
            self.layers.append(
                {**w, **linear, "up": make(w["up_proj"], w["gate_proj"]), "cache": cache}
            )

    def norm(self, x: Reals, gains: Reals) -> Reals:
        return qfuse.rms_norm(x, gains, epsilon=self.config["rms_norm_eps"])

    def attend(self, qkv: Reals, cache: Reals) -> Reals:
        """Every step works on views of `qkv` and of the cache, so nothing is transposed."""
        heads, shared = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        x = qkv.reshape(1, len(qkv), heads + 2 * shared, -1)
        rotated = x[:, :, :-shared]
        qfuse.rotary_embedding(rotated, self.cos, self.sin, first_position=self.seen, out=rotated)
        queries, keys, values = np.split(x.swapaxes(1, 2), [heads, heads + shared], 1)
        qfuse.append_to_cache(keys, cache[0], self.seen)
        qfuse.append_to_cache(values, cache[1], self.seen)
        mixed = np.empty_like(x[:, :, :heads])
        length = self.seen + len(qkv)
        qfuse.attention(queries, *cache, causal=True, key_lengths=length, out=mixed.swapaxes(1, 2))
        return mixed.reshape(len(qkv), -1)

    def logits(self, tokens: list[int]) -> Reals:
        x = self.embeddings[tokens]
        for layer in self.layers:
            qkv = layer["qkv"](self.norm(x, layer["input_layernorm"]))
            x = layer["out"](self.attend(qkv, layer["cache"]), residual=x)
            x = layer["down"](
                layer["up"](self.norm(x, layer["post_attention_layernorm"])), residual=x
            )
        self.seen += len(tokens)
        return self.head(self.norm(x, self.last_gains))

    def perplexity(self, tokens: list[int]) -> float:
        logits = self.logits(tokens[:-1])
        logits -= logits.max(-1, keepdims=True)
        chosen = logits[np.arange(len(logits)), tokens[1:]]
        return float(np.exp((np.log(np.exp(logits).sum(-1)) - chosen).mean()))


def main(question: str = "What is the capital of France?") -> None:
    config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_bytes())
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json")).compile()
    stored = load_file(hf_hub_download(NAME, "model.safetensors"))
    tensors = {name: tensor.astype(np.float32) for name, tensor in stored.items()}

    model = Model(config, tensors, in_4_bits)
    tokens = tokenizer.encode(
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    ).ids
    answer: list[int] = []
    while len(answer) < 60 and tokens != [config["eos_token_id"]]:
        tokens = [int(model.logits(tokens)[-1].argmax())]
        answer += tokens
    print(tokenizer.decode(answer, skip_special_tokens=True), end="\n\n")

    # The start of the chapter on objects in the Python language reference.
    passage = tokenizer.encode(" ".join(topics["objects"].replace("*", "").split())).ids[:512]
    kinds: dict[str, Callable[..., Layer]] = {
        "Float": in_float,
        "8-bit weights, input per block": partial(in_8_bits, "block"),
        "8-bit weights, input per token": partial(in_8_bits, "row"),
        "4-bit weights, dequantized and run in float": in_4_bits_dequantized,
        "4-bit weights": in_4_bits,
    }
    for name, make in kinds.items():
        print(f"Perplexity {Model(config, tensors, make).perplexity(passage):6.2f}  {name}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
