"""The session entries that make a second start quick."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
import qfuse.onnxruntime
from graphs import Builder


def small_model(seed):
    b = Builder(seed)
    image = b.Conv(b.real_input(np.uint8, 1, 8, 6, 6), b.real_weights(np.int8, 16, 8, 3, 3))
    rows = b.MatMul(b.real_input(np.uint8, 5, 32), b.real_weights(np.uint8, 32, 16))
    return b.model(image, rows).SerializeToString(), b.feed


def serve(seed=0, **entries):
    model, feed = small_model(seed)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    qfuse.onnxruntime.enable(options)
    for name, value in ({"threads": 2} | entries).items():
        options.add_session_config_entry(f"qfuse.{name}", str(value))
    session = ort.InferenceSession(model, options, enable_fallback=False)
    return [output.tolist() for output in session.run(None, feed)]


def profile(*arguments):
    command = [sys.executable, "-m", "qfuse", "profile", "--json", *arguments]
    return json.loads(subprocess.check_output(command))


def test_a_second_session_neither_packs_nor_misses(tmp_path):
    trace, weights, warmup, totals = (tmp_path / name for name in "abcd")
    expected = serve(trace_file=trace, weight_file=weights)
    first = profile(trace, "--warmup", warmup)
    assert first["misses"] == 2
    assert first["packing_ms"] > 0
    assert sorted(row["layer"] for row in first["hottest_layers"]) == ["Conv2", "MatMul5"]

    written = weights.stat().st_ino
    assert serve(weight_file=weights, warmup_file=warmup, totals_file=totals) == expected
    second = profile(totals)
    assert (second["misses"], second["packing_ms"], second["warmed"]) == (0, 0, 2)
    assert weights.stat().st_ino == written


def test_a_foreign_or_damaged_weight_file_is_replaced(tmp_path, capfd):
    weights = tmp_path / "weights"
    serve(seed=1, weight_file=weights)
    assert serve(weight_file=weights) == serve()
    good = weights.read_bytes()
    weights.unlink()
    weights.write_bytes(good[:-10])
    assert serve(weight_file=weights) == serve()
    assert "cut off" in capfd.readouterr().err
    assert weights.read_bytes() == good


@pytest.mark.parametrize("entry", ["weight_file", "totals_file", "trace_bytes"])
def test_a_file_of_another_kind_is_refused_and_kept(tmp_path, entry):
    other = tmp_path / "model.onnx"
    other.write_text("precious")
    with pytest.raises(Exception, match=f"qfuse.{entry} is"):
        serve(**{entry: other})
    assert other.read_text() == "precious"
