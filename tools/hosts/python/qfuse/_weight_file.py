"""Ops from a file of packed weights."""

from __future__ import annotations

import mmap
import os
from typing import Any

from qfuse import _core
from qfuse._arguments import Array
from qfuse._context import Context, encode_path
from qfuse._pickling import PICKLE_VERSION, Shared, check_version
from qfuse._products import Convolution, MatMul, TransposedConvolution, _Layer

_Op = MatMul | Convolution | TransposedConvolution
_CLASSES: tuple[type[_Op], ...] = (MatMul, Convolution, TransposedConvolution)


class WeightFile(Shared):
    """A file that Context.save_weights() wrote. It makes the ops that had a name again.

    They read their packed weights where the file has them, so processes that map one file share
    one copy. On another CPU or release they pack them again. A pickle holds the path, or else
    the bytes.

    Args:
        source: A path, which is mapped, or a file's bytes. Ops keep those alive, and copy their
            weights unless the bytes start at a multiple of 64, as an mmap's do.
        model: The file is refused unless it was saved with the same.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | memoryview | mmap.mmap | Array,
        model: str = "",
    ) -> None:
        path = encode_path("source", source) if isinstance(source, str | os.PathLike) else None
        self._native = _core.WeightFile(path, source, model)
        self._ops = {name: (kind, in_blocks) for name, kind, in_blocks in self._native.ops()}
        self._source: Any = source if path is None else os.fsdecode(os.path.realpath(path))
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source if isinstance(self._source, str) else bytes(self._source)
        return restore_weight_file, (PICKLE_VERSION, source, self._model)

    @property
    def names(self) -> list[str]:
        """The ops' names, in the order in which they were first made."""
        return list(self._ops)

    def load(self, name: str, context: Context | None = None) -> _Op:
        """Makes the op of that name, as it was when it was saved."""
        kind, in_blocks = self._ops.get(name, (0, False)) if isinstance(name, str) else (0, False)
        op = object.__new__(_CLASSES[kind])
        _Layer.__init__(op, self._native.load(context, name, kind), context, in_blocks)
        return op


def restore_weight_file(version: int, *saved: Any) -> WeightFile:
    check_version(version)
    return WeightFile(*saved)
