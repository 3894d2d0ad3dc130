"""ONNX Runtime's quantizer, set to full-range signed weights with a scale per channel."""

import tempfile
from pathlib import Path

import onnx
from contenders import Feed
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


class _Calibration:
    """What the quantizer reads its calibration inputs from."""

    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def quantize_static(model: onnx.ModelProto, calibration: list[Feed]) -> onnx.ModelProto:
    """Activations get the ranges that they have on the calibration inputs."""
    types = quantization.QuantType
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _Calibration(calibration),
            per_channel=True,
            reduce_range=False,
            activation_type=types.QUInt8,
            weight_type=types.QInt8,
        )
        return onnx.load(result)


def quantize_to_four_bits(model: onnx.ModelProto, accuracy_level: int) -> onnx.ModelProto:
    """MatMulNBits in symmetric blocks of 32. Level 4 permits a kernel to quantize its input."""
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level or None
    )
    quantizer.process()
    result: onnx.ModelProto = quantizer.model.model
    return result
