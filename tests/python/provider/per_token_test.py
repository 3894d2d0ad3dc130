"""The entry qfuse.per_token."""

import numpy as np
import pytest
from graphs import CONTRIB, Builder, Provided, quiet_options, reference_session, relative_error

u8, f32 = np.uint8, np.float32
WIDTH = 48


def per_token(model, value="1"):
    options = quiet_options()
    options.add_session_config_entry("qfuse.per_token", value)
    return Provided(model, options=options)


def layer(b, quantized, residual=None):
    codes, scale, point = quantized
    sums = b.MatMulInteger(codes, b.codes(u8, WIDTH, WIDTH), point, u8(128))
    real = b.Mul(b.Cast(sums, to=1), b.Mul(scale, f32(b.random.uniform(0.0015, 0.0025))))
    return b.Add(real, residual) if residual else real


def tokens(b):
    x = b.normal(3, 5, WIDTH) * b.random.uniform(0.01, 10, (3, 5, 1)).astype(f32)
    return b.input(x, ["batch", "tokens", WIDTH])


def assert_each_row_is_as_if_alone(b, model):
    ((name, x),) = b.feed.items()
    provided, alone = per_token(model), reference_session(model)
    assert not provided.left
    rows = [alone.run(None, {name: row}) for row in x.reshape(-1, 1, 1, WIDTH)]
    for actual, expected in zip(provided.run(b.feed), zip(*rows, strict=True), strict=True):
        for row, wanted in zip(actual.reshape(-1, WIDTH), expected, strict=True):
            assert relative_error(row, wanted.ravel()) < 2e-3


@pytest.mark.parametrize("readers", [1, 3, 40])
def test_each_token_gets_the_range_that_it_would_have_alone(readers):
    b = Builder()
    quantized = b.DynamicQuantizeLinear(tokens(b), outputs=3)
    assert_each_row_is_as_if_alone(b, b.model(*(layer(b, quantized) for _ in range(readers))))


def test_the_fused_operator_gets_a_range_for_each_token_too():
    b = Builder()
    weights = b.codes(u8, WIDTH, WIDTH), f32(0.01), u8(128)
    output = b.DynamicQuantizeMatMul(tokens(b), *weights, domain=CONTRIB)
    assert_each_row_is_as_if_alone(b, b.model(output))


def test_a_deep_model_does_not_depend_on_its_batch():
    b = Builder()
    x = tokens(b)
    for _ in range(30):
        x = layer(b, b.DynamicQuantizeLinear(x, outputs=3), x)
    model = b.model(x)
    first = {name: array[:1, :2] for name, array in b.feed.items()}
    effects = [
        relative_error(each.run(b.feed)[0][:1, :2], each.run(first)[0])
        for each in (per_token(model), Provided(model))
    ]
    assert effects[0] < 1e-5 < 1e-2 < effects[1]


@pytest.mark.parametrize("other", ["output", "sums", "later stage"])
def test_a_range_that_others_read_stays_one_for_the_tensor(other):
    b = Builder()
    quantized = codes, scale, point = b.DynamicQuantizeLinear(tokens(b), outputs=3)
    real = layer(b, quantized)
    if other == "sums":
        scale = b.MatMulInteger(codes, b.codes(u8, WIDTH, 4), point)
    model = b.model(real, layer(b, quantized, b.Sin(real)) if other == "later stage" else scale)
    for actual, expected in zip(
        per_token(model).run(b.feed), Provided(model).run(b.feed), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("shape", [(0, 2, WIDTH), (WIDTH,), (1, 1, WIDTH)])
def test_inputs_without_several_rows_run_as_before(shape):
    b = Builder()
    x = b.input(b.normal(*shape))
    model = b.model(layer(b, b.DynamicQuantizeLinear(x, outputs=3)))
    (actual,), (expected,) = per_token(model).run(b.feed), Provided(model).run(b.feed)
    np.testing.assert_allclose(actual, expected, atol=5e-3, strict=True)
