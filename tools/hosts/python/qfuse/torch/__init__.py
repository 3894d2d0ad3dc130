"""Quantizes the linear layers of a PyTorch model, and runs them on PyTorch's own threads.

    model = qfuse.torch.quantize(model)          # 8-bit weights, and a scale for each token
    model = qfuse.torch.quantize(model, bits=4)
    print(qfuse.torch.report(model))

docs/guide/pytorch.md has the rest.
"""

from qfuse.torch._attention import register_attention
from qfuse.torch._convert import quantize
from qfuse.torch._layers import QuantizedLinear, TiedEmbedding, TiedLinear
from qfuse.torch._report import Report, report

__all__ = [
    "QuantizedLinear",
    "Report",
    "TiedEmbedding",
    "TiedLinear",
    "quantize",
    "register_attention",
    "report",
]
