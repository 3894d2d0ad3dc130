"""Attention in the provider, against ONNX Runtime alone."""

import collections
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from graphs import CONTRIB, Builder, Provided, quiet_options, reference_session, relative_error
from random_attention import ATTENTION_STAGES, LOWEST, ints
from random_graphs_test import check_graph

u8, i8, f32 = np.uint8, np.int8, np.float32
ACCURACY = 1e-3
TAKEN = {
    "spelled": "Softmax IsNaN Where Expand Neg Split Slice Concat Shape Gather Pow Sqrt Equal",
    "between_layers": "Shape Slice Squeeze Sub Div Reshape Tanh Sigmoid",
    "standard": "Attention",
    "multi_head": "MultiHeadAttention",
    "projecting": "Attention QAttention",
    "group_query": "GroupQueryAttention",
}


def check_stage(stage, seeds):
    counts = collections.Counter()
    for seed in seeds:
        try:
            check_graph(seed, counts, [stage])
        except Exception as error:
            raise AssertionError(f"{stage.__name__} with the seed {seed} fails") from error
    assert counts["runs"] > 2 * len(seeds), counts
    # It folds Shape nodes into the stale sizes that a model declares.
    assert counts["runs that ONNX Runtime's optimizer spoils"] < counts["runs"] / 6, counts
    assert not set(TAKEN[stage.__name__].split()) - counts.keys(), counts
    return counts


@pytest.mark.parametrize("stage", dict.fromkeys(ATTENTION_STAGES))
def test_random_attention_runs_as_without_the_provider(stage):
    check_stage(stage, range(60))


def projected(b, x, width, columns):
    codes, scale, point = b.DynamicQuantizeLinear(x, outputs=3)
    sums = b.MatMulInteger(codes, b.codes(u8, width, columns), point, u8(128))
    return b.Mul(b.Cast(sums, to=1), b.Mul(scale, f32(0.02 / width**0.5)))


def assert_accurate(b, *outputs, opset=21, threads=1):
    model = b.model(*outputs, opset=opset)
    provided = Provided(model, threads)
    wanted = reference_session(model).run(None, b.feed)
    for actual, expected in zip(provided.run(b.feed), wanted, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert expected.size == 0 or relative_error(actual, expected) < ACCURACY
    return provided


def fused_nodes(model, feed, folder):
    options = quiet_options()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    provided = Provided(model, options=options)
    provided.run(feed)
    events = json.loads(Path(provided.session.end_profiling()).read_text())
    return [each["args"]["provider"] for each in events if each["name"].endswith("_kernel_time")]


def old_layer(b, tokens):
    """As exported for opset 11, where a size comes from Shape, Gather and Unsqueeze."""

    def reshaped(x, *last):
        sizes = [b.Unsqueeze(b.Gather(b.Shape(x), np.int64(axis)), axes=[0]) for axis in (0, 1)]
        return b.Reshape(x, b.Concat(*sizes, ints(*last), axis=0))

    x = b.input(b.normal(2, tokens, 48), ["batch", "tokens", 48])
    mask = b.input(np.where(b.normal(2, 1, 1, tokens) > 0, LOWEST, 0), ["batch", 1, 1, "tokens"])
    b.feed[mask][1] = LOWEST  # Such an item attends to all keys alike.
    codes, scale, point = b.DynamicQuantizeLinear(x, outputs=3)
    heads = []
    for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]):
        sums = b.MatMulInteger(codes, b.codes(u8, 48, 48), point, u8(128))
        real = b.Mul(b.Cast(sums, to=1), b.Mul(scale, f32(b.random.uniform(0.002, 0.003))))
        heads.append(b.Transpose(reshaped(real, 3, 16), perm=order))
    weights = b.Softmax(b.Add(b.Div(b.MatMul(*heads[:2]), 4.0), mask), axis=3)
    return reshaped(b.Transpose(b.MatMul(weights, heads[2]), perm=[0, 2, 1, 3]), 48)


@pytest.mark.parametrize(("tokens", "threads"), [(1, 1), (7, 1), (300, 3)])
def test_a_layer_with_shape_arithmetic_is_one_fused_node(tokens, threads, tmp_path):
    b = Builder()
    output = old_layer(b, tokens)
    assert not assert_accurate(b, output, opset=11, threads=threads).left
    model = b.model(projected(b, output, 48, 48), opset=11)
    assert fused_nodes(model, b.feed, tmp_path) == ["QfuseExecutionProvider"]


