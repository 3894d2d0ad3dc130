"""The plug-in in a TensorFlow that differs from the releases that it knows.

The plug-in looks each of TensorFlow's symbols up by name. A small library, in which it looks
first, makes the installed TensorFlow look like another, while its real oneDNN pass still runs.
"""

import os
import subprocess
import sys

import pytest
import qfuse.tensorflow

PASS = "10tensorflow20MklLayoutRewritePass"
COPIER = f"_ZN{PASS}32CopyAttrsQuantizedMatMulWithBiasEPKNS_4NodeEPNS_11NodeBuilderEb"
START = """
import ctypes, os, sys, qfuse, qfuse.tensorflow, tensorflow as tf
disguise = ctypes.CDLL(sys.argv[1])

def enable():
    ctypes.CDLL(sys.argv[2], os.RTLD_DEEPBIND)
    qfuse.tensorflow.enable()

def has_our_kernel(op):
    from tensorflow.python.framework import kernels
    return any(kernel.priority == 1 for kernel in kernels.get_registered_kernels_for_op(op).kernel)
"""
TRANSPOSED = """
try:
    enable()
except qfuse.BackendError as error:
    assert not has_our_kernel("QuantizeV2")
    sys.exit(print(error))
a, b = tf.constant([[1, 0], [0, 1]], tf.quint8), tf.constant([[1, 2], [3, 4]], tf.qint8)
sums = tf.raw_ops.QuantizedMatMulWithBias(
    a=a, b=b, bias=[0.0, 0.0], min_a=0, max_a=255, min_b=-127, max_b=127, transpose_b=True
)
print(sums.out.numpy().tolist())
"""
NEW_ATTRIBUTE = """
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session as c_api
ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
next(op for op in ops.op if op.name == "QuantizedRelu6").attr.add(name="slope", type="float")
new_buffer = ctypes.CDLL("libtensorflow_framework.so.2").TF_NewBufferFromString
new_buffer.restype = ctypes.c_void_p
text = ops.SerializeToString()
ctypes.c_void_p.in_dll(disguise, "ops").value = new_buffer(text, ctypes.c_size_t(len(text)))
enable()
print(has_our_kernel("QuantizedRelu6"), has_our_kernel("QuantizedRelu"))
"""


def run_disguised(source, program, onednn, folder):
    disguise, both = folder / "disguise.so", folder / "both.so"
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wl,--no-as-needed"]
    subprocess.run([*compiler, "-xc", "-", "-o", disguise], input=source, text=True, check=True)
    # Loading this one loads the plug-in, and puts the disguise before TensorFlow for it alone.
    subprocess.run([*compiler, disguise, qfuse.tensorflow.library_path(), "-o", both], check=True)
    return subprocess.check_output(
        [sys.executable, "-c", START + program, disguise, both],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": onednn},
        text=True,
    ).strip()


@pytest.mark.parametrize(
    ("symbol", "cause"), [(f"_ZTVN{PASS}E", "that pass"), (COPIER, "its rule for Quantized")]
)
def test_an_unknown_onednn_pass_is_refused(symbol, cause, tmp_path):
    said = run_disguised(f"void* {symbol}[8];", TRANSPOSED, "1", tmp_path)
    assert f"does not recognize {cause}" in said
    assert "TF_ENABLE_ONEDNN_OPTS=0" in said


def test_an_unknown_pass_that_is_off_does_no_harm(tmp_path):
    assert run_disguised(f"void* {COPIER}[8];", TRANSPOSED, "0", tmp_path) == "[[1, 3], [2, 4]]"


def test_an_op_with_a_new_attribute_stays_with_tensorflow(tmp_path):
    source = "void* ops; void* TF_GetAllOpList(void) { return ops; }"
    assert run_disguised(source, NEW_ATTRIBUTE, "1", tmp_path) == "False True"
