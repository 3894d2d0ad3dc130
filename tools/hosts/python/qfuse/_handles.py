"""The compiled ops and plans behind the public classes, and how they are pickled and copied.

Pickles are stored data. They name the functions `restore_*`, the public classes, and the attributes
in which those keep their handles.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from qfuse import _core
from qfuse._context import Context
from qfuse._pickling import PICKLE_VERSION, Shared, check_version


class OpHandle(Shared):
    """`takes_floats` says that the op's usual input is float32."""

    def __init__(self, native: _core._Product, context: Context | None, takes_floats: bool) -> None:
        self.native = native
        self.run = native.run
        self.context = context
        self.takes_floats = takes_floats

    def __reduce__(self) -> tuple[Any, ...]:
        kind = _NATIVE_CLASSES.index(type(self.native))
        saved = (kind, self.native.to_bytes(), self.context, self.takes_floats)
        return restore_op, (PICKLE_VERSION, *saved)


class PlanHandle(Shared):
    """`arguments` are those of the public plan(), in order."""

    def __init__(self, op: OpHandle, *arguments: object) -> None:
        self.op = op
        self.native = op.native.plan(*arguments, op.takes_floats)
        self.run = self.native.run

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_plan, (PICKLE_VERSION, self.op, *self.native.arguments())


class TfHandle(Shared):
    """One of TensorFlow's ops, with its weights."""

    def __init__(self, native: _core.PreparedTfOp, context: Context | None) -> None:
        self.native = native
        self.run = native.run
        self.context = context

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_tf_op, (PICKLE_VERSION, *self.native.arguments(), self.context)


# In the order of qfuse::OpKind.
_NATIVE_CLASSES = (_core.MatMul, _core.Convolution, _core.TransposedConvolution)


def restore_op(version: int, *saved: Any) -> OpHandle:
    check_version(version)
    kind, weight_file, context, takes_floats = saved
    native = _core.WeightFile(None, weight_file, "").load(context, "", kind)
    return OpHandle(native, context, takes_floats)


def restore_plan(version: int, *saved: Any) -> PlanHandle:
    check_version(version)
    return PlanHandle(*saved)


def restore_tf_op(version: int, *saved: Any) -> TfHandle:
    check_version(version)
    op, weights, attributes, context = saved
    arrays = {
        name: np.frombuffer(data, dtype).reshape(shape)
        for name, (dtype, shape, data) in weights.items()
    }
    if attributes.get("transpose_b"):
        arrays["b"] = arrays["b"].reshape(arrays["b"].shape[::-1]).T
    kind = getattr(importlib.import_module("qfuse.tf"), op.replace("Quantized", "Prepared"))
    handle: TfHandle = kind(**arrays, **attributes, context=context)._handle
    return handle