@pytest.mark.parametrize(
    ("queries", "keys", "bias", "values", "opset", "axis"),
    [
        ((8,), (8, 5), (), (5, 3), 21, -1),
        ((2, 4, 8), (8,), (), (4,), 21, -1),
        ((4, 8), (8, 5), (2, 3, 1, 5), (5, 3), 21, -1),
        ((4, 8), (8, 5), (5,), (2, 5, 3), 21, -1),
        ((2, 1, 3, 4, 8), (2, 1, 8, 5), (2, 1, 1, 1, 1), (3, 5, 6), 21, -1),
        ((2, 4, 0), (2, 0, 5), (5,), (2, 5, 3), 21, -1),
        ((0, 4, 8), (0, 8, 5), (5,), (0, 5, 3), 21, -1),
        ((2, 4, 8), (2, 8, 5), (5,), (2, 5, 3), 11, 1),
        ((2, 4, 8), (2, 8, 5), (5,), (2, 5, 3), 13, 1),
        ((1, 2, 70_000), (1, 70_000, 3), (3,), (1, 3, 2), 21, -1),
    ],
)
def test_any_shapes_that_matmul_takes_are_finished(queries, keys, bias, values, opset, axis):
    b = Builder()

    def undeclared(shape, scale=1.0):
        name = b.input(np.asarray(b.normal(*shape, scale=scale)))
        b.inputs[-1].type.tensor_type.ClearField("shape")
        return name

    small = 1 / max(queries[-1], 1) ** 0.5
    scores = b.Add(b.MatMul(undeclared(queries, small), undeclared(keys)), undeclared(bias))
    output = b.MatMul(b.Softmax(scores, axis=axis), undeclared(values))
    other = projected(b, b.input(b.normal(1, 4)), 4, 4)
    assert "Softmax" in assert_accurate(b, output, other, opset=opset).taken


def test_a_bias_may_be_added_to_scores_in_another_shape(tmp_path):
    b = Builder()
    q, k, v = (b.input(b.normal(*shape)) for shape in ((2, 12, 8), (2, 8, 12), (2, 12, 8)))
    grid = b.Reshape(b.MatMul(q, k), ints(2, 3, 4, 3, 4))
    grid = b.Add(b.Add(grid, b.input(b.normal(2, 3, 4, 3, 1))), b.input(b.normal(2, 3, 4, 1, 4)))
    output = projected(b, b.input(b.normal(1, 4)), 4, 4)
    outputs = b.MatMul(b.Softmax(b.Reshape(grid, ints(2, 12, 12))), v), output
    assert not assert_accurate(b, *outputs).left
    options, trace = quiet_options(), tmp_path / "trace"
    options.add_session_config_entry("qfuse.trace_file", str(trace))
    Provided(b.model(*outputs), options=options).run(b.feed)
    assert '"key":"attention' in trace.read_text()


@pytest.mark.parametrize(("axis", "values"), [(-2, (2, 5, 3)), (1, (2, 5, 3)), (-1, (4, 2, 5, 3))])
def test_what_is_declared_to_be_no_attention_stays_with_onnx_runtime(axis, values):
    b = Builder()
    q, k, v = (b.input(b.normal(*shape)) for shape in ((2, 4, 8), (2, 8, 5), values))
    output = b.MatMul(b.Softmax(b.MatMul(q, k), axis=axis), v)
    assert "MatMul" in assert_accurate(b, output, projected(b, q, 8, 4)).left


def qdq_attention(b, scores_zero_point):
    def rounded(x, scale, point):
        return b.DequantizeLinear(b.QuantizeLinear(x, scale, u8(point)), scale, u8(point))

    heads = []
    for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]):
        x = b.real_input(u8, 1, 12, 32, scale=0.01, zero_point=120)
        x = rounded(b.Reshape(x, ints(1, 12, 2, 16)), 0.01, 120)
        heads.append(rounded(b.Transpose(x, perm=order), 0.01, 120))
    half = b.DequantizeLinear(u8(255), f32(0.5 / 255), u8(0))
    scores = b.MatMul(rounded(b.Mul(heads[0], half), 0.005, 120), heads[1])
    weights = rounded(b.Softmax(rounded(scores, 0.04, scores_zero_point)), 1 / 255, 0)
    return b.QuantizeLinear(b.MatMul(weights, heads[2]), 0.01, u8(128))


