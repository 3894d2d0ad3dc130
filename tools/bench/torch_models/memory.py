"""What a quantized model keeps in memory."""

import ctypes
import gc
import re
from pathlib import Path
from typing import Literal

import qfuse.torch
import torch

from .contenders import BERT, SMOLLM2, load


def resident_bytes() -> int:
    gc.collect()
    [kilobytes] = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


class _HeapFacts(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_bytes() -> int:
    """Unlike the resident memory, this leaves out the gaps that the allocator cannot give back."""
    gc.collect()
    facts = ctypes.CDLL(None).mallinfo2
    facts.restype = _HeapFacts
    _, _, _, _, mapped, _, _, in_heaps, _, _ = facts().counts
    return int(mapped + in_heaps)


def stored_bytes(model: torch.nn.Module) -> int:
    return sum({t.data_ptr(): t.nbytes for t in model.state_dict().values()}.values())


def memory_row(name: str, bits: Literal[4, 8]) -> list[str]:
    """It needs a process of its own."""
    kind = (BERT, "AutoModel") if name == "bert" else (SMOLLM2, "AutoModelForCausalLM")
    tokens = torch.ones(1, 4, dtype=torch.long)
    with torch.no_grad():
        # This loads the code of every library, which is not to be counted.
        qfuse.torch.quantize(load(*kind), bits)(tokens)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        before = allocated_bytes(), resident_bytes()
        model = load(*kind)
        floats = stored_bytes(model)
        qfuse.torch.quantize(model, bits)(tokens)
    allocated, resident = allocated_bytes() - before[0], resident_bytes() - before[1]
    stored = stored_bytes(model)
    return [
        *("BERT-base" if name == "bert" else "SmolLM2-135M", str(bits)),
        *(f"{size / 1e6:.0f}" for size in (floats, stored, allocated, resident)),
    ]
