"""The documented example generates on qfuse what onnxruntime-genai generates alone.

The model is written here in the form that its builder gives, since that needs a later transformers
than optimum allows.
"""

import json

import numpy as np
import onnx
import onnxruntime_genai as og
from onnx import numpy_helper

WIDTH, VOCABULARY, HEADS, BLOCK = 64, 96, 2, 32
PROMPT, STEPS = [3, 14, 15, 92, 65], 6
MATRICES = {"query": WIDTH, "key": WIDTH, "value": WIDTH, "head": VOCABULARY}


def product(name, source, result):
    return f"""{result} = com.microsoft.MatMulNBits
        <K = {WIDTH}, N = {MATRICES[name]}, bits = 4, block_size = {BLOCK}, accuracy_level = 4>
        ({source}, {name}_codes, {name}_scales)"""


def write_model(folder):
    cache = f"float[batch, {HEADS}, length, {WIDTH // HEADS}]"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
                 {cache} past_key_0, {cache} past_value_0)
            => (float[batch, new, {VOCABULARY}] logits, {cache} key_0, {cache} value_0)
            <int64[1] axes = {{1}}, int64 one = {{1}}>
        {{
            counts = ReduceSum <keepdims = 0> (attention_mask, axes)
            last = Sub(counts, one)
            last32 = Cast <to = 6> (last)
            shape = Shape(attention_mask)
            total = Gather(shape, one)
            total32 = Cast <to = 6> (total)
            x = Gather(embeddings, input_ids)
            {product("query", "x", "q")}
            {product("key", "x", "k")}
            {product("value", "x", "v")}
            mixed, key_0, value_0 = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}>
                (q, k, v, past_key_0, past_value_0, last32, total32)
            y = Add(x, mixed)
            {product("head", "y", "logits")}
        }}""")
    random = np.random.default_rng(0)
    constants = {"embeddings": random.normal(size=(VOCABULARY, WIDTH)).astype(np.float32)}
    for name, columns in MATRICES.items():
        blocks = (columns, WIDTH // BLOCK)
        constants[f"{name}_codes"] = random.integers(0, 256, (*blocks, BLOCK // 2), np.uint8)
        constants[f"{name}_scales"] = random.uniform(0.02, 0.04, blocks).astype(np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())

    decoder = {
        "filename": "model.onnx",
        "head_size": WIDTH // HEADS,
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "num_hidden_layers": 1,
        "inputs": {"past_key_names": "past_key_%d", "past_value_names": "past_value_%d"},
        "outputs": {"present_key_names": "key_%d", "present_value_names": "value_%d"},
    }
    sizes = {"context_length": 32, "vocab_size": VOCABULARY, "eos_token_id": 0, "pad_token_id": 0}
    config = {
        "model": {"type": "llama", "decoder": decoder, **sizes},
        "search": {"max_length": 32, "past_present_share_buffer": True},
    }
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps(config))


def generate(model):
    """The tokens, and the logits from which each was chosen."""
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(PROMPT)
    logits = []
    for _ in range(STEPS):
        logits.append(generator.get_logits().copy())
        generator.generate_next_token()
    return list(generator.get_sequence(0)), np.array(logits)


def test_generation(documented_model, matmuls_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    expected_tokens, expected = generate(og.Model("model"))
    assert matmuls_run() == 0

    option = 'config.set_provider_option("QfuseExecutionProvider", "report_file", "report")\n'
    model = documented_model("onnxruntime-genai", ("model = ", option + "model = "))
    tokens, logits = generate(model)
    assert '"taken":true' in (tmp_path / "report").read_text()
    assert matmuls_run() == len(MATRICES) * STEPS
    assert tokens == expected_tokens
    assert np.linalg.norm(logits - expected) < 0.02 * np.linalg.norm(expected)
