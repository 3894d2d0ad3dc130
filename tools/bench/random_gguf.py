#!/usr/bin/env python3
"""Writes a Llama with random float16 weights, for llama-quantize and then for timing alone.

It needs the package gguf.
"""

import argparse

import gguf
import numpy as np

HEAD_WIDTH = 64
HEADS_PER_KEY = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--vocabulary", type=int, default=32000)
    parser.add_argument("--experts", type=int, default=0, help="of which each token takes two")
    options = parser.parse_args()
    width, inner = options.width, 4 * options.width
    experts = (options.experts,) if options.experts else ()

    writer = gguf.GGUFWriter(options.file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(options.vocabulary)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(options.layers)
    writer.add_head_count(width // HEAD_WIDTH)
    writer.add_head_count_kv(width // HEAD_WIDTH // HEADS_PER_KEY)
    writer.add_layer_norm_rms_eps(1e-5)

    suffix = "_exps" if experts else ""
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (width // HEADS_PER_KEY, width),
        "attn_v": (width // HEADS_PER_KEY, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        f"ffn_gate{suffix}": (*experts, inner, width),
        f"ffn_up{suffix}": (*experts, inner, width),
        f"ffn_down{suffix}": (*experts, width, inner),
    }
    if experts:
        writer.add_expert_count(options.experts)
        writer.add_expert_used_count(2)
        layer["ffn_gate_inp"] = (*experts, width)
    shapes = {f"blk.{i}.{name}": layer[name] for i in range(options.layers) for name in layer}
    shapes |= {"token_embd": (options.vocabulary, width), "output_norm": (width,)}

    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) * 0.02
        tensor = values + 1 if len(shape) == 1 else values.astype(np.float16)
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
