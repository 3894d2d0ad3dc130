"""How arrays are borrowed, and what other threads can do meanwhile."""

import gc
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import qfuse
import torch

BASE = np.random.default_rng(2).integers(-999, 999, (6, 8, 10), np.int32)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


VIEWS = {
    "dense": lambda a: a,
    "reversed": lambda a: a[::-1, :, ::-1],
    "transposed": lambda a: a.transpose(2, 0, 1),
    "stepped": lambda a: a[:, ::2],
    "narrowed": lambda a: a[..., 1:7],
    "narrowed_twice": lambda a: a[:, :3, :5],
    "one_row_each": lambda a: a[:, 2:3],
    "column": lambda a: a[..., 3:4],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("wrap", [lambda a: a, OnlyDLPack])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_inputs_may_have_any_strides(view, wrap):
    assert np.array_equal(qfuse.clip(wrap(view(BASE)), -5, 300), np.clip(view(BASE), -5, 300))
    x = view(BASE.astype(np.uint8))
    w = np.arange(x.shape[-1] * 6).astype(np.int8).reshape(-1, 6)[:, :3]
    assert np.array_equal(qfuse.matmul(wrap(x), wrap(w), dtype="int32"), x.astype(int) @ w)


def test_read_only_broadcast_and_unaligned_inputs():
    repeated = np.broadcast_to(BASE[0], BASE.shape)
    assert np.array_equal(qfuse.clip(repeated, 0), np.maximum(repeated, 0))
    unaligned = np.frombuffer(b"." + BASE.tobytes(), np.int32, offset=1)
    assert np.array_equal(qfuse.clip(unaligned, 0), np.maximum(BASE.ravel(), 0))
    with pytest.raises(qfuse.Error, match="input"):
        qfuse.clip(np.broadcast_to(np.uint8(1), (2**20, 2**19)))


@pytest.mark.parametrize("wrap", [lambda a: a, OnlyDLPack])
def test_out_is_written_in_place(wrap):
    array = BASE.copy()
    out = wrap(array)
    assert qfuse.clip(out, 0, out=out) is out
    assert np.array_equal(array, np.maximum(BASE, 0))


def test_matmul_writes_between_columns():
    wide = np.full((2, 5), 7, np.int32)
    qfuse.matmul(np.ones((2, 4), np.uint8), np.ones((4, 3), np.int8), out=wide[:, 1:4])
    assert wide.tolist() == [[7, 4, 4, 4, 7]] * 2


@pytest.mark.parametrize("wrap", [lambda a: a, OnlyDLPack])
def test_an_unfit_out_is_refused_and_untouched(wrap):
    frozen, wide = np.zeros_like(BASE), np.zeros((6, 8, 20), np.int32)
    frozen.flags.writeable = False
    for out in (frozen, wide[..., ::2]):
        with pytest.raises(qfuse.InvalidArgumentError, match="out"):
            qfuse.clip(BASE, 1, out=wrap(out))
    assert not frozen.any()
    assert not wide.any()


class LendsOnlyIfTold(OnlyDLPack):
    def __dlpack__(self, *, copy=None, **options):
        return self.array.__dlpack__(copy=copy is not False, **options)


class OldProducer(OnlyDLPack):
    def __dlpack__(self):
        return self.array.__dlpack__()


class CannotLend(OnlyDLPack):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("it needs a copy")
        return self.array.__dlpack__(copy=True, **options)


class OldProducerOfCopies(OnlyDLPack):
    def __dlpack__(self):
        return self.array.copy().__dlpack__()


def flagged_capsule(array):
    return array.__dlpack__(max_version=(1, 0), copy=True)


WRITERS = [
    lambda out: qfuse.clip(np.uint8([[5, 6]]), out=out),
    lambda out: qfuse.tf.quantized_relu(np.uint8([[5, 6]]), 0.0, 1.0, out=out),
]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("wrap", [LendsOnlyIfTold, OldProducer, memoryview])
def test_out_is_asked_for_its_own_memory(wrap, write):
    array = np.zeros((1, 2), np.uint8)
    write(wrap(array))
    assert array.tolist() == [[5, 6]]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("wrap", [CannotLend, OldProducerOfCopies, flagged_capsule])
def test_an_out_that_gives_only_copies_is_refused(wrap, write):
    with pytest.raises(qfuse.InvalidArgumentError, match="copy") as refusal:
        write(wrap(np.zeros((1, 2), np.uint8)))
    assert refusal.value.argument == "out"


def test_dense_arrays_are_not_copied():
    # An op refuses an output that partly overlaps its input, which a copy would not.
    memory = np.zeros(65, np.uint8)
    with pytest.raises(qfuse.InvalidArgumentError, match="overlap"):
        qfuse.clip(OnlyDLPack(memory[:64]), out=OnlyDLPack(memory[1:]))


def test_calls_keep_no_reference_and_no_memory():
    x, out = BASE.copy(), BASE.copy()

    def calls():
        for _ in range(500):
            qfuse.clip(OnlyDLPack(x), [0] * 10, out=out)
            qfuse.tf.quantized_relu(x, -1.0, 1.0, out_type="qint32")
            with pytest.raises(qfuse.Error):
                qfuse.clip(x, out=out[0])

    calls()
    counts = sys.getrefcount(x), sys.getrefcount(out)
    tracemalloc.start()
    calls()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (sys.getrefcount(x), sys.getrefcount(out)) <= counts
    assert held < 8000


def test_calls_release_the_gil():
    layer = qfuse.MatMul(np.ones((512, 512), np.int8))
    x, out = np.ones((512, 512), np.uint8), np.empty((512, 512), np.float32)
    go, has_run = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), has_run.append(True)))
    interval = sys.getswitchinterval()
    # With this, a thread keeps the GIL until it gives it up itself.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(2000):
            if has_run:
                break
            layer(x, out=out)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_pytorch_tensors():
    tensor = torch.from_numpy(BASE.copy())
    assert np.array_equal(qfuse.clip(tensor.permute(2, 1, 0), 0), np.maximum(BASE.T, 0))
    assert qfuse.clip(tensor, 0, out=tensor) is tensor
    assert np.array_equal(tensor.numpy(), np.maximum(BASE, 0))
