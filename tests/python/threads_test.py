"""Threads that are held for a run of ops, and ops on the process's OpenMP runtime."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import qfuse

LAYER = """
import os, numpy as np, qfuse
random = np.random.default_rng(0)
weights = random.integers(-128, 128, (512, 512), np.int8)
x = random.integers(0, 256, (200, 512), np.uint8)
expected = x.astype(np.int32) @ weights
def check(context):
    layer = qfuse.MatMul(weights, context=context)
    assert (layer(x, dtype="int32") == expected).all()
    assert (context.hold_threads(layer, x, dtype="int32") == expected).all()
"""


def run_program(text):
    done = subprocess.run(
        [sys.executable, "-c", LAYER + text], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr


def test_held_threads_run_the_work_on_the_calling_thread():
    context = qfuse.Context(3)
    layer = qfuse.MatMul(np.full((256, 256), -128, np.int8), context=context)

    def work(x, *, dtype):
        return threading.get_ident(), layer(x, dtype=dtype)

    thread, sums = context.hold_threads(work, np.full((64, 256), 255, np.uint8), dtype="int32")
    assert thread == threading.get_ident()
    np.testing.assert_array_equal(sums, 255 * -128 * 256)
    with pytest.raises(ZeroDivisionError):
        context.hold_threads(lambda: 1 / 0)
    with pytest.raises(TypeError, match="work is"):
        context.hold_threads(3)


def test_ops_run_on_pytorchs_threads_and_start_none_of_their_own():
    run_program("""
import torch
torch.set_num_threads(3)
torch.ones(1 << 22).sum()
threads = len(os.listdir("/proc/self/task"))
context = qfuse.Context(threading="openmp")
assert context.threads == 3
check(context)
assert len(os.listdir("/proc/self/task")) == threads
if os.fork() == 0:
    check(context)
    os._exit(context.threads)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
torch.set_num_threads(2)
assert context.threads == 2
check(context)
""")
