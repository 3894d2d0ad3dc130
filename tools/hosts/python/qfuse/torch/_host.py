"""How qfuse runs within PyTorch: its threads, its tensors, and who may be watching a call."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from qfuse._arguments import wrong_type
from qfuse._context import Context
from qfuse._errors import InvalidArgumentError, UnsupportedError

_Result = TypeVar("_Result")

FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16)

# A second pool would compete with PyTorch's for the cores.
CONTEXT = Context(threading="openmp" if torch.backends.openmp.is_available() else "calling_thread")

# A DLPack capsule, which the compiled module borrows several times as fast as the tensor itself.
lend = torch.utils.dlpack.to_dlpack

# PyTorch passes its thread count on to a new thread's OpenMP only when that thread first asks.
follow_thread_count = torch.get_num_threads


def is_watched(tensor: Tensor) -> bool:
    """Whether autograd, a compiler or a tracer must see the work on `tensor` as an operator."""
    return bool(
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or (tensor.requires_grad and torch.is_grad_enabled())
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
    )


def unwatched(work: Callable[[], _Result]) -> _Result:
    """Calls `work` with real tensors even during a trace, whose state belongs to one thread."""
    with ThreadPoolExecutor(1) as other:
        return other.submit(work).result()


def new_output(input: Tensor, depth: int, columns: int) -> Tensor:
    """Checks a linear layer's input, and gives room for its output."""
    if input.dtype not in FLOAT_TYPES:
        raise wrong_type("input", input, "float32, bfloat16 or float16")
    if not input.is_cpu:
        raise UnsupportedError(f"input is on {input.device}, expected the CPU", "input")
    shape = list(input.shape)
    if not shape or shape[-1] != depth:
        raise InvalidArgumentError(
            f"input has shape {shape}, expected {depth} features in its last axis", "input"
        )
    shape[-1] = columns
    return input.new_empty(shape)
