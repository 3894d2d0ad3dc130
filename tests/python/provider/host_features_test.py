"""What a program may do with ONNX Runtime still works with the provider."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import qfuse.onnxruntime
from graphs import CONTRIB, Builder, Provided, assert_same, quiet_options, reference_session

u8, i8 = np.uint8, np.int8


def recoded(b, real):
    return b.DequantizeLinear(b.QuantizeLinear(real, 0.11, u8(100)), 0.11, u8(100))


def small_network(folder):
    b = Builder()
    x = recoded(b, b.Conv(b.real_input(u8, 1, 8, 9, 9), b.real_weights(u8, 16, 8, 3, 3)))
    x = recoded(b, b.MaxPool(x, kernel_shape=[2, 2]))
    x = recoded(b, b.Conv(x, b.real_weights(u8, 8, 16, 1, 1)))
    model = b.model(b.QuantizeLinear(b.GlobalAveragePool(x), 0.11, u8(100)))
    onnx.save(model, folder / "model.onnx")
    return b, folder / "model.onnx", reference_session(model).run(None, b.feed)[0]


def open_session(path, options, by_name):
    if not by_name:
        qfuse.onnxruntime.enable(options)
        return ort.InferenceSession(path, options, enable_fallback=False)
    qfuse.onnxruntime.register()
    return ort.InferenceSession(path, options, [qfuse.onnxruntime.PROVIDER], enable_fallback=False)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("way", ["saved.onnx", "saved.ort", "context", "compiled.onnx"])
def test_a_session_that_saves_its_model_opens(tmp_path, way, by_name):
    b, path, expected = small_network(tmp_path)
    options, saved = quiet_options(), tmp_path / way
    if way == "compiled.onnx":
        qfuse.onnxruntime.enable(options)
        ort.ModelCompiler(options, str(path)).compile_to_file(str(saved))
    else:
        if way == "context":
            options.add_session_config_entry("ep.context_enable", "1")
        else:
            options.optimized_model_filepath = str(saved)
        assert_same(open_session(path, options, by_name).run(None, b.feed)[0], expected)
    if way == "context":
        return
    options, report = quiet_options(), tmp_path / "report"
    options.add_session_config_entry("qfuse.report_file", str(report))
    assert_same(open_session(saved, options, by_name).run(None, b.feed)[0], expected)
    nodes = json.loads(report.read_text().splitlines()[0])["nodes"]
    products = [node for node in nodes if node["op"].endswith(("Conv", "Pool"))]
    assert [node["taken"] for node in products] == [True] * 4


def test_a_session_that_fails_to_open_leaves_the_saved_model_alone(tmp_path):
    b = Builder()
    model = b.model(b.MatMulInteger(b.input(b.codes(u8, 2, 8)), b.codes(u8, 8, 4)))
    model.graph.node.append(onnx.helper.make_node("Erf", ["bits"], ["no_kernel"]))
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("bits", onnx.TensorProto.UINT8, [1])
    )
    model.graph.output.append(onnx.ValueInfoProto(name="no_kernel"))
    model.opset_import[0].version = 10
    for name in ("saved.onnx", "saved.ort"):
        options = quiet_options()
        options.optimized_model_filepath = str(tmp_path / name)
        (tmp_path / name).write_text("an earlier model")
        with pytest.raises(Exception, match="Erf"):
            Provided(model, options=options)
        assert (tmp_path / name).read_text() == "an earlier model"


@pytest.mark.parametrize("role", ["weights", "zero point", "bias", "residual"])
def test_a_supplied_initializer_replaces_the_files(role):
    b = Builder()
    arrays = {"weights": b.codes(u8, 8, 4), "zero point": np.array(7, u8)}
    arrays |= {"bias": b.normal(4), "residual": b.normal(2, 3, 4)}
    names = {key: b.name_of(array) for key, array in arrays.items()}
    weights = b.DequantizeLinear(names["weights"], 0.01, names["zero point"])
    real = b.MatMul(b.real_input(u8, 2, 3, 8), weights)
    untouched = b.MatMulInteger(b.input(b.codes(u8, 2, 8)), b.codes(u8, 8, 4))
    model = b.model(b.Add(b.Add(real, names["bias"]), names["residual"]), untouched)
    supplied = np.asarray(arrays[role] // 2 + 1)
    value, options = ort.OrtValue.ortvalue_from_numpy(supplied), quiet_options()
    options.add_initializer(names[role], value)
    provided = Provided(model, options=options)
    assert "MatMulInteger" in provided.taken
    [constant] = [each for each in model.graph.initializer if each.name == names[role]]
    constant.CopyFrom(onnx.numpy_helper.from_array(supplied, constant.name))
    assert_same(provided.run(b.feed)[0], reference_session(model).run(None, b.feed)[0])


def fused_nodes(model, feed, folder):
    options = quiet_options()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    provided = Provided(model, options=options)
    outputs = provided.run(feed)
    events = json.loads(Path(provided.session.end_profiling()).read_text())
    providers = Counter(event.get("args", {}).get("provider") for event in events)
    return provided, outputs, providers[qfuse.onnxruntime.PROVIDER]


def test_a_long_network_has_many_places_at_which_a_run_can_be_cancelled(tmp_path):
    b = Builder()
    x = b.input(b.codes(u8, 1, 4, 5, 6))
    for _ in range(60):
        # Each layer permutes the channels, so nothing is rounded.
        weights = np.eye(4, dtype=u8)[b.random.permutation(4)].reshape(4, 4, 1, 1)
        x = b.QLinearConv(x, 1.0, u8(0), weights, 1.0, u8(0), 1.0, u8(0))
    model = b.model(x)
    provided, outputs, count = fused_nodes(model, b.feed, tmp_path)
    assert not provided.left
    assert count == 8
    np.testing.assert_array_equal(outputs[0], reference_session(model).run(None, b.feed)[0])
    assert len(list(tmp_path.glob("profile*"))) == 1


def test_only_layers_with_enough_work_become_ever_more_fused_nodes(tmp_path):
    b = Builder()
    x = b.input(b.normal(1, 4))
    for _ in range(100):
        x = b.Sin(b.DynamicQuantizeMatMul(x, b.codes(u8, 4, 4), 0.01, u8(128), domain=CONTRIB))
    large = b.MatMulInteger(b.input(b.codes(u8, 1, 256)), b.codes(u8, 256, 256))
    provided, _, count = fused_nodes(b.model(x, large), b.feed, tmp_path)
    assert count == 64
    assert "MatMulInteger" in provided.taken
    assert "too little work" in provided.left["DynamicQuantizeMatMul"]


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(("second_weights", "packs"), [(0, 1), (1, 2)])
def test_both_branches_of_an_if_share_equal_weights(tmp_path, in_blocks, second_weights, packs):
    b = Builder()
    x, branches = b.input(b.normal(2, 32)), {}
    weights = [b.name_of(b.codes(u8, *((4, 1, 16) if in_blocks else (32, 4)))) for _ in range(2)]
    for name, own in (("then_branch", weights[0]), ("else_branch", weights[second_weights])):
        if in_blocks:
            y = b.MatMulNBits(x, own, np.ones(4, "f"), K=32, N=4, block_size=32, domain=CONTRIB)
        else:
            y = b.DynamicQuantizeMatMul(x, own, 0.01, domain=CONTRIB)
        b.nodes[-1].output[0] = name
        branches[name] = onnx.helper.make_graph(
            [b.nodes.pop()], name, [], [onnx.ValueInfoProto(name=name)]
        )
    options = quiet_options()
    options.add_session_config_entry("qfuse.trace_file", str(tmp_path / "trace"))
    y = b.If(b.input(np.array(False)), **branches)
    assert len(Provided(b.model(y), options=options).taken) == 2
    events = [
        json.loads(line).get("event") for line in (tmp_path / "trace").read_text().splitlines()
    ]
    assert events.count("pack") == packs


def test_external_data_need_not_be_aligned(tmp_path):
    b = Builder()
    points = b.name_of(u8([[8], [3], [12]]))
    inputs = (
        b.input(b.normal(2, 32)),
        b.codes(u8, 3, 1, 16),
        b.normal(3, 1),
        points,
        "",
        b.normal(3),
    )
    model = b.model(b.MatMulNBits(*inputs, K=32, N=3, block_size=32, domain=CONTRIB))
    expected = reference_session(model).run(None, b.feed)[0]
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    options = quiet_options()
    options.add_session_config_entry("qfuse.report_file", str(tmp_path / "report"))
    [actual] = open_session(tmp_path / "model.onnx", options, False).run(None, b.feed)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    assert json.loads((tmp_path / "report").read_text())["nodes"][0]["taken"]


@pytest.mark.parametrize("key", ["report_file", "qfuse.report_file"])
def test_an_entry_is_also_a_provider_option(tmp_path, key, capfd):
    _, path, _ = small_network(tmp_path)
    qfuse.onnxruntime.register()
    provider = qfuse.onnxruntime.PROVIDER, {key: str(tmp_path / "report"), "thraeds": "2"}
    ort.InferenceSession(path, providers=[provider], enable_fallback=False)
    assert json.loads((tmp_path / "report").read_text())["nodes"][0]["taken"]
    assert "qfuse.thraeds is no setting" in capfd.readouterr().err
    with pytest.raises(Exception, match=r"qfuse\.threads is '-1'"):
        ort.InferenceSession(
            path, providers=[(provider[0], {"threads": "-1"})], enable_fallback=False
        )
