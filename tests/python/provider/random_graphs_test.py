"""Random graphs of every form that the provider claims, against ONNX Runtime alone.

A code that differs by 1 near a tie would change all that follows it. So ONNX Runtime gets the
provider's result of each stage as the next one's input, and each stage is compared by itself.

`python random_graphs_test.py COUNT [FIRST_SEED]` is the long mode.
"""

import collections
import sys

import numpy as np
import onnx
import onnxruntime as ort
import random_float_stages
from graphs import Provided, quiet_options
from random_graphs import RandomGraph

LEVELS = ort.GraphOptimizationLevel
GUARD = 256
CLAIMED = """Conv
    ConvTranspose QLinearConv ConvInteger MatMul Gemm QGemm QLinearMatMul MatMulInteger
    MatMulIntegerToFloat DynamicQuantizeMatMul DynamicQuantizeLinear MatMulNBits Add Mul QLinearAdd
    QLinearMul Concat QLinearConcat MaxPool NhwcMaxPool AveragePool QLinearAveragePool
    GlobalAveragePool QLinearGlobalAveragePool Relu Clip LeakyRelu Gelu HardSwish Floor
    Softmax Attention QAttention MultiHeadAttention GroupQueryAttention"""


def alone(model, level=LEVELS.ORT_DISABLE_ALL):
    options = quiet_options()
    options.graph_optimization_level = level
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def or_none(action):
    try:
        return action()
    except Exception:  # ONNX Runtime's errors have no other base.
        return None


def run_guarded(session, feed, like):
    """Writes the outputs into dirty memory, and checks that nothing around them changes."""
    for output, array in zip(session.get_outputs(), like, strict=True):
        sizes = zip(output.shape, array.shape, strict=False)
        differs = any(type(size) is int and size != real for size, real in sizes)
        if differs or len(output.shape) not in (0, array.ndim):
            return session.run(
                None, feed
            )  # ONNX Runtime binds only the shape that it has inferred.
    binding, rooms = session.io_binding(), []
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), like, strict=True):
        rooms.append(np.full(array.nbytes + 2 * GUARD, 0xA5, np.uint8))
        address = rooms[-1].ctypes.data + GUARD
        binding.bind_output(output.name, "cpu", 0, array.dtype.type, array.shape, address)
    session.run_with_iobinding(binding)
    assert all((room[:GUARD] == 0xA5).all() and (room[-GUARD:] == 0xA5).all() for room in rooms)
    return [
        room[GUARD:-GUARD].view(a.dtype).reshape(a.shape)
        for room, a in zip(rooms, like, strict=True)
    ]


def largest(array):
    return float(np.abs(array).max(initial=1))


def assert_close(tensor, actual, expected, values):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), tensor.name
    source = values.get(tensor.source.name) if tensor.source else None
    allowed = tensor.tolerance * (1 if source is None else largest(source))
    if actual.dtype.kind == "f":
        allowed = max(allowed, tensor.tolerance * largest(expected))
    else:
        allowed = 0 if tensor.scale is None else 1 + int(allowed / tensor.scale)
    error = np.abs(actual.astype(np.float64) - expected)
    assert error.max(initial=0) <= allowed, f"{tensor.name} is off by {error.max()}"


def compare_stages(graph, names, feed, ours, cut):
    values = feed | dict(zip(names, ours, strict=True))
    given = {each.name + ".given": values[each.name] for each in graph.results}
    expected = dict(zip(names, cut.run(None, feed | given), strict=True))
    for each in graph.results:
        assert_close(each, values[each.name], expected[each.name], values)
    loosest = max(graph.results, key=lambda each: each.tolerance).tolerance
    for name, is_exact in graph.shared:
        most = max(
            largest(each) for each in values.values() if each.dtype.kind == "f" or not is_exact
        )
        np.testing.assert_allclose(
            values[name], expected[name], 0, 0 if is_exact else loosest * most
        )


def check_graph(seed, counts, stages=None):
    graph = RandomGraph(seed, stages)
    names = list(
        dict.fromkeys([each.name for each in graph.results] + [n for n, _ in graph.shared])
    )
    model = graph.whole(names)
    reference = or_none(lambda: alone(model))
    if reference is None or or_none(lambda: alone(model, LEVELS.ORT_ENABLE_ALL)) is None:
        counts["graphs that ONNX Runtime refuses"] += 1
        return
    threads = graph.pick(1, 1, 3)
    provided = Provided(model, threads)
    counts.update(set(provided.taken))
    # With fewer outputs, more tensors stay within fused nodes, or pass between them transposed.
    hidden = {each.name for each in graph.results[:-1]} - graph.pinned
    fewer = [name for name in names if name not in hidden]
    sparing = Provided(graph.whole(fewer), threads)
    cut = None
    for feed in graph.feeds:
        like = or_none(lambda feed=feed: reference.run(None, feed))
        if like is None:
            counts["runs that ONNX Runtime refuses"] += 1
            or_none(lambda feed=feed: provided.run(feed))  # It must not crash.
            continue
        types = [onnx.helper.np_dtype_to_tensor_dtype(each.dtype) for each in like]
        cut = cut or alone(graph.cut(names, dict(zip(names, types, strict=True))))
        try:
            ours = run_guarded(provided.session, feed, like)
            compare_stages(graph, names, feed, ours, cut)
            for name, array in zip(fewer, sparing.run(feed), strict=True):
                np.testing.assert_array_equal(array, ours[names.index(name)], name, strict=True)
            counts["runs"] += 1
        except Exception:
            if not fails_without_provider(graph, (names, fewer), feed, cut, provided.left):
                raise
            counts["runs that ONNX Runtime's optimizer spoils"] += 1


def fails_without_provider(graph, lists_of_outputs, feed, cut, left):
    """ONNX Runtime optimizes the graph before the provider sees it, and then the nodes left."""
    has_own = left.keys() & {"MatMul", "Gemm", "Conv", "AveragePool", "Gelu", "Pow"}
    level = LEVELS.ORT_ENABLE_ALL if has_own else LEVELS.ORT_ENABLE_BASIC

    def runs():
        names, fewer = lists_of_outputs
        alone(graph.whole(fewer), level).run(None, feed)
        theirs = alone(graph.whole(names), level).run(None, feed)
        compare_stages(graph, names, feed, theirs, cut)
        return True

    return or_none(runs) is None


def check_graphs(seeds):
    counts = collections.Counter()
    for seed in seeds:
        try:
            check_graph(seed, counts)
        except Exception as error:
            raise AssertionError(f"the graph with the seed {seed} fails") from error
    # The test shows nothing unless most graphs run, and the provider takes each form.
    assert counts["runs"] > 2 * len(seeds), counts
    assert counts["runs that ONNX Runtime's optimizer spoils"] < counts["runs"] / 100, counts
    assert not {*CLAIMED.split(), *random_float_stages.CLAIMED.split()} - counts.keys(), counts
    return counts


def test_random_graphs_run_as_without_the_provider():
    check_graphs(range(900))


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    for what, count in sorted(check_graphs(range(first, first + int(sys.argv[1]))).items()):
        print(f"{count:8} {what}")
