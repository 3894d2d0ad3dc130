"""`python -m qfuse.onnxruntime.migrate`, against released outputs and a float64 reference."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import qfuse.onnxruntime
from onnx import helper, numpy_helper
from qfuse.onnxruntime import migrate

RELEASED = Path(__file__).parents[2] / "compatibility/released"
OPERATORS = {
    "ConvToUInt8": np.uint8,
    "ConvToInt8": np.int8,
    "MatMulToUInt8": np.uint8,
    "MatMulToInt8": np.int8,
    "MatMulToInt32": np.int32,
    "MatMulToFloat": np.float32,
}
PRODUCTS = {"QLinearConv", "ConvInteger", "MatMulInteger"}
ROLES = ["input", "input_scale", "input_zero_point", "weights", "weight_scales", "bias"]


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the exit status and all that was printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["migrate", *map(str, arguments)])
        try:
            status = migrate.main()
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def migrated(command, tmp_path):
    def run(model):
        onnx.save(model, tmp_path / "old.onnx")
        (tmp_path / "new.onnx").unlink(missing_ok=True)
        status, text = command(tmp_path / "old.onnx", tmp_path / "new.onnx")
        assert status == 0, text
        return tmp_path / "new.onnx"

    return run


def outputs_of(path, feed, report=None):
    """With a file for its report, the provider is on."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if report:
        report.unlink(missing_ok=True)
        options.add_session_config_entry("qfuse.report_file", str(report))
        qfuse.onnxruntime.enable(options)
    session = ort.InferenceSession(path, options, enable_fallback=False)
    given = {each.name: feed[each.name] for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, given), strict=True))


def products_in(report):
    lines = map(json.loads, report.read_text().splitlines())
    nodes = (node for line in lines for node in line["nodes"])
    return [node for node in nodes if node["op"].rpartition(".")[2] in PRODUCTS]


