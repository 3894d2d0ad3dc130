"""Recovers a matmul's weights from its weight file, so that a layer keeps no second copy."""

import json
import struct

import torch
from torch import Tensor

from qfuse.torch._weights import (
    BLOCK_SCALE_TYPE,
    BLOCK_SIZE,
    Weights,
    count_blocks,
    join_nibbles,
)

_PANEL_COLUMNS = 16


def _fields_of_blocks(plain: Tensor, columns: int, blocks: int, sizes: list[int]) -> list[Tensor]:
    """Gives `[columns, blocks, size]` bytes for each field of a block.

    The order is that of primitives/product/weights/block_panels.h, which weight files keep: each
    panel of columns has a record for each block, and that has one field after the other.
    """
    whole = columns // _PANEL_COLUMNS * _PANEL_COLUMNS
    column_bytes = blocks * sum(sizes)
    parts = []
    for first, end in ((0, whole), (whole, columns)):
        if width := min(_PANEL_COLUMNS, end - first):
            panels = plain[first * column_bytes : end * column_bytes]
            fields = panels.view(-1, blocks, width * sum(sizes)).split(
                [width * s for s in sizes], 2
            )
            parts.append(
                [f.unflatten(2, (width, -1)).transpose(1, 2).flatten(0, 1) for f in fields]
            )
    return [torch.cat(field) for field in zip(*parts, strict=True)]


def weights_in(file: bytes) -> Weights:
    index_offset, index_size = struct.unpack_from("<QQ", file, 24)
    [op] = json.loads(file[index_offset : index_offset + index_size])["ops"]
    memory = torch.frombuffer(bytearray(file), dtype=torch.uint8)

    def array(name: str) -> Tensor:
        offset, size, _ = op["arrays"][name]
        return memory[offset : offset + size]

    depth, columns, bits = (op["numbers"][name] for name in ("channels", "columns", "block_bits"))
    blocks = count_blocks(depth)
    # A line has four bytes of each column.
    line_sizes = [4] * (BLOCK_SIZE * bits // 32)
    if bits == 4:
        scales, points, *lines = _fields_of_blocks(
            array("plain"), columns, blocks, [2, 1, *line_sizes]
        )
        codes = torch.cat([half for line in lines for half in (line & 15, line >> 4)], 2)
        scales = scales.flatten(1).view(BLOCK_SCALE_TYPE)
        return Weights(depth, join_nibbles(codes.flatten(1)), scales, join_nibbles(points[..., 0]))
    if bits == 8:
        unsigned = torch.cat(_fields_of_blocks(array("plain"), columns, blocks, line_sizes), 2)
        codes = (unsigned ^ 128).flatten(1)[:, :depth]
    else:
        codes = array("plain").view(depth, columns).t()
    codes = codes.view(torch.int8).clone(memory_format=torch.contiguous_format)
    return Weights(depth, codes, array("scales").view(torch.float32).clone())
