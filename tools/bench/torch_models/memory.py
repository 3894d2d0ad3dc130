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
        before = resident_bytes()
        model = load(*kind)
        floats = stored_bytes(model)
        qfuse.torch.quantize(model, bits)(tokens)
    resident, stored = resident_bytes() - before, stored_bytes(model)
    return [
        *("BERT-base" if name == "bert" else "SmolLM2-135M", str(bits)),
        *(f"{size / 1e6:.0f}" for size in (floats, stored, resident)),
        f"{resident / stored:.2f}",
    ]
