"""Weight files, warm-up files and totals."""

import gc
import mmap
import subprocess
import sys

import numpy as np
import pytest
import qfuse

RANDOM = np.random.default_rng(0)
REALS = RANDOM.normal(size=(5, 64)).astype(np.float32)
IMAGE = RANDOM.integers(0, 256, (1, 6, 5, 8), np.uint8)


def codes(*shape, dtype=np.int8):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def blocks():
    scales = RANDOM.uniform(0.01, 0.02, (19, 2)).astype(np.float32)
    return qfuse.BlockWeights(
        codes(19, 2, 16, dtype=np.uint8),
        64,
        19,
        scales=scales,
        zero_points=codes(19, 1, dtype=np.uint8),
    )


SCALES = qfuse.Quantization(RANDOM.uniform(0.01, 0.02, 19).astype(np.float32), 100)
GATE = {"activation": "silu", "gate_bias": REALS[0, :19].copy()}
# The class, its arguments and an input.
OPS = {
    "per row": (
        qfuse.MatMul,
        [codes(64, 19, dtype=np.uint8), SCALES],
        {"varying_rows": True},
        REALS,
    ),
    "per block": (
        qfuse.MatMul,
        [codes(64, 19, dtype=np.uint8), SCALES],
        {"input_granularity": "block"},
        REALS,
    ),
    "gated": (qfuse.MatMul, [codes(64, 19)], GATE | {"gate": codes(64, 19)}, REALS),
    "4 bits": (qfuse.MatMul, [blocks()], {"bias": REALS[1, :19].copy()}, REALS),
    "gated 4 bits": (qfuse.MatMul, [blocks()], GATE | {"gate": blocks()}, REALS),
    "convolution": (
        qfuse.Convolution,
        [codes(3, 3, 8, 4)],
        {"padding": "same", "activation": (-5, 9000.5)},
        IMAGE,
    ),
    "transposed": (
        qfuse.TransposedConvolution,
        [codes(3, 4, 5, 8)],
        {"strides": 2, "padding": 1, "output_padding": 1},
        IMAGE,
    ),
    "größer": (
        qfuse.TransposedConvolution,
        [codes(3, 3, 3, 8)],
        {"strides": 2, "groups": 2},
        IMAGE,
    ),
}


def make_all(context):
    return {
        name: kind(*weights, **options, context=context, name=name)
        for name, (kind, weights, options, _) in OPS.items()
    }


def run_all(ops):
    return {name: op(OPS[name][3]).tolist() for name, op in ops.items()}


@pytest.fixture
def saved(tmp_path):
    context = qfuse.Context(1, trace_file=tmp_path / "trace", reproducible=True)
    ops = make_all(context)
    results = run_all(ops)
    context.save_weights(tmp_path / "weights", "model")
    return tmp_path / "weights", results


def test_a_second_start_neither_packs_nor_misses(saved, tmp_path):
    path, results = saved
    warmup = tmp_path / "warmup"
    command = [sys.executable, "-m", "qfuse", "profile", tmp_path / "trace", "--warmup", warmup]
    subprocess.run(command, check=True, capture_output=True)
    context = qfuse.Context(1, weight_file=path, warmup_file=warmup, reproducible=True)
    file = qfuse.WeightFile(path, "model")
    assert file.names == list(OPS)
    assert run_all({name: file.load(name, context) for name in file.names}) == results
    assert run_all(make_all(context)) == results
    stats = context.cache_stats()
    assert (stats.packs, stats.misses) == (0, 0), context.warmup_report()
    assert stats.loads > stats.warmed > 0
    assert "is in use" in context.weight_file_report()


def test_another_instruction_set_packs_again(saved, monkeypatch):
    path, results = saved
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    monkeypatch.setenv("PYTHONPATH", __file__.rpartition("/")[0])
    script = (
        "import sys, qfuse, warm_test as t;"
        "c = qfuse.Context(1, weight_file=sys.argv[1], reproducible=True);"
        "f = qfuse.WeightFile(sys.argv[1], 'model');"
        "print(t.run_all({name: f.load(name, c) for name in f.names}), c.cache_stats().loads);"
        "print(c.weight_file_report())"
    )
    lines = subprocess.check_output(
        [sys.executable, "-Bc", script, path], encoding="utf-8"
    ).splitlines()
    assert lines[0] == f"{results} 0"
    assert "it was packed for" in lines[1]


def mapped(path):
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


@pytest.mark.parametrize(
    "read", [mapped, lambda path: path.read_bytes(), lambda path: np.fromfile(path, np.uint8)]
)
def test_ops_keep_their_buffer_alive(saved, read):
    path, results = saved
    context = qfuse.Context(1, reproducible=True)
    ops = {name: qfuse.WeightFile(read(path), "model").load(name, context) for name in OPS}
    gc.collect()
    assert run_all(ops) == results
    assert all(type(op) is OPS[name][0] for name, op in ops.items())


def test_refusals_name_the_argument(saved):
    path, _ = saved
    for argument, call in [
        ("model", lambda: qfuse.WeightFile(path, "other")),
        ("source", lambda: qfuse.WeightFile(5)),
        ("name", lambda: qfuse.WeightFile(path, "model").load("absent")),
        ("name", lambda: qfuse.WeightFile(path, "model").load([])),
        ("name", lambda: qfuse.MatMul(codes(2, 2), name=5)),
        ("keep_totals", lambda: qfuse.Context().totals()),
    ]:
        with pytest.raises(qfuse.Error, match=argument):
            call()


def test_totals_are_by_layer():
    context = qfuse.Context(keep_totals=True)
    layer = qfuse.MatMul(codes(64, 3), context=context, name="head")
    with qfuse.layer_name("norm"):
        layer(*qfuse.quantize_dynamic(REALS, context=context))
    for _ in range(2):
        qfuse.quantize_dynamic(REALS, context=context)
    runs = {total.layer: total.events for total in context.totals() if total.kind == "run"}
    assert runs == {"head": 1, "norm": 1, "": 2}
