"""A reference for the channels in which even ONNX Runtime's exact convolution can be wrong.

A channel whose weights are almost zero gets a tiny scale, and so an int32 bias near the end of its
range. ONNX Runtime adds that bias to the sum in 32 bits, where it can wrap around.
"""

from typing import Any

import numpy as np
import onnx
from graph_edits import GraphEditor, attributes_of
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

INT32_MAX = 2**31 - 1


class WideConvolution:
    """Computes single channels of an NHWC QLinearConv in float64, which holds its sums exactly."""

    def __init__(self, editor: GraphEditor, node: onnx.NodeProto) -> None:
        values = [np.asarray(editor.constant(name), np.float64) for name in node.input[1:]]
        x_scale, self.x_point, weights, w_scales, w_points, y_scale, self.y_point = values[:7]
        self.weights = weights - w_points.reshape(-1, 1, 1, 1)
        self.bias = values[7] if len(values) > 7 else np.zeros(len(weights))
        self.scales = np.broadcast_to(x_scale * w_scales / y_scale, len(weights))
        self.attributes = attributes_of(node)
        largest_sums = 255 * np.abs(self.weights).sum(axis=(1, 2, 3)) + np.abs(self.bias)
        self.channels_at_risk = np.flatnonzero(largest_sums > INT32_MAX).tolist()

    def channel(self, images: NDArray[Any], channel: int) -> NDArray[Any]:
        """The output codes of one channel, as `[N, H, W]`."""
        weights = self.weights[channel]
        strides = np.array(self.attributes.get("strides", [1, 1]))
        dilations = np.array(self.attributes.get("dilations", [1, 1]))
        span = (np.array(weights.shape[1:]) - 1) * dilations + 1
        before, after = np.reshape(self.attributes.get("pads", [0] * 4), (2, 2))
        if self.attributes.get("auto_pad") == b"SAME_UPPER":
            size = np.array(images.shape[1:3])
            total = np.maximum((size - 1) // strides * strides + span - size, 0)
            before, after = total // 2, total - total // 2

        first = channel * self.attributes.get("group", 1) // len(self.weights) * len(weights)
        centred = images[..., first : first + len(weights)] - self.x_point
        padded = np.pad(centred, [(0, 0), *zip(before, after, strict=True), (0, 0)])
        windows = sliding_window_view(padded, tuple(span), axis=(1, 2))
        taps = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
        sums = np.einsum("nhwcij,cij->nhw", taps, weights) + self.bias[channel]
        limits = np.iinfo(images.dtype)
        codes = np.rint(sums * self.scales[channel]) + self.y_point
        return np.asarray(np.clip(codes, limits.min, limits.max), images.dtype)
