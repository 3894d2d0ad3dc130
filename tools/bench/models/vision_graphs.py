"""Builds float ONNX graphs of image classifiers from weights that have timm's names.

The graphs are simple enough to write down, which saves installing PyTorch to export them.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = dict[str, NDArray[np.float32]]

IMAGE_SIZE = 224
CLASSES = 1000
BATCH_NORM_EPSILON = 1e-5
# Expansion, output channels, blocks and the first block's stride.
MOBILENET_V2_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class GraphWriter:
    """Collects nodes. Each method takes and returns the names of tensors."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def node(self, op: str, inputs: list[str], name: str = "", **attributes: Any) -> str:
        name = name or f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name=f"{name}.node", **attributes))
        return name

    def conv(self, x: str, name: str, norm: str, stride: int = 1, depthwise: bool = False) -> str:
        """A convolution with the batch normalization that follows it folded in."""
        weight = self.weights[f"{name}.weight"]
        deviation = np.sqrt(self.weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        gain = self.weights[f"{norm}.weight"] / deviation
        bias = self.weights[f"{norm}.bias"] - gain * self.weights[f"{norm}.running_mean"]
        return self.node(
            "Conv",
            [x, self.constant(weight * gain[:, None, None, None]), self.constant(bias)],
            name,
            strides=[stride] * 2,
            pads=[weight.shape[2] // 2] * 4,
            group=len(weight) if depthwise else 1,
        )

    def relu(self, x: str) -> str:
        return self.node("Relu", [x])

    def relu6(self, x: str) -> str:
        return self.node("Clip", [x, self.constant(0), self.constant(6)])

    def classify(self, x: str, name: str) -> onnx.ModelProto:
        """Adds the classifier and returns the whole model."""
        x = self.node("Flatten", [self.node("GlobalAveragePool", [x])])
        operands = [self.constant(self.weights[f"{name}.{part}"]) for part in ("weight", "bias")]
        self.node("Gemm", [x, *operands], "logits", transB=1)
        float32 = onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            self.nodes,
            "classifier",
            [helper.make_tensor_value_info("image", float32, [1, 3, IMAGE_SIZE, IMAGE_SIZE])],
            [helper.make_tensor_value_info("logits", float32, [1, CLASSES])],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _resnet_block(graph: GraphWriter, x: str, name: str, stride: int) -> str:
    if f"{name}.conv3.weight" in graph.weights:
        y = graph.relu(graph.conv(x, f"{name}.conv1", f"{name}.bn1"))
        y = graph.relu(graph.conv(y, f"{name}.conv2", f"{name}.bn2", stride))
        y = graph.conv(y, f"{name}.conv3", f"{name}.bn3")
    else:
        y = graph.relu(graph.conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = graph.conv(y, f"{name}.conv2", f"{name}.bn2")
    if f"{name}.downsample.0.weight" in graph.weights:
        x = graph.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return graph.relu(graph.node("Add", [y, x]))


def resnet(weights: Weights) -> onnx.ModelProto:
    """A ResNet of whatever depth the weights have."""
    graph = GraphWriter(weights)
    x = graph.relu(graph.conv("image", "conv1", "bn1", stride=2))
    x = graph.node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        for block in count():
            name = f"layer{stage}.{block}"
            if f"{name}.conv1.weight" not in weights:
                break
            x = _resnet_block(graph, x, name, 2 if stage > 1 and block == 0 else 1)
    return graph.classify(x, "fc")


def _mobilenet_v2_blocks() -> Iterator[tuple[str, int, int, int, int]]:
    """Each block's name, its input, hidden and output channels, and its stride."""
    inputs = 32
    for stage, (expansion, outputs, blocks, stride) in enumerate(MOBILENET_V2_STAGES):
        for block in range(blocks):
            name = f"blocks.{stage}.{block}"
            yield name, inputs, inputs * expansion, outputs, stride if block == 0 else 1
            inputs = outputs


def mobilenet_v2(weights: Weights) -> onnx.ModelProto:
    graph = GraphWriter(weights)
    x = graph.relu6(graph.conv("image", "conv_stem", "bn1", stride=2))
    for name, inputs, hidden, outputs, stride in _mobilenet_v2_blocks():
        if hidden == inputs:
            y = graph.relu6(graph.conv(x, f"{name}.conv_dw", f"{name}.bn1", stride, depthwise=True))
            y = graph.conv(y, f"{name}.conv_pw", f"{name}.bn2")
        else:
            y = graph.relu6(graph.conv(x, f"{name}.conv_pw", f"{name}.bn1"))
            y = graph.relu6(graph.conv(y, f"{name}.conv_dw", f"{name}.bn2", stride, depthwise=True))
            y = graph.conv(y, f"{name}.conv_pwl", f"{name}.bn3")
        x = graph.node("Add", [y, x]) if stride == 1 and inputs == outputs else y
    return graph.classify(graph.relu6(graph.conv(x, "conv_head", "bn2")), "classifier")


def seeded_mobilenet_v2_weights() -> Weights:
    """Untrained normal weights, scaled so that activations neither die out nor all saturate."""
    random = np.random.default_rng(0)
    weights: Weights = {}

    def normal(deviation: float, *shape: int) -> NDArray[np.float32]:
        return random.normal(0, deviation, shape).astype(np.float32)

    def conv(name: str, norm: str, outputs: int, inputs: int, size: int, gain: float = 2) -> None:
        deviation = (gain / (inputs * size * size)) ** 0.5
        weights[f"{name}.weight"] = normal(deviation, outputs, inputs, size, size)
        weights[f"{norm}.weight"] = np.ones(outputs, np.float32)
        weights[f"{norm}.running_var"] = np.ones(outputs, np.float32)
        weights[f"{norm}.running_mean"] = np.zeros(outputs, np.float32)
        weights[f"{norm}.bias"] = normal(0.1, outputs)

    conv("conv_stem", "bn1", 32, 3, 3)
    for name, inputs, hidden, outputs, _ in _mobilenet_v2_blocks():
        if hidden == inputs:
            conv(f"{name}.conv_dw", f"{name}.bn1", hidden, 1, 3)
            conv(f"{name}.conv_pw", f"{name}.bn2", outputs, hidden, 1, gain=1)
        else:
            conv(f"{name}.conv_pw", f"{name}.bn1", hidden, inputs, 1)
            conv(f"{name}.conv_dw", f"{name}.bn2", hidden, 1, 3)
            conv(f"{name}.conv_pwl", f"{name}.bn3", outputs, hidden, 1, gain=0.5)
    conv("conv_head", "bn2", 1280, 320, 1)
    weights["classifier.weight"] = normal(1280**-0.5, CLASSES, 1280)
    weights["classifier.bias"] = normal(0.1, CLASSES)
    return weights
