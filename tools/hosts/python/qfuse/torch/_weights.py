"""Quantized weights as plain tensors, which is the form in which they are saved.

docs/reference/formats.md describes it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qfuse import _core
from qfuse._errors import InvalidArgumentError, UnsupportedError
from qfuse.torch._host import CONTEXT, follow_thread_count, lend

FORMAT_VERSION = 1
FORMAT_KEY = "qfuse_format"
BLOCK_SIZE = 32
# It has float32's range, so the scales of very small weights survive.
BLOCK_SCALE_TYPE = torch.bfloat16

State = Mapping[str, Any]


def count_blocks(depth: int) -> int:
    return -(-depth // BLOCK_SIZE)


def saved_tensor(state: State, key: str, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """A checked copy of an entry."""
    tensor = state.get(key)
    if not isinstance(tensor, Tensor) or tensor.dtype != dtype or tensor.shape != shape:
        actual = f"a {type(tensor).__name__}" if key in state else "missing"
        if isinstance(tensor, Tensor):
            actual = f"{tensor.dtype} {list(tensor.shape)}"
        raise InvalidArgumentError(f"{key} is {actual}, expected {dtype} {list(shape)}", key)
    if tensor.is_floating_point() and not tensor.isfinite().all():
        raise InvalidArgumentError(f"{key} has a NaN or an infinity, expected finite values", key)
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def check_format_version(state: State) -> None:
    """A later format may have any other entries, so this comes before any look at them."""
    format = state.get(FORMAT_KEY)
    if isinstance(format, Tensor) and (version := format.flatten()[:1].tolist()) != [
        FORMAT_VERSION
    ]:
        raise UnsupportedError(
            f"{FORMAT_KEY} starts with {version}; this qfuse reads version {FORMAT_VERSION}",
            FORMAT_KEY,
        )


def join_nibbles(values: Tensor) -> Tensor:
    values = torch.nn.functional.pad(values, (0, values.shape[-1] % 2))
    return values[..., 0::2] | values[..., 1::2] << 4


def split_nibbles(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


@dataclass(frozen=True, eq=False)
class Weights:
    """A matrix `[columns, depth]`, in 4 bits if it has zero points and otherwise in 8."""

    depth: int
    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None = None

    @staticmethod
    def quantized(floats: Tensor, bits: int) -> Weights:
        columns, depth = floats.shape
        given = lend(floats.detach().contiguous())
        follow_thread_count()
        if bits == 8:
            return Weights(depth, *map(torch.from_numpy, _core.quantize_weights(CONTEXT, given)))
        scales = floats.new_empty((columns, count_blocks(depth)), dtype=BLOCK_SCALE_TYPE)
        codes, _, zero_points, _ = _core.quantize_weight_blocks(
            CONTEXT, given, BLOCK_SIZE, False, "bfloat16", lend(scales)
        )
        return Weights(depth, torch.from_numpy(codes), scales, torch.from_numpy(zero_points))

    @staticmethod
    def keys(bits: int) -> list[str]:
        return [FORMAT_KEY, "codes", "scales", *(["zero_points"] if bits == 4 else [])]

    @staticmethod
    def from_state(state: State, bits: int, columns: int, depth: int) -> Weights:
        check_format_version(state)
        _, saved_bits, saved_depth = saved_tensor(state, FORMAT_KEY, torch.int32, (3,)).tolist()
        if (saved_bits, saved_depth) != (bits, depth):
            raise InvalidArgumentError(
                f"{FORMAT_KEY} has {saved_bits} bits and {saved_depth} input features, "
                f"expected the layer's {bits} and {depth}",
                FORMAT_KEY,
            )
        if bits == 8:
            scales = saved_tensor(state, "scales", torch.float32, (columns,))
            if (least := float(scales.min())) < 0:
                raise InvalidArgumentError(f"scales has {least}, expected none below 0", "scales")
            return Weights(
                depth, saved_tensor(state, "codes", torch.int8, (columns, depth)), scales
            )
        blocks = count_blocks(depth)
        return Weights(
            depth,
            saved_tensor(state, "codes", torch.uint8, (columns, blocks * BLOCK_SIZE // 2)),
            saved_tensor(state, "scales", BLOCK_SCALE_TYPE, (columns, blocks)),
            saved_tensor(state, "zero_points", torch.uint8, (columns, (blocks + 1) // 2)),
        )

    @property
    def bits(self) -> int:
        return 8 if self.zero_points is None else 4

    def state(self) -> dict[str, Tensor]:
        format = self.codes.new_tensor([FORMAT_VERSION, self.bits, self.depth], dtype=torch.int32)
        tensors = (format, self.codes, self.scales, self.zero_points)
        return dict(zip(self.keys(self.bits), tensors, strict=False))

    def dequantized(self) -> Tensor:
        if self.zero_points is None:
            return self.codes * self.scales[:, None]
        columns, blocks = self.scales.shape
        steps = split_nibbles(self.codes).view(columns, blocks, BLOCK_SIZE).float()
        steps = steps - split_nibbles(self.zero_points)[:, :blocks, None]
        return (steps * self.scales[..., None]).flatten(1)[:, : self.depth].contiguous()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_weights, (self.state(), self.bits, len(self.codes), self.depth)


def restore_weights(state: State, bits: int, columns: int, depth: int) -> Weights:
    """Pickles name this function."""
    return Weights.from_state(state, bits, columns, depth)
