"""Exact, fused int8 operators on NumPy arrays, and on any CPU array that speaks DLPack.

    layer = qfuse.MatMul(weights, qfuse.Quantization(0.01), bias=bias, activation="relu")
    result = layer(*qfuse.quantize_dynamic(activations))

An op returns a new NumPy array, or writes to `out` and returns that. Calls release the GIL.
`qfuse.tf` has TensorFlow's quantized ops, and `qfuse.tensorflow` runs them inside TensorFlow.
`qfuse.onnxruntime` speeds up quantized models in ONNX Runtime, and `qfuse.torch` quantizes a model
of PyTorch.
"""

import qfuse.onnxruntime as onnxruntime
import qfuse.tf as tf
from qfuse import _core
from qfuse._arguments import BlockWeights
from qfuse._attention import append_to_cache, attention
from qfuse._context import (
    CacheEntry,
    CacheStats,
    Context,
    EventTotal,
    SystemInfo,
    default_context,
    kernels,
    layer_name,
    set_onednn_cache_capacity,
    system_info,
)
from qfuse._elementwise import (
    add,
    average_pool,
    clip,
    concat,
    global_average_pool,
    lookup,
    max_pool,
    multiply,
    relu_x,
)
from qfuse._errors import (
    ArgumentTypeError,
    BackendError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
    UnsupportedError,
)
from qfuse._floats import (
    activate,
    cast,
    layer_norm,
    norm_and_quantize,
    resize,
    rms_norm,
    rotary_embedding,
    softmax,
    transpose,
)
from qfuse._products import Convolution, MatMul, Plan, TransposedConvolution, matmul
from qfuse._quantization import (
    AXIS_OF_BLOCKS,
    Quantization,
    dequantize,
    quantization_for,
    quantize,
    quantize_dynamic,
    requantize,
    value_range,
)
from qfuse._quantize_weights import quantize_weight_blocks, quantize_weights
from qfuse._weight_file import WeightFile

__version__ = _core.version()

__all__ = [
    "AXIS_OF_BLOCKS",
    "ArgumentTypeError",
    "BackendError",
    "BlockWeights",
    "CacheEntry",
    "CacheStats",
    "Context",
    "Convolution",
    "Error",
    "EventTotal",
    "InvalidArgumentError",
    "MatMul",
    "OutOfMemoryError",
    "Plan",
    "Quantization",
    "SystemInfo",
    "TransposedConvolution",
    "UnsupportedError",
    "WeightFile",
    "activate",
    "add",
    "append_to_cache",
    "attention",
    "average_pool",
    "cast",
    "clip",
    "concat",
    "default_context",
    "dequantize",
    "global_average_pool",
    "kernels",
    "layer_name",
    "layer_norm",
    "lookup",
    "matmul",
    "max_pool",
    "multiply",
    "norm_and_quantize",
    "onnxruntime",
    "quantization_for",
    "quantize",
    "quantize_dynamic",
    "quantize_weight_blocks",
    "quantize_weights",
    "relu_x",
    "requantize",
    "resize",
    "rms_norm",
    "rotary_embedding",
    "set_onednn_cache_capacity",
    "softmax",
    "system_info",
    "tf",
    "transpose",
    "value_range",
]
