"""Small models of transformers, against the same models in float."""

import copy
import gc
import json
import pickle
from pathlib import Path

import pytest
import qfuse.torch
import safetensors.torch
import torch
import transformers
from qfuse.torch import quantize, report
from small_models import error, run_program

SIZES = {"vocab_size": 100, "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = torch.arange(24).view(2, 12) * 7 % 100
MASK = (torch.arange(12) >= torch.tensor([[0], [4]])).long()


def llama():
    options = {"intermediate_size": 200, "num_key_value_heads": 2, "tie_word_embeddings": True}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **options)).eval()


def bert():
    config = transformers.BertConfig(**SIZES, intermediate_size=200)
    return transformers.BertForMaskedLM(config).eval()


def gpt2():
    config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


def t5():
    sizes = {"d_model": 128, "d_ff": 200, "d_kv": 32, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(vocab_size=100, **sizes)
    return transformers.T5ForConditionalGeneration(config).eval()


def logits(model, mask=MASK):
    """Of the tokens that are no padding."""
    more = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS, attention_mask=mask, use_cache=False, **more).logits[:, 4:]


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.04), (4, 0.25)])
@pytest.mark.parametrize("make", [llama, bert, gpt2, t5])
def test_every_layer_is_quantized_and_the_state_is_saved(make, bits, tolerance, tmp_path):
    model = make()
    expected = logits(model)
    assert report(quantize(model, bits)).skipped == {}
    assert all(
        p.numel() < 1000 for n, p in model.named_parameters() if "pos" not in n and "wpe" not in n
    )
    assert error(logits(model), expected) < tolerance
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    other = quantize(make(), bits)
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert torch.equal(logits(other), logits(model))


@pytest.mark.parametrize("make", [llama, bert, gpt2])
def test_from_pretrained_reads_what_save_pretrained_writes(make, tmp_path):
    model = pickle.loads(pickle.dumps(quantize(make(), 4, input_granularity="unquantized")))
    copy.deepcopy(model).eval().save_pretrained(tmp_path)
    assert error(logits(type(model).from_pretrained(tmp_path)), logits(model)) < 0.02


def test_a_quantized_model_lets_go_of_its_checkpoint(tmp_path):
    bert().save_pretrained(tmp_path)
    model = quantize(transformers.BertForMaskedLM.from_pretrained(tmp_path))
    gc.collect()
    assert logits(model).isfinite().all()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_the_report_names_experts():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 100}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(num_hidden_layers=1, **sizes, **heads)
    assert "stack of matrices" in str(report(quantize(transformers.MixtralModel(config))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("make", [llama, bert, gpt2])
def test_attention_agrees_with_sdpa(make, dtype, monkeypatch):
    reference = make().to(dtype)
    for name, parameter in reference.named_parameters():
        if any(part in name for part in ("q_proj", "query", "c_attn")):
            parameter *= 4  # Otherwise attention is nearly uniform.
    model = copy.deepcopy(reference)
    qfuse.torch.register_attention()
    model.set_attn_implementation("qfuse")
    additive = (1 - MASK[:, None, None].expand(2, 1, 12, 12)).to(dtype) * -1e4
    masks = [None, MASK, additive]
    expected = [logits(reference, mask) for mask in masks]
    monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    for mask, wanted in zip(masks, expected, strict=True):
        assert error(logits(model, mask), wanted) < (1e-3 if dtype == torch.float32 else 0.03)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("mask", [torch.ones_like(MASK), MASK])
def test_generation_agrees_with_sdpa(cache, mask):
    reference = llama()
    model = copy.deepcopy(reference)
    qfuse.torch.register_attention()
    model.set_attn_implementation("qfuse")
    options = {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    actual, expected = (
        torch.stack(
            m.generate(TOKENS, attention_mask=mask, cache_implementation=cache, **options).logits
        )
        for m in (model, reference)
    )
    assert error(actual, expected) < 1e-3


def test_attention_leaves_gradients_to_sdpa():
    model = llama()
    qfuse.torch.register_attention()
    gradients = []
    for implementation in ("sdpa", "qfuse"):
        model.set_attn_implementation(implementation)
        with torch.enable_grad():
            weight = model.model.layers[0].self_attn.q_proj.weight
            gradients += torch.autograd.grad(logits(model).sum(), weight)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_fused_norm_agrees_with_the_original(dtype):
    model = llama().to(dtype)
    original = model.model.norm
    assert quantize(model, norms=False).model.norm is original
    model = llama().to(dtype)
    original = model.model.norm
    original.weight.normal_()
    fused = quantize(model).model.norm
    assert type(fused) is not type(original) and fused.weight is original.weight
    x = (torch.randn(128, 5) * torch.logspace(-4, 3, 5)).to(dtype).T
    assert error(fused(x), original(x)) < 2 * torch.finfo(dtype).eps
    with torch.enable_grad():
        gradients = [torch.autograd.grad(m(x).sum(), m.weight) for m in (fused, original)]
    torch.testing.assert_close(*gradients)


def test_a_norm_with_another_formula_stays(monkeypatch):
    model = llama()
    kind = type(model.model.norm)
    usual = kind.forward
    monkeypatch.setattr(kind, "forward", lambda self, x: usual(self, x - x.mean(-1, True)))
    assert type(quantize(model).model.norm) is kind


def test_quantize_switches_only_from_sdpa():
    assert quantize(torch.nn.Sequential(llama()))[0].config._attn_implementation == "qfuse"
    assert quantize(llama(), attention=False).config._attn_implementation == "sdpa"
    model = llama()
    model.set_attn_implementation("eager")
    assert quantize(model).config._attn_implementation == "eager"


@pytest.mark.parametrize("make", [llama, t5])
def test_compile_and_export(make):
    class Logits(torch.nn.Sequential):
        def forward(self, mask):
            return logits(self[0], mask)

    model = Logits(quantize(make()))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for run in (compiled, torch.export.export(model, (MASK,)).module()):
        assert error(run(MASK), model(MASK)) < 0.02


def test_an_unpickled_model_quantizes_shared_inputs_once_and_runs_qfuses_attention(tmp_path):
    torch.save(quantize(llama()), tmp_path / "model.pt")
    run_program(
        """
import os, sys
os.environ["QFUSE_TRACE"] = sys.argv[1] + "/trace.jsonl"
import torch
model = torch.load(sys.argv[1] + "/model.pt", weights_only=False)
for mode in (torch.no_grad, torch.inference_mode):
    with mode():
        model(torch.ones(1, 600, dtype=torch.long))
""",
        tmp_path,
    )
    events = map(json.loads, (tmp_path / "trace.jsonl").read_text().splitlines())
    keys = [event["key"] for event in events if event.get("event") == "run"]
    layers = 2 * SIZES["num_hidden_layers"]
    assert sum(key.startswith("rms_norm") for key in keys) == 2 * layers + 2
    assert sum(key.startswith("attention") for key in keys) == layers
    assert sum(key.startswith("quantize_dynamic") for key in keys) == 2 * layers
    assert sum(key.startswith("matmul") and "src=uint8" in key for key in keys) == 5 * layers