def test_qdq_attention_does_not_round_its_scores():
    b = Builder()
    provided = Provided(b.model(qdq_attention(b, 128)))
    assert not provided.left
    q, k, v = (0.01 * (x.reshape(12, 2, 16).swapaxes(0, 1) - 120.0) for x in b.feed.values())
    weights = np.exp(0.5 * q @ k.swapaxes(1, 2))
    expected = weights / weights.sum(axis=2, keepdims=True) @ v / 0.01 + 128
    assert np.abs(provided.run(b.feed)[0][0] - expected).max() < 0.6


def test_a_range_of_scores_that_stands_for_a_relu_is_kept():
    b = Builder()
    model = b.model(qdq_attention(b, 0))
    (actual,), (expected,) = Provided(model).run(b.feed), reference_session(model).run(None, b.feed)
    assert np.abs(actual.astype(int) - expected).max() <= 2


def test_a_float_model_stays_with_onnx_runtime():
    b = Builder()
    q, k, v = (b.input(b.normal(1, 8, 8)) for _ in range(3))
    node = b.MultiHeadAttention(q, k, v, num_heads=1, domain=CONTRIB)
    provided = Provided(b.model(b.MatMul(b.Softmax(b.MatMul(q, k)), node)))
    assert not provided.taken
    assert provided.left["MultiHeadAttention"] == "its graph has no quantized node"


def test_qattention_has_exact_sums():
    b = Builder()
    weights = np.full((16, 48), 127, i8)
    x, scale, point = b.DynamicQuantizeLinear(b.input(np.ones((1, 3, 16), f32)), outputs=3)
    inputs = x, weights, np.zeros(48, f32), scale, f32(1 / 127), "", point, i8(0)
    provided = Provided(b.model(b.QAttention(*inputs, num_heads=2, domain=CONTRIB)))
    assert not provided.left
    np.testing.assert_allclose(provided.run(b.feed)[0], 16, rtol=ACCURACY)


def decoder(b, dtype=f32, extra=(), **attributes):
    x = b.input(b.normal(1, 3, 128).astype(dtype), [1, "tokens", 128])
    pasts = [b.input(b.normal(1, 2, 9, 16).astype(dtype), [1, 2, "room", 16]) for _ in range(2)]
    lengths = b.input(np.array([6], np.int32), ["items"]), b.input(np.array(7, np.int32))
    angles = b.normal(16, 8)
    tables = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "domain": CONTRIB}
    inputs = x, "", "", *pasts, *lengths, *tables, *extra
    outputs = b.GroupQueryAttention(*inputs, outputs=3, **attributes)
    return b.model(*outputs, projected(b, b.input(b.normal(1, 4)), 4, 4))


@pytest.mark.parametrize("dtype", [f32, np.float16])
def test_a_cache_grows_in_its_own_buffer(dtype):
    b = Builder()
    model = decoder(b, dtype)
    provided, results = Provided(model), []
    assert not provided.left
    for session in (provided.session, reference_session(model)):
        feed, binding = {name: x.copy() for name, x in b.feed.items()}, session.io_binding()
        values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        output, keys, cached_values, _ = (each.name for each in session.get_outputs())
        binding.bind_output(output)
        binding.bind_ortvalue_output(keys, values["input1"])
        binding.bind_ortvalue_output(cached_values, values["input2"])
        session.run_with_iobinding(binding)
        results.append([binding.get_outputs()[0].numpy(), feed["input1"], feed["input2"]])
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < (ACCURACY if dtype == f32 else 3e-3)
    untouched = [0, 1, 2, 3, 7, 8]
    np.testing.assert_array_equal(results[0][1][:, :, untouched], b.feed["input1"][:, :, untouched])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("input3", np.array([9], np.int32), "seqlens_k has 9, expected 2 to 8"),
        ("input3", np.array([-5], np.int32), "seqlens_k has -5, expected 2 to 8"),
        ("input3", np.array([6, 6], np.int32), r"seqlens_k has shape \[2\], expected \[1\]"),
        ("input2", np.zeros((1, 2, 4, 16), f32), r"past_value has shape \[1, 2, 4, 16\]"),
    ],
)
def test_a_malformed_length_or_cache_is_named(name, value, message):
    b = Builder()
    with pytest.raises(Exception, match=message):
        Provided(decoder(b)).run(b.feed | {name: value})


@pytest.mark.parametrize(
    "unknown", [{"smooth_softmax": 1}, {"extra": ("", "", np.ones(4, f32))}], ids=str
)
def test_what_is_unknown_in_group_query_attention_is_declined(unknown):
    assert "GroupQueryAttention" in Provided(decoder(Builder(), **unknown)).left


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    for each in dict.fromkeys(ATTENTION_STAGES):
        print(each.__name__, check_stage(each, range(first, first + int(sys.argv[1]))))
