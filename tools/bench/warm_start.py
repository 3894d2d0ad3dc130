"""Times packing BERT-base's linear layers against loading them, and measures what workers share.

Run it in an environment that has the qfuse package.
"""

import ctypes
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import numpy as np
import qfuse

SHAPES = 12 * [*4 * [(768, 768)], (768, 3072), (3072, 768)]
ROWS = 128
ROUNDS = 5
WORKERS = 4
Layers = list[Any]


def bell_shaped(shape: tuple[int, int], seed: int) -> Any:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return (values * 33.5).clip(-127, 127).astype(np.int8)


def planned(layers: Layers) -> Layers:
    for layer, (depth, _) in zip(layers, SHAPES, strict=True):
        layer.plan((ROWS, depth))
    return layers


def from_weights(weights: list[Any], context: qfuse.Context) -> Layers:
    return planned(
        [qfuse.MatMul(each, context=context, name=str(i)) for i, each in enumerate(weights)]
    )


def from_file(path: Path, context: qfuse.Context) -> Layers:
    file = qfuse.WeightFile(path)
    return planned([file.load(name, context) for name in file.names])


def milliseconds(make: Callable[[], Layers]) -> float:
    start = time.perf_counter()
    layers = make()
    elapsed = time.perf_counter() - start
    del layers
    return 1000 * elapsed


def proportional_bytes() -> int:
    return 1024 * int(
        re.findall(r"^Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.M)[0]
    )


def serve(path: Path, barrier: Barrier, growth: Any) -> None:
    context = qfuse.Context(1)
    inputs = {depth: np.ones((ROWS, depth), np.uint8) for depth, _ in SHAPES}
    # Code and scratch memory are no weights, so they are there before the measuring starts.
    for shape in set(SHAPES):
        qfuse.MatMul(bell_shaped(shape, 0), context=context)(inputs[shape[0]])
    ctypes.CDLL(None).malloc_trim(0)
    barrier.wait()
    before = proportional_bytes()
    barrier.wait()
    layers = from_file(path, context)
    for layer, (depth, _) in zip(layers, SHAPES, strict=True):
        layer(inputs[depth])
    barrier.wait()
    growth.put(proportional_bytes() - before)
    barrier.wait()


def growth_of_workers(path: Path) -> int:
    spawn = multiprocessing.get_context("spawn")
    barrier, growth = spawn.Barrier(WORKERS), spawn.Queue()
    workers = [spawn.Process(target=serve, args=(path, barrier, growth)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    total: int = sum(growth.get(timeout=300) for _ in workers)
    for worker in workers:
        worker.join()
    return total


def print_times(path: Path, weights: list[Any], threads: int) -> None:
    ways: dict[str, Callable[[], Layers]] = {
        "packing": lambda: from_weights(weights, qfuse.Context(threads)),
        "by name": lambda: from_file(path, qfuse.Context(threads)),
        "by weights": lambda: from_weights(weights, qfuse.Context(threads, weight_file=path)),
    }
    rounds = [{name: milliseconds(make) for name, make in ways.items()} for _ in range(ROUNDS)]
    for name in ways:
        share = statistics.median(times[name] / times["packing"] for times in rounds)
        median = statistics.median(times[name] for times in rounds)
        print(f"Threads {threads}, {name}: {median:.1f} ms, {share:.3f} of packing")


def compare(path: Path) -> None:
    weights = [bell_shaped(shape, seed) for seed, shape in enumerate(SHAPES)]
    context = qfuse.Context(1)
    layers = from_weights(weights, context)
    context.save_weights(path)
    one_copy = sum(layer.weight_bytes for layer in layers)
    del layers
    for threads in (1, 2):
        print_times(path, weights, threads)
    print(f"Packed weights: {one_copy / 1e6:.1f} MB. File: {path.stat().st_size / 1e6:.1f} MB.")
    print(f"{WORKERS} workers grew by {growth_of_workers(path) / one_copy:.2f} copies in all.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder) / "weights")