def assert_same(actual, expected):
    """Sums are equal. Codes differ only by a rare tie, and floats only by their rounding."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    steps = np.abs(actual.astype(np.float64) - expected)
    if actual.dtype == np.float32:
        assert steps.max() <= 1e-6 * np.abs(expected).max()
    else:
        assert steps.max() <= (actual.itemsize == 1)
        assert np.count_nonzero(steps) <= 1 + steps.size // 100


def assert_gives_released_outputs(path, report=None):
    stored = np.load(RELEASED / "rewritten.npz")
    outputs = outputs_of(path, stored, report)
    assert len(outputs) == 8
    for name, actual in outputs.items():
        assert_same(actual, stored[name])


def test_a_released_model_gives_the_same_outputs_in_onnx_runtime_alone(migrated):
    old = onnx.load(RELEASED / "rewritten.onnx")
    assert {node.op_type for node in old.graph.node if node.domain == "qfuse"} == set(OPERATORS)
    path = migrated(old)
    assert_gives_released_outputs(path)
    new = onnx.load(path)
    assert "qfuse" not in {each.domain for each in (*new.opset_import, *new.graph.node)}
    read = {name for node in new.graph.node for name in node.input}
    assert {each.name for each in new.graph.initializer} <= read


def test_the_provider_takes_every_product_of_a_released_model(migrated, tmp_path):
    report = tmp_path / "report"
    assert_gives_released_outputs(migrated(onnx.load(RELEASED / "rewritten.onnx")), report)
    assert [node["taken"] for node in products_in(report)] == [True] * 11


class Case:
    """One custom operator with seeded operands."""

    def __init__(self, op, input_type=np.uint8, bias=None, at_run_time=False, seed=0):
        self.random = random = np.random.default_rng(seed)
        self.op, self.attributes = op, {}
        self.fed = ROLES[:3] if at_run_time else ROLES[:1]
        shape, weights = self._window() if op.startswith("Conv") else self._matrices()
        limits = np.iinfo(input_type)
        self.operands = {
            "input": random.integers(limits.min, limits.max + 1, shape, input_type),
            "input_scale": np.full([1] * random.integers(3), 0.02, np.float32),
            "input_zero_point": np.full([1] * random.integers(3), limits.min + 111, input_type),
            "weights": random.integers(-128, 128, weights, np.int8),
            "weight_scales": random.uniform(2e-3, 4e-3, random.choice([1, 6])).astype(np.float32),
        }
        if bias:
            self.operands["bias"] = random.normal(0, 9000 if bias == np.int32 else 1, 6).astype(
                bias
            )
        if op.endswith("Int8"):
            middle = np.iinfo(OPERATORS[op]).min + 125
            self.attributes |= {"output_scale": 0.0625, "output_zero_point": int(middle)}

    def _window(self):
        random, groups = self.random, int(self.random.choice([1, 2, 6]))
        self.attributes = {
            "strides": random.choice([1, 1, 2, 5], 2).tolist(),
            "dilations": random.choice([1, 1, 1, 2], 2).tolist(),
            "pads": random.integers(0, 3, 4).tolist(),
            "keep_size": int(random.integers(2)),
            "groups": groups,
        }
        return (2, *random.integers(6, 12, 2), 6), (6, 6 // groups, *random.integers(1, 4, 2))

    def _matrices(self):
        first, second = self.random.integers(2, size=2).tolist()
        self.attributes = {"transpose_input": first, "transpose_weights": second}
        batch = [2] * self.random.integers(3)
        return (*batch, *((40, 5) if first else (5, 40))), (6, 40) if second else (40, 6)

    def model(self):
        def declared(name, dtype, shape):
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, kind, shape)

        names, given = list(self.operands), self.operands
        shapes = {name: given[name].shape for name in names} | {
            "input": [None] * given["input"].ndim
        }
        node = helper.make_node(self.op, names, ["y"], "layer", domain="qfuse", **self.attributes)
        graph = helper.make_graph(
            [node],
            "case",
            [declared(name, given[name].dtype, shapes[name]) for name in self.fed],
            [declared("y", OPERATORS.get(self.op, np.uint8), None)],
            [numpy_helper.from_array(given[name], name) for name in names if name not in self.fed],
        )
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid("qfuse", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def expected(self):
        x, scale, point, weights, scales, *bias = (
            each.astype(np.float64) for each in self.operands.values()
        )
        x, unit, given = x - point.item(), scale.item() * scales, self.attributes
        if self.op.startswith("Conv"):
            sums = self._convolve(x, weights)
        else:
            x = x.swapaxes(-1, -2) if given["transpose_input"] else x
            sums = x @ (weights.T if given["transpose_weights"] else weights)
        if bias:
            sums += bias[0] if self.operands["bias"].dtype == np.int32 else bias[0] / unit
        dtype = OPERATORS[self.op]
        if dtype == np.float32:
            return (sums * unit).astype(dtype)
        if dtype != np.int32:
            sums = sums * unit / given["output_scale"] + given["output_zero_point"]
        return np.rint(sums).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def _convolve(self, x, weights):
        strides, dilations, pads = (self.attributes[k] for k in ("strides", "dilations", "pads"))
        size, span = np.array(x.shape[1:3]), (np.array(weights.shape[2:]) - 1) * dilations + 1
        if self.attributes["keep_size"]:
            total = np.maximum((-(-size // strides) - 1) * strides + span - size, 0)
            pads = [*(total // 2), *(total - total // 2)]
        x = np.pad(x, [(0, 0), pads[0::2], pads[1::2], (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, span, (1, 2))
        windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
        groups = self.attributes["groups"]
        parts = zip(np.split(windows, groups, 3), np.split(weights, groups), strict=True)
        return np.concatenate([np.tensordot(a, np.moveaxis(w, 0, -1), 3) for a, w in parts], -1)


KINDS = list(itertools.product([np.uint8, np.int8], [None, np.int32, np.float32], [False, True]))


@pytest.mark.parametrize("op", OPERATORS)
def test_every_operand_and_attribute(op, migrated, tmp_path):
    report = tmp_path / "report"
    for seed, kind in enumerate(KINDS * 4):
        print("seed", seed)
        case = Case(op, *kind, seed=seed)
        path = migrated(case.model())
        for provider in (None, report):
            assert_same(outputs_of(path, case.operands, provider)["y"], case.expected())
        assert [node["taken"] for node in products_in(report)] == [True], report.read_text()


@pytest.mark.parametrize("op", OPERATORS)
def test_a_bias_at_the_end_of_int32_does_not_wrap(op, migrated):
    case = Case(op, np.int8 if op.endswith("ToInt8") else np.uint8, np.int32)
    case.operands["bias"][:2] = 5 - 2**31, 2**31 - 5
    case.operands["weight_scales"] = np.array([1e-7, 1e-7, *[3e-3] * 4], np.float32)
    assert_same(outputs_of(migrated(case.model()), case.operands)["y"], case.expected())


def test_an_operator_in_a_branch_reads_the_constants_around_it(migrated):
    case = Case("MatMulToFloat", bias=np.float32)
    model = case.model()
    graph = model.graph
    branch = helper.make_graph(graph.node, "branch", [], graph.output)
    weights = graph.initializer.pop(2)
    del graph.node[:]
    graph.node.append(helper.make_node("Constant", [], ["weights"], value=weights))
    graph.node.append(helper.make_node("If", ["c"], ["z"], then_branch=branch, else_branch=branch))
    graph.input.append(helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, []))
    graph.output[0].name = "z"
    feed = case.operands | {"c": np.array(True)}
    assert_same(outputs_of(migrated(model), feed)["z"], case.expected())


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_external_data_stays_external_and_is_never_replaced(command, tmp_path):
    case = Case("MatMulToInt32")
    case.attributes = {"transpose_input": 0, "transpose_weights": 0}
    case.operands["input"] = case.random.integers(0, 256, (3, 400), np.uint8)
    case.operands["weights"] = case.random.integers(-128, 128, (400, 6), np.int8)
    old, elsewhere = tmp_path / "old.onnx", tmp_path / "elsewhere"
    onnx.save(case.model(), old, save_as_external_data=True, location="new.onnx.data")
    elsewhere.mkdir()
    before = files_in(tmp_path)

    status, text = command(old, tmp_path / "new.onnx")
    assert (status, "new.onnx.data exists" in text) == (2, True)
    assert command(old, elsewhere / "new.onnx")[0] == 0
    assert files_in(tmp_path) == before
    assert set(files_in(elsewhere)) == {"new.onnx", "new.onnx.data"}

    (tmp_path / "new.onnx.data").unlink()
    assert_same(outputs_of(elsewhere / "new.onnx", case.operands)["y"], case.expected())
    status, text = command(old, tmp_path / "new.onnx")
    assert (status, "cannot read" in text) == (2, True)


def test_bad_files_are_named_and_nothing_changes(command, tmp_path):
    def save(name, edit):
        model = Case("MatMulToFloat").model()
        edit(model)
        onnx.save(model, tmp_path / name)

    save("good", lambda model: None)
    save("plain", lambda model: setattr(model.graph.node[0], "domain", ""))
    save("later", lambda model: setattr(model.opset_import[1], "version", 2))
    save("odd", lambda model: model.graph.node.append(helper.make_node("Odd", ["y"], ["z"])))
    (tmp_path / "text").write_text("no model")
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("good")
    before = files_in(tmp_path)
    for old, new, words in (
        ("absent", "new", "cannot read"),
        ("text", "new", "cannot read"),
        ("empty", "new", "it has no graph"),
        ("plain", "new", "needs no migration"),
        ("later", "new", "has version 2, expected 1"),
        ("odd", "new", "ONNX Runtime refuses the migrated model"),
        ("good", "good", "exists, expected a new file"),
        ("good", "link", "exists, expected a new file"),
        ("good", "absent/new", "cannot write"),
    ):
        status, text = command(tmp_path / old, tmp_path / new)
        assert (status, words in text) == (2, True), text
        assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("op", "PoolToInt8", "the operator is unknown"),
        ("fed", ["input", "weights"], "weights is computed at run time"),
        ("input", np.ones((1, 9, 9, 6), np.float32), "input is float32, expected uint8 or int8"),
        ("input_scale", np.ones(2, np.float32), "input_scale has 2 elements, expected 1"),
        ("input_zero_point", np.array(-1, np.int8), "input_zero_point is -1"),
        ("weights", np.ones((6, 6), np.int8), "weights has shape [6, 6], expected 4 axes"),
        ("weights", np.ones((6, 6, 1, 1), np.uint8), "weights is uint8, expected int8"),
        ("weight_scales", np.ones(4, np.float32), "weight_scales has 4 elements, expected 1 or 6"),
        ("bias", np.ones(5, np.int32), "bias has 5 elements, expected 6"),
        ("strides", None, "strides is missing"),
        ("strides", [0, 1], "strides is [0, 1], expected 2 integers of at least 1"),
        ("groups", 4, "groups is 4"),
        ("output_scale", 0.0, "output_scale is 0.0"),
        ("output_zero_point", 256, "output_zero_point is 256"),
    ],
)
def test_a_malformed_node_is_named(name, value, words, command, tmp_path):
    case = Case("ConvToUInt8", bias=np.int32)
    holder = next(each for each in (case.operands, case.attributes, vars(case)) if name in each)
    holder[name] = value
    onnx.save(case.model(), tmp_path / "old.onnx")
    status, text = command(tmp_path / "old.onnx", tmp_path / "new.onnx")
    assert (status, f"node 'layer', {words}" in text) == (2, True), text
    assert set(files_in(tmp_path)) == {"old.onnx"}
