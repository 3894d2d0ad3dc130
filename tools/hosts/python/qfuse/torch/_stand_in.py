"""What a quantized layer gives to code that reads its `weight` or its `bias`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from qfuse._errors import UnsupportedError
from qfuse.torch._host import unwatched

_FACTS = {
    *("shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "is_floating_point"),
    *("device", "is_cpu", "is_cuda", "is_meta", "layout", "is_nested", "is_sparse"),
    *("requires_grad", "grad"),
}
_WRITES = {"__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__"}


def refuse_write(name: str) -> UnsupportedError:
    message = f"{name} of a quantized layer cannot be changed; change the float model instead"
    return UnsupportedError(message, name)


@cache
def _hollow(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return unwatched(lambda: torch.tensor(torch.nan, dtype=dtype, device="cpu").expand(shape))


def _gives_view(index: object) -> bool:
    """A write to such a part of a weight must be refused too."""
    return all(type(each) in (int, slice) for each in (index if type(index) is tuple else (index,)))


def _values_in(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_values_in, item))
    return item.compute().to(item.dtype) if isinstance(item, StandIn) else item


class StandIn(Tensor):
    """A read-only tensor that knows its shape and type, and computes its values for each use.

    Most models ask a weight only for its type. PyTorch's fused transformer layers, which would
    bypass a layer's forward(), decline a tensor of this kind.
    """

    label: str
    compute: Callable[[], Tensor]

    @staticmethod
    def of(
        label: str, shape: tuple[int, ...], dtype: torch.dtype, compute: Callable[[], Tensor]
    ) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return compute().to(dtype)
        stand_in = Tensor._make_subclass(StandIn, _hollow(shape, dtype))
        stand_in.label, stand_in.compute = label, compute
        return stand_in

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _FACTS:
            return super().__torch_function__(func, types, args, kwargs)
        first = args[0] if args else next(iter(kwargs.values()))
        if name in ("data", "detach"):
            return first
        if name == "__getitem__" and isinstance(first, StandIn) and _gives_view(index := args[1]):
            shape = tuple(_hollow(tuple(first.shape), first.dtype)[index].shape)
            return StandIn.of(first.label, shape, first.dtype, lambda: first.compute()[index])
        writes_first = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
        if isinstance(written := first if writes_first else kwargs.get("out"), StandIn):
            raise refuse_write(written.label)
        values = _values_in(args)
        if func.__name__ == "__get__":
            return getattr(values[0], name)
        return func(*values, **{key: _values_in(item) for key, item in kwargs.items()})
