"""What quantize() replaces, and what the new layers compute and refuse."""

import copy
import weakref

import pytest
import qfuse
import qfuse.torch
import torch
from qfuse.torch import QuantizedLinear, TiedEmbedding, TiedLinear, quantize, report
from small_models import Tied, error, perceptron, run_program, weights_in
from torch import nn

SETTINGS = [(bits, kind) for bits in (8, 4) for kind in ("row", "block", "unquantized")]


@pytest.mark.parametrize(("bits", "granularity"), SETTINGS)
@pytest.mark.parametrize("shape", [(70, 83), (256, 32), (128, 47)])
def test_a_layer_multiplies_by_the_weights_that_it_saves(bits, granularity, shape):
    original = nn.Linear(*shape)
    layer = quantize(original, bits, input_granularity=granularity)
    weights = weights_in(layer.state_dict())
    assert error(weights, original.weight) < (0.006 if bits == 8 else 0.08)
    assert error(layer.weight + 0, weights) < 1e-7
    # Each block spans -127 to 127 and one value is -128 or none, so no input is rounded.
    x = torch.randint(-127, 128, (37, shape[0])).float()
    x[:, ::32] = 127
    x[:, 1] = -128 if granularity == "row" else -127
    assert error(layer(x), x.double() @ weights.T + original.bias) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("bits", [8, 4])
def test_any_float_type_shape_and_strides(dtype, bits):
    original = nn.Linear(70, 83).to(dtype)
    layer = quantize(original, bits)
    weights = weights_in(layer.state_dict())
    big = torch.randn(4, 70, 3, 141).to(dtype)
    row = big[0, 0, 0, :70]
    for x in (row, big[..., 1::2], big[..., 1:71], big.transpose(1, 3), row.expand(2, 5, 70)):
        y = layer(x)
        assert y.dtype == dtype and y.is_contiguous()
        assert error(y, x.double() @ weights.T + original.bias) < 0.015
    assert layer(big[:0, ..., :70]).shape == (0, 70, 3, 83)


def test_a_token_does_not_depend_on_its_neighbours():
    model, x = quantize(perceptron()), torch.randn(9, 70)
    alone = model(x[:1])
    x[1], x[2] = 1e6, torch.nan
    together = model(x)
    assert error(together[:1], alone) < 1e-5 and together[2].isnan().all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(2, 70, dtype=torch.float64), "input is Tensor of torch.float64, expected"),
        (torch.ones(2, 70, dtype=torch.int8), "input is Tensor of torch.int8, expected"),
        (torch.ones(2, 71), r"input has shape \[2, 71\], expected 70 features"),
        (torch.ones(()), r"input has shape \[\]"),
        (torch.ones(2, 70, device="meta"), "input is on meta, expected the CPU"),
    ],
)
def test_bad_input(x, message):
    for layer in (quantize(nn.Linear(70, 83)), quantize(Tied()).head):
        with pytest.raises(qfuse.Error, match=message):
            layer(x)


@pytest.mark.parametrize(
    "options",
    [{"bits": 5}, {"bits": 8.0}, {"filter": "0"}, {"input_granularity": "x"}, {"attention": "no"}],
)
def test_bad_options_change_nothing(options):
    model = perceptron()
    with pytest.raises(qfuse.InvalidArgumentError) as caught:
        quantize(model, **options)
    assert [caught.value.argument] == list(options)
    assert type(model[0]) is nn.Linear


def test_layers_are_replaced_in_place_and_the_floats_are_freed():
    model = perceptron()
    model.append(nn.Linear(50, 83)).append(model[2])
    x = torch.randn(5, 70)
    expected, floats = model(x), weakref.ref(model[0].weight)
    assert quantize(model) is model
    assert floats() is None
    assert isinstance(model[2], QuantizedLinear) and model[4] is model[2]
    assert not model[0].training and model[3].training
    assert error(model(x), expected) < 0.03
    before = model[0]
    assert quantize(model, bits=4)[0] is before
    alive = weakref.ref(model)
    del model
    assert alive() is None


def test_the_report_says_why_a_layer_stays():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    names = ["plain", "filter", "hooks", "NaN", "float64", "meta", "tied"]
    model = nn.ModuleDict({name: nn.Linear(64, 64) for name in names})
    model.update({"small": nn.Linear(512, 2), "Doubled": Doubled(64, 64)})
    model["hooks"].register_forward_hook(lambda *_: None)
    model["NaN"].weight[5, 5] = torch.nan
    model["float64"].double()
    model["meta"].to("meta")
    model.table = model["tied"].weight
    before = dict(model)
    found = report(quantize(model, filter=lambda name, layer: name != "filter"))
    assert found.quantized == {"plain": 8}
    assert found.skipped.keys() == before.keys() - {"plain"}
    for name, reason in found.skipped.items():
        assert name in reason and model[name] is before[name]
        assert f"{reason}: {name}" in str(found)


@pytest.mark.parametrize("bits", [8, 4])
def test_tied_weights_are_stored_once(bits):
    original, tokens = Tied(), torch.randint(101, (3, 5))
    model = quantize(copy.deepcopy(original), bits)
    assert isinstance(model.embedding, TiedEmbedding) and isinstance(model.head, TiedLinear)
    state = model.state_dict()
    assert [key for key in state if key.startswith("head")] == ["head.bias"]
    weights = weights_in(state, "embedding.")
    assert error(weights, original.head.weight) < 0.012
    assert error(model.embedding(tokens), weights[tokens]) < 1e-7
    for x in (torch.randn(70), torch.randn(2, 40, 70)):
        assert error(model.head(x), x.double() @ weights.T + original.head.bias) < 0.012
    with pytest.raises(IndexError):
        model(torch.tensor([101]))


