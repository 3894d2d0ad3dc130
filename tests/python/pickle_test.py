"""Pickles, copies, and workers of multiprocessing."""

import copy
import functools
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import qfuse
from cases import check_outputs
from tf_module_test import CASES, arguments_of
from warm_test import OPS, REALS, blocks, codes, make_all, run_all

HERE = Path(__file__).parent


def through_pickle(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


CLONES = [through_pickle, functools.partial(through_pickle, protocol=2), copy.deepcopy, copy.copy]


@pytest.mark.parametrize("clone", CLONES)
def test_every_op_comes_back_whether_it_has_run_or_not(clone):
    ops = make_all(qfuse.Context(1, reproducible=True))
    unpacked = clone(ops)
    results = run_all(ops)
    packed = {name: clone(op) for name, op in ops.items()}
    del ops
    gc.collect()
    assert run_all(unpacked) == run_all(packed) == run_all(clone(packed)) == results
    assert all(type(op) is OPS[name][0] for name, op in packed.items())


@pytest.mark.parametrize("route", ["highway", "onednn"])
@pytest.mark.parametrize("columns", [0, 1, 19])
def test_the_sums_of_a_pickled_op_are_exact(route, columns):
    w, x, context = codes(40, columns), codes(3, 40, dtype=np.uint8), qfuse.Context(route=route)
    cases = [(qfuse.MatMul(w.T.copy(), transpose_weights=True, context=context), x)]
    if columns > 0:
        convolution = qfuse.Convolution(w.reshape(1, 1, 40, columns), context=context)
        cases.append((convolution, x.reshape(1, 1, 3, 40)))
    for op, given in cases:
        op(given, dtype="int32")
        sums = through_pickle(op)(given, dtype="int32")
        assert np.array_equal(sums.reshape(3, columns), x.astype(int) @ w)


@pytest.mark.parametrize(
    ("op", "case"),
    [c for c in CASES if "outputs" in c.values[1] and ("Conv" in c.id or "MatMul" in c.id)],
)
def test_tensorflows_prepared_ops(op, case):
    kind = getattr(qfuse.tf, op.replace("Quantized", "Prepared"))
    prepared = kind(**arguments_of(kind, case))
    # From the second round on, the weights have been packed.
    for clone in CLONES:
        prepared = clone(prepared)
        check_outputs(case, prepared(**arguments_of(prepared, case)))


def test_a_pickle_is_the_same_after_packing_and_on_another_instruction_set():
    ops = make_all(qfuse.Context(1))
    before = pickle.dumps(ops)
    run_all(ops)
    assert pickle.dumps(ops) == before
    script = (
        "import pickle, sys, qfuse, warm_test as t;"
        "ops = t.make_all(qfuse.Context(1)); t.run_all(ops);"
        "sys.stdout.buffer.write(pickle.dumps(ops))"
    )
    other = os.environ | {"ONEDNN_MAX_CPU_ISA": "SSE41"}
    theirs = subprocess.check_output([sys.executable, "-Bc", script], env=other, cwd=HERE)
    assert theirs == before


def test_the_weights_exist_once():
    weights = codes(512, 512)
    tracemalloc.start()
    op = qfuse.MatMul(weights.copy())
    op.plan((1, 512))
    assert len(pickle.dumps(op)) < 1.1 * weights.size
    restored = through_pickle(op)
    restored.plan((1, 512))
    gc.collect()
    held_by_python = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_by_python < 0.1 * weights.size
    assert restored.weight_bytes == op.weight_bytes < 1.5 * weights.size


def test_a_weight_file_goes_by_path_and_its_ops_by_value(tmp_path, monkeypatch):
    context = qfuse.Context(1, reproducible=True)
    ops = make_all(context)
    results = run_all(ops)
    monkeypatch.chdir(tmp_path)
    context.save_weights("weights", "model")
    by_path = pickle.dumps(qfuse.WeightFile("weights", "model"))
    by_value = pickle.dumps(qfuse.WeightFile(memoryview(Path("weights").read_bytes()), "model"))
    monkeypatch.chdir(HERE)
    assert len(by_path) < 1000
    saved = [
        pickle.dumps({name: file.load(name, context) for name in OPS})
        for file in (pickle.loads(by_path), copy.deepcopy(pickle.loads(by_value)))
    ]
    (tmp_path / "weights").unlink()
    assert [run_all(pickle.loads(each)) for each in saved] == [results] * 2


@pytest.mark.parametrize("clone", CLONES)
def test_a_plan_keeps_its_types(clone):
    w, x = codes(40, 3), codes(2, 40)
    plan = qfuse.MatMul(w).plan([2, 40], np.int8, "int32", residual_dtype=np.dtype("float32"))
    cloned = clone(plan)
    residual = np.ones((2, 3), np.float32)
    assert np.array_equal(cloned(x, residual=residual), x.astype(int) @ w + 1)
    assert cloned.kernel == plan.kernel
    with pytest.raises(qfuse.InvalidArgumentError, match="input"):
        cloned(x.view(np.uint8), residual=residual)


def test_a_plan_of_block_weights_is_ready_for_floats(tmp_path):
    context = qfuse.Context(1)
    made = qfuse.MatMul(blocks(), context=context, name="op")
    context.save_weights(tmp_path / "weights")
    loaded = qfuse.WeightFile(tmp_path / "weights").load("op", context)
    for op, owner in [(made, context), (loaded, context), through_pickle((made, context))]:
        plan = op.plan(REALS.shape)
        before = owner.cache_stats()
        result = plan(REALS)
        assert owner.cache_stats()[:2] == before[:2]
        assert np.array_equal(result, made(REALS))
        quantized = qfuse.quantize_dynamic(REALS, granularity="block")
        assert np.array_equal(through_pickle(plan)(*quantized), made(*quantized))
        with pytest.raises(qfuse.InvalidArgumentError, match="input"):
            plan(REALS[:2])


class Model(qfuse.MatMul):
    def __init__(self, context):
        super().__init__(codes(4, 2), context=context, name="head")
        self.context, self.notes = context, []


def test_ops_keep_sharing_their_context():
    context = qfuse.Context(2, keep_totals=True, route="highway")
    context.resize_cache(7)
    first, second = through_pickle([Model(context), Model(context)])
    assert type(first) is Model
    assert first.context is second.context is not context
    for op in (first, second):
        op(np.ones((1, 4), np.uint8))
    assert (first.context.threads, first.context.cache_stats().capacity) == (2, 7)
    assert [(t.layer, t.events) for t in first.context.totals() if t.kind == "run"] == [("head", 2)]
    twin = copy.deepcopy(first)
    assert twin.context is first.context
    assert twin.notes is not first.notes


def test_the_default_context_stays_the_default():
    before = qfuse.default_context().cache_stats().packs
    through_pickle(Model(qfuse.default_context()))(np.ones((1, 4), np.uint8))
    assert qfuse.default_context().cache_stats().packs == before + 1


@pytest.mark.parametrize("clone", CLONES)
def test_block_weights_that_view_a_file(clone):
    data = memoryview(np.float16(2).tobytes() + bytes(range(32)))
    layer = qfuse.MatMul(clone(qfuse.BlockWeights(data, 32, 1, "q8_0")))
    assert layer(np.full((1, 32), 127, np.float32)) == 127 * 2 * sum(range(32))


@pytest.mark.parametrize("name", [name for name in qfuse.__all__ if name.endswith("Error")])
def test_errors_keep_their_argument(name):
    error = through_pickle(getattr(qfuse, name)("the message", "bias"))
    assert (type(error).__name__, str(error), error.argument) == (name, "the message", "bias")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_workers(method):
    w, x = codes(256, 256), codes(128, 256, dtype=np.uint8)
    layer = qfuse.MatMul(w, context=qfuse.Context(2))
    ops = make_all(qfuse.Context(2, reproducible=True))
    layer(x)
    with multiprocessing.get_context(method).Pool(2) as pool:
        for op in (layer, layer.plan(x.shape)):
            for sums in pool.map_async(functools.partial(op, dtype="float32"), [x] * 3).get(120):
                assert np.array_equal(sums, x.astype(int) @ w)
        assert pool.apply_async(run_all, [ops]).get(120) == run_all(ops)
        with pytest.raises(qfuse.ArgumentTypeError) as refusal:
            pool.apply_async(layer, [x.astype(float)]).get(120)
    assert refusal.value.argument == "input"


def test_a_pickle_of_version_1_opens():
    # Its weights are (37 * i) % 256 - 128.
    saved = pickle.loads((HERE / "version-1.pickle").read_bytes())
    w, x = (37 * np.arange(64) % 256 - 128).reshape(16, 4), codes(1, 16, dtype=np.uint8)
    shapes = {"matmul": x.shape, "plan": x.shape, "convolution": (1, 2, 2, 4)}
    for name, shape in (shapes | {"transposed": (1, 1, 1, 16)}).items():
        assert np.array_equal(saved[name](x.reshape(shape)).reshape(1, 4), x @ w), name
    assert saved["context"].cache_stats().capacity == 5
    assert np.array_equal(saved["file"].load("head")(x), x @ w)


def test_a_later_version_and_damage_are_refused(monkeypatch):
    op = qfuse.MatMul(np.full((8, 8), 0x5A, np.int8))
    with pytest.raises(qfuse.InvalidArgumentError, match="damaged"):
        pickle.loads(pickle.dumps(op).replace(b"ZZZZ", b"ZZZY", 1))
    monkeypatch.setattr(qfuse._handles, "PICKLE_VERSION", 2)
    with pytest.raises(qfuse.UnsupportedError, match="version 2"):
        through_pickle(op)
