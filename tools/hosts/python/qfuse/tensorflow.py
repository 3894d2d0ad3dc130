"""Runs TensorFlow's own quantized ops on qfuse, in existing programs, graphs and SavedModels."""

import ctypes
import functools
from pathlib import Path

from qfuse._errors import BackendError

__all__ = ["enable", "library_path"]


def library_path() -> str:
    """The plug-in's file, for `tf.load_library` or its like in another language."""
    return str(Path(__file__).parent / "native/libqfuse_tensorflow.so")


@functools.cache
def enable() -> None:
    """Gives TensorFlow qfuse's kernels for the rest of the process.

    Call it before a graph first runs, since a graph keeps the kernels that it has.
    """
    import tensorflow as tf
    from tensorflow.python.eager import context

    tf.load_library(library_path())
    error = ctypes.CDLL(library_path()).qfuse_tensorflow_error
    error.restype = ctypes.c_char_p
    if cause := error():
        raise BackendError(
            f"qfuse could not register its kernels: {cause.decode(errors='replace')}"
        )
    # Eager mode would keep the kernels of the ops that it has already run.
    context.context().clear_kernel_cache()