def test_a_tie_stays_if_the_filter_leaves_out_its_linear_layer():
    model = quantize(Tied(), filter=lambda name, _: name != "head")
    assert model.head.weight is model.embedding.weight


def test_weight_and_bias_can_be_read_but_not_written():
    original = nn.Linear(70, 83)
    layer = quantize(original)
    assert layer.weight.shape == (83, 70) and layer.weight.dtype == torch.float32
    assert torch.equal(layer.bias, original.bias)
    x = torch.randn(3, 70)
    assert error(nn.functional.linear(x, layer.weight, bias=layer.bias), original(x)) < 0.01
    assert error(torch.cat([layer.weight, layer.weight.T.T]), original.weight.repeat(2, 1)) < 0.01
    assert error(layer.weight[2:9, 1:].clone(), original.weight[2:9, 1:]) < 0.01
    for write in (
        lambda: layer.weight.zero_(),
        lambda: layer.bias.data.fill_(1),
        lambda: layer.weight[:50].zero_(),
        lambda: layer.weight.data[3].mul_(2),
        lambda: layer.weight.__setitem__(0, 1),
        lambda: nn.init.normal_(layer.weight),
        lambda: setattr(layer.weight, "data", original.weight),
        lambda: setattr(layer, "weight", original.weight),
    ):
        with pytest.raises(qfuse.UnsupportedError, match="cannot be changed"):
            write()


def test_a_float_state_is_refused_with_its_bias():
    layer = quantize(nn.Linear(70, 83))
    bias = layer.bias.clone()
    with pytest.raises(RuntimeError, match="weight is in float"):
        layer.load_state_dict(nn.Linear(70, 83).state_dict(), strict=False)
    assert torch.equal(layer.bias, bias)


def test_pytorchs_own_transformer_runs_its_quantized_layers():
    block = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = nn.TransformerEncoder(block, 2).eval()
    x, padding = torch.randn(2, 9, 64), torch.arange(9) >= torch.tensor([[9], [6]])
    expected = model(x, src_key_padding_mask=padding)
    assert len(report(quantize(model)).quantized) == 4
    assert 0 < error(model(x, src_key_padding_mask=padding)[:, :6], expected[:, :6]) < 0.02


def test_only_asking_for_a_gradient_is_an_error():
    for model, x in ((perceptron(), torch.randn(3, 70)), (Tied().eval(), torch.tensor([1, 2]))):
        expected = quantize(model, filter=lambda name, _: name != "hidden")(x)
        with torch.enable_grad():
            y = model(x)
            assert torch.equal(y, expected)
            with pytest.raises(qfuse.UnsupportedError, match="gradient"):
                y.sum().backward()


def test_a_head_can_be_trained_on_a_frozen_model():
    body, head = quantize(perceptron()).requires_grad_(False), nn.Linear(50, 1)
    x = torch.randn(3, 70)
    with torch.enable_grad():
        head(body(x)).sum().backward()
    torch.testing.assert_close(head.weight.grad[0], body(x).sum(0))


def test_moves():
    model = copy.deepcopy(quantize(nn.Sequential(nn.LayerNorm(70), perceptron())))
    x = torch.randn(3, 70)
    expected = model(x)
    for target, message in (("meta", "device is meta"), (torch.float64, "dtype is torch.float64")):
        for module in (model, model[1][0]):
            with pytest.raises(qfuse.UnsupportedError, match=message):
                module.to(target)
    assert torch.equal(model.cpu()(x), expected)
    assert model.bfloat16() is model and model[1][0].weight.dtype == torch.bfloat16
    assert error(model(x.bfloat16()), expected) < 0.03


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(250, n) for n in (64, 32, 32))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_projections_never_use_stale_codes(bits, mode):
    model = Projections()
    alone = [quantize(layer, bits) for layer in model.children()]
    layers = list(quantize(model, bits).children())

    def check(index, x):
        assert error(layers[index](x), alone[index](x)) < 1e-5

    with mode():
        x = torch.randn(2, 150, 250)
        for index in (0, 1, 2, 0):
            check(index, x)
        check(1, x.neg_())
        check(2, torch.randn_like(x))
        check(0, x)
        x.numpy()[:] *= -1
        check(0, x)


def test_layers_run_on_pytorchs_threads(tmp_path):
    run_program(
        """
import json, os, sys, threading
os.environ["QFUSE_TRACE"] = sys.argv[1]
import torch, qfuse.torch
torch.set_num_threads(3)
torch.ones(1 << 22).sum()
threads = len(os.listdir("/proc/self/task"))
layer, x = qfuse.torch.quantize(torch.nn.Linear(512, 512)), torch.randn(300, 512)
expected = layer(x)
assert len(os.listdir("/proc/self/task")) == threads
torch.set_num_threads(1)
assert torch.equal(layer(x), expected)
torch.set_num_threads(5)
other = threading.Thread(target=layer, args=(x,))
other.start()
other.join()
""",
        trace := tmp_path / "trace.jsonl",
    )
    runs = [line for line in trace.read_text().splitlines() if '"run"' in line and "M=300" in line]
    assert [run.split("threads=")[1][0] for run in runs] == ["3", "1", "5"]
