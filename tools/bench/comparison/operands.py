"""A case's data, as qfuse-bench exports it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

#: A NumPy array. The linters' environment has no NumPy to name its type.
Array = Any


@dataclass(frozen=True)
class Operands:
    """Images are uint8 NHWC and weights int8 HWIO. A matmul is a 1x1 convolution of one row."""

    op: str
    numbers: dict[str, float]
    tensors: dict[str, Array]

    @staticmethod
    def describe(folder: Path, op: str, numbers: dict[str, float]) -> None:
        """Completes a folder that holds the tensors."""
        (folder / "case.json").write_text(json.dumps({"op": op, "numbers": numbers}))

    @staticmethod
    def load(folder: Path) -> "Operands":
        case = json.loads((folder / "case.json").read_text())
        tensors = {path.stem: _aligned(np.load(path)) for path in folder.glob("*.npy")}
        return Operands(case["op"], case["numbers"], tensors)

    def __getitem__(self, name: str) -> Array:
        return self.tensors[name]

    def integer(self, name: str) -> int:
        return int(self.numbers[name])

    def scale(self, tensor: str) -> float:
        return self.numbers[f"{tensor}_scale"]

    def zero_point(self, tensor: str) -> int:
        return self.integer(f"{tensor}_zero_point")

    def pair(self, name: str) -> tuple[int, int]:
        """The kernel, stride or padding, down and across."""
        return self.integer(name), self.integer(f"{name}_across")

    @property
    def has_square_window(self) -> bool:
        names = {"kernel", "stride"} & self.numbers.keys()
        return all(len(set(self.pair(name))) == 1 for name in names)

    @property
    def has_residual(self) -> bool:
        return "residual" in self.tensors

    @property
    def activations(self) -> dict[str, Array]:
        """The tensors that are no constants of a model."""
        return {name: self[name] for name in ("input", "residual") if name in self.tensors}

    @property
    def sum_scales(self) -> Array:
        """The real value of one accumulator unit, per output channel."""
        return self["weight_scales"].astype(np.float64) * self.scale("input")

    @property
    def real_bias(self) -> Array:
        return (self["bias"] * self.sum_scales).astype(np.float32)

    @property
    def output_shape(self) -> list[int]:
        batch, *sizes, _ = self["input"].shape
        axes = zip(sizes, *map(self.pair, ("padding", "kernel", "stride")), strict=True)
        slides = ((size + 2 * pad - kernel) // stride + 1 for size, pad, kernel, stride in axes)
        return [batch, *slides, self["bias"].size]

    @property
    def product_quantization(self) -> tuple[float, int]:
        """The convolution's own output, in an engine that adds the residual as a second op.

        The step is wide enough that nothing saturates, and fine enough to cost under one code.
        """
        if self.has_residual:
            return 1.5 * self.scale("output"), 128
        return self.scale("output"), self.zero_point("output")


def empty(shape: list[int], dtype: object) -> Array:
    """An array aligned to a cache line, as qfuse-bench's tensors are."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def _aligned(array: Array) -> Array:
    copy = empty(list(array.shape), array.dtype)
    copy[...] = array
    return copy
