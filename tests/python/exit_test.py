"""Python ends while daemon threads are in qfuse."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, pickle, threading, time
import numpy as np
{before_import}
import qfuse

w, x = np.ones((256, 256), np.int8), np.ones((64, 256), np.uint8)
layer = qfuse.MatMul(w, context=qfuse.Context(2, route="onednn", cache_capacity=0))

class Slow:
    "Each conversion gives up the GIL in the middle of a call."
    def __index__(self):
        time.sleep(0.001)
        return 1
    def __dlpack__(self, **options):
        time.sleep(0.001)
        return x.__dlpack__(**options)

class SlowEnd:
    "Gives the threads time to ask for the GIL while Python ends."
    def __del__(self, sleep=time.sleep):
        sleep({linger})

def refused():
    try:
        layer(w.astype(float))
    except qfuse.Error:
        pass

stop, started = threading.Event(), threading.Barrier(3)
def serve():
    started.wait()
    while not stop.is_set():
        {call}

threads = [threading.Thread(target=serve, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()
started.wait()
time.sleep(0.05)
time.ending = SlowEnd()
"""

CALLS = [
    "layer(x)",
    "layer(x.T.copy().T)",
    "qfuse.MatMul(w, context=qfuse.Context(2)).plan(x.shape)",
    "pickle.loads(pickle.dumps(layer))",
    "qfuse.tf.quantized_relu(x, -1.0, 1.0)",
    "qfuse.clip(Slow(), out=Slow())",
    "qfuse.max_pool(x.reshape(1, 8, 8, 256), Slow())",
    "qfuse.Quantization(1, 0, Slow())",
    "refused()",
]


def check_ends_quietly(call, linger=0, before_import=""):
    program = PROGRAM.format(call=call, linger=linger, before_import=before_import)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("call", CALLS)
def test_a_thread_that_asks_for_the_gil_again(call):
    check_ends_quietly(call, linger=0.05)


def test_a_thread_that_is_still_in_an_op():
    check_ends_quietly("layer(np.broadcast_to(x, (400, 64, 256)))")


def test_a_thread_that_an_exit_handler_waits_for():
    handler = "atexit.register(lambda: (stop.set(), [thread.join() for thread in threads]))"
    check_ends_quietly("layer(x)", before_import=handler)
