"""What spares small layers their fixed costs: kept plans, and steps within the fused node."""

import json

import numpy as np
import pytest
from graphs import CONTRIB, Builder, Provided, assert_same, quiet_options, reference_session

u8, f32 = np.uint8, np.float32


def test_plans_follow_the_shapes_of_each_run(tmp_path):
    b = Builder()
    x, added = (b.input(b.normal(1, 24), [rows, 24]) for rows in ("rows", "added"))
    codes, scale, point = b.DynamicQuantizeLinear(x, outputs=3)
    sums = b.MatMulInteger(codes, b.codes(u8, 24, 24), point, u8(128))
    model = b.model(b.Add(b.Mul(b.Cast(sums, to=1), b.Mul(scale, f32(0.01))), added))
    options, trace = quiet_options(), tmp_path / "trace"
    options.add_session_config_entry("qfuse.trace_file", str(trace))
    provided, reference = Provided(model, options=options), reference_session(model)
    assert not provided.left
    for rows, more in [(1, 1), (1, 5), *((n, n) for n in range(9)), (3, 1), (1, 1)] * 2:
        feed = {x: b.normal(rows, 24, scale=1 + rows), added: b.normal(more, 24)}
        assert_same(provided.run(feed)[0], reference.run(None, feed)[0])
    for _ in range(100):
        provided.run(feed)
    del provided
    events = [json.loads(line).get("event") for line in trace.read_text().splitlines()]
    assert 0 < events.count("hit") < 50


@pytest.mark.parametrize(
    ("op", "function"), [("Tanh", np.tanh), ("Sigmoid", lambda x: np.exp(-np.logaddexp(0, -x)))]
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_tanh_and_sigmoid_between_layers_have_the_accuracy_of_float(op, function):
    b = Builder()
    sizes = np.concatenate([np.logspace(-30, 38, 3000), np.linspace(0, 90, 9000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(f32).reshape(-1, 1)
    result = getattr(b, op)(b.input(x))
    layer = b.DynamicQuantizeMatMul(result, b.codes(u8, 1, 1), f32(1), domain=CONTRIB)
    provided = Provided(b.model(result, layer), threads=3)
    assert not provided.left
    np.testing.assert_allclose(provided.run(b.feed)[0], function(x.astype(float)), 1e-6, 1e-37)
