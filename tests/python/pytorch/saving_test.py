"""Quantized models are saved, copied, sent to workers, compiled and exported."""

import copy
import io
import re
from pathlib import Path

import pytest
import qfuse
import safetensors.torch
import torch
from qfuse.torch import quantize
from small_models import Tied, error, perceptron, run_program, weights_in
from torch import nn

TOKENS = torch.arange(15).view(3, 5)


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_state_dict_loads_into_another_model(bits):
    model = quantize(Tied(), bits)
    state = model.state_dict()
    in_safetensors = safetensors.torch.load(safetensors.torch.save(state))
    for loaded in (through_a_file(state, weights_only=True), in_safetensors):
        other = quantize(Tied(), bits)
        other.load_state_dict(loaded)
        for tensor in loaded.values():
            tensor.zero_()
        assert torch.equal(other(TOKENS), model(TOKENS))


@pytest.mark.parametrize("granularity", ["row", "block"])
@pytest.mark.parametrize("bits", [8, 4])
def test_format_version_1_loads_and_is_saved_again_unchanged(bits, granularity):
    state = {"qfuse_format": torch.tensor([1, bits, 70], dtype=torch.int32)}
    if bits == 8:
        state["codes"] = torch.randint(-128, 128, (83, 70), dtype=torch.int8)
        state["scales"] = torch.rand(83)
    else:
        state["codes"] = torch.randint(256, (83, 48), dtype=torch.uint8)
        state["scales"] = torch.rand(83, 3).bfloat16()
        state["zero_points"] = torch.randint(256, (83, 2), dtype=torch.uint8)
        state["zero_points"][:, 1] %= 16
    layer = quantize(nn.Linear(70, 83, bias=False), bits, input_granularity=granularity)
    layer.load_state_dict(state)
    x = torch.randn(4, 70)
    assert error(layer(x), x.double() @ weights_in(state).T) < 0.012
    torch.testing.assert_close(dict(layer.state_dict()), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("0.qfuse_format", torch.tensor([2]), r"0.qfuse_format starts with \[2\]; .* version 1"),
        ("0.qfuse_format", torch.tensor([1, 4, 70]).int(), "4 bits .* expected the layer's 8"),
        (
            "0.codes",
            torch.zeros(83, 70),
            r"0.codes is torch.float32 \[83, 70\], expected torch.int8",
        ),
        ("0.scales", None, "0.scales is missing"),
        ("0.scales", -torch.ones(83), "0.scales has -1"),
        ("0.bias", torch.full([83], torch.nan), "0.bias has a NaN"),
    ],
)
def test_a_bad_state_leaves_the_layer_as_it_was(key, value, message):
    model, x = quantize(perceptron()), torch.randn(3, 70)
    expected = model[0](x)
    state = quantize(perceptron()).state_dict() | {key: value}
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict({k: v for k, v in state.items() if v is not None}, strict=False)
    assert torch.equal(model[0](x), expected)


def test_float_and_quantized_states_do_not_pass_for_each_other():
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*0.codes.*Unexpected.*0.weight"):
        quantize(perceptron()).load_state_dict(perceptron().state_dict())
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*0.weight.*Unexpected.*0.codes"):
        perceptron().load_state_dict(quantize(perceptron()).state_dict())


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: through_a_file(m, weights_only=False)])
def test_a_copy_is_equal_independent_and_still_tied(bits, clone):
    model, other = quantize(Tied(), bits), quantize(Tied(), bits)
    expected = model(TOKENS)
    twin = clone(model)
    assert torch.equal(twin(TOKENS), expected)
    twin.load_state_dict(other.state_dict())
    assert torch.equal(twin(TOKENS), other(TOKENS))
    assert torch.equal(model(TOKENS), expected)


def test_a_model_and_an_exported_program_open_on_another_instruction_set(tmp_path):
    model = nn.Sequential(quantize(Tied()), quantize(nn.Linear(101, 50), bits=4))
    torch.save((model, model.state_dict(), model(TOKENS)), tmp_path / "model.pt")
    torch.export.save(torch.export.export(model, (TOKENS,)), tmp_path / "model.pt2")
    run_program(
        """
import os, sys
os.environ["ONEDNN_MAX_CPU_ISA"] = "SSE41"
import torch
from small_models import error
model, state, expected = torch.load(sys.argv[1] + "/model.pt", weights_only=False)
torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
for run in (model, torch.export.load(sys.argv[1] + "/model.pt2").module()):
    assert error(run(torch.arange(15).view(3, 5)), expected) < 1e-3
""",
        tmp_path,
    )


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
def test_export_holds_each_weight_once(bits, strict):
    model = Tied()
    model.hidden = nn.Sequential(model.hidden, model.hidden)
    quantize(model, bits)
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (TOKENS,), dynamic_shapes=shapes, strict=strict)
    matrices = {t.data_ptr() for t in program.constants.values() if t.numel() > 1000}
    assert len(matrices) == 2
    expected = model(TOKENS[:2])
    del model
    assert torch.equal(program.module()(TOKENS[:2]), expected)


def test_compile_makes_one_graph_that_follows_new_weights():
    model, other = quantize(Tied()), quantize(Tied())
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    assert error(compiled(TOKENS), model(TOKENS)) < 1e-5
    model.load_state_dict(other.state_dict())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert error(compiled(TOKENS[:2]), other(TOKENS[:2])) < 1e-5


def test_a_compiled_model_refuses_only_the_backward_pass():
    model, x = quantize(perceptron(), bits=4), torch.randn(3, 70)
    with torch.enable_grad():
        y = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
        assert error(y.detach(), model(x).detach()) < 1e-3
        with pytest.raises(qfuse.UnsupportedError, match="gradient"):
            y.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_older_tracers_record_the_layers():
    model, x = quantize(perceptron()), torch.randn(3, 70)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none.
        assert torch.equal(torch.jit.trace(model, torch.ones(3, 70))(x), model(x))


def test_the_guides_example_runs_on_a_dask_cluster():
    page = (Path(__file__).parents[3] / "docs/guide/pytorch.md").read_text()
    example = re.search(r"^## Workers\n.*?```python\n(.*?)```", page, re.M | re.S)[1]
    run_program(f"""
{example}
torch.testing.assert_close(results, [model(batch) for batch in batches], rtol=0, atol=0)
""")
