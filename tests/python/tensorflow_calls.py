"""Seeded calls of TensorFlow's quantized ops: a sound call, and then up to two oddities."""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np

OPS = sorted(path.stem for path in (Path(__file__).parents[1] / "conformance/data").glob("*.json"))
# TensorFlow has no kernel to compare with.
OPS.remove("QuantizedReluX")
NUMPY_TYPES = {"quint8": np.uint8, "qint8": np.int8, "qint32": np.int32}
BYTES = ["quint8", "qint8"]
MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
INF, NAN = float("inf"), float("nan")
ODD_RANGES = {
    "zero": [(0, 0)],
    "point": [(2, 2), (-3, -3)],
    "reversed": [(4, -2), (0, -1), (3, 1)],
    "one-sided": [(1, 5), (-5, -1), (-4, 0)],
    "tiny": [(0, 1e-20), (-1e-30, 1e-30), (0, 2e-38), (-1e-42, 1e-42)],
    "huge": [(0, 1e20), (-1e30, 1e30), (0, 3e38), (-3e38, 3e38)],
    "not finite": [(0, INF), (-INF, INF), (-INF, 1), (NAN, 1), (0, NAN), (NAN, NAN)],
}
ODD_SCALES = {
    "zero": [0],
    "negative": [-0.5],
    "tiny": [1e-12, 1e-30, 1e-42],
    "huge": [1e12, 3e38],
    "not finite": [INF, NAN],
}


@dataclasses.dataclass
class Tensor:
    dtype: str
    array: np.ndarray


class Call:
    """An item of a list of inputs is named as "values:1"."""

    def __init__(self, seed):
        self.seed, self.op = seed, OPS[seed % len(OPS)]
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.attributes, self.oddities = {}, {}, []
        self.ranges, self.parameters, self.tensors, self.odd_attributes = [], [], [], {}
        self.mode = self.pick("eager", "fed", "constant")
        families = {
            "Conv2D": self.convolution,
            "MatMul": self.matmul,
            "Uniform": self.uniform,
            "Requantiz": self.requantization,
            "Pool": self.pooling,
            "Relu": self.relu,
            "Concat": self.concat,
            "uantize": self.quantization,
        }
        next(build for part, build in families.items() if part in self.op)()
        changes = [self.odd_values, self.odd_parameter_shape, self.odd_shape, self.odd_attribute]
        for change in self.random.sample(changes, self.pick(0, 1, 1, 1, 1, 1, 2)):
            change()

    def __str__(self):
        inputs = {
            name: f"{t.dtype}{list(t.array.shape)}"
            + (f"={t.array.ravel().tolist()}" if t.array.size < 3 else "")
            for name, t in self.inputs.items()
        }
        described = json.dumps([self.oddities, inputs, self.attributes]).replace('"', "")
        return f"seed {self.seed}, {self.mode} {self.op} {described}"

    def pick(self, *options):
        return self.random.choice(options)

    def sizes(self, rank, most=4):
        return [self.random.randint(1, most) for _ in range(rank)]

    def put(self, name, dtype, values):
        self.inputs[name] = Tensor(dtype, np.array(values, NUMPY_TYPES.get(dtype, dtype)))

    def tensor(self, name, dtype, shape, reach=None):
        if dtype == "float32":
            values = self.numbers.uniform(-4, 4, shape)
        else:
            limits = np.iinfo(NUMPY_TYPES[dtype])
            low, high = (-reach, reach) if reach else (limits.min, limits.max)
            values = self.numbers.integers(low, high, shape, endpoint=True)
        self.put(name, dtype, values)
        self.tensors.append(name)

    def range(self, low, high, dtype, shape=(), reach=4):
        top = self.numbers.uniform(reach / 2, reach, shape)
        self.put(low, "float32", 0 * top if dtype == "quint8" else -top)
        self.put(high, "float32", top)
        self.ranges.append((low, high))
        self.parameters.append((low, high))

    def axis(self, name, shape, choice):
        axis = self.attributes[name] = self.pick(-1, choice)
        self.odd_attributes[name] = [-1, -2, 0, len(shape)]
        return shape[axis : axis + 1] if axis >= 0 else []

    def bias(self, channels):
        takes_codes = self.op.endswith(("quantize", "MatMulWithBias"))
        self.tensor(
            "bias", self.pick("float32", "qint32" if takes_codes else "float32"), [channels], 999
        )

    def convolution(self):
        op = self.op
        # TensorFlow's convolutions take only a constant filter, which eager mode lacks.
        self.mode = self.pick(self.mode, "fed", "constant")
        depthwise, requantizes = "Depthwise" in op, "Requantize" in op
        signed = "Bias" in op and not depthwise and "Sum" not in op
        dtype = self.pick(*BYTES[: 1 + signed])
        (batch, channels, filters), window = self.sizes(3, 3), self.sizes(2, 3)
        outputs = channels * filters if depthwise else filters
        image = [size + self.pick(0, 1, 4) for size in window]
        self.tensor("input", dtype, [batch, *image, channels])
        # Without VNNI, TensorFlow is exact only for small and even weights.
        self.tensor("filter", "qint8", [*window, channels, filters], 31)
        self.inputs["filter"].array *= 2
        if "Bias" in op:
            self.bias(outputs)
        self.range("min_input", "max_input", dtype)
        self.range(
            "min_filter", "max_filter", "qint8", self.pick([], [outputs]) if requantizes else []
        )
        out_type = "qint32" if not requantizes else "quint8" if "Relu" in op else "qint8"
        if requantizes:
            self.range("min_freezed_output", "max_freezed_output", out_type, reach=40)
        padding, stride = self.pick("SAME", "VALID"), self.pick(1, 1, 2)
        self.attributes = {
            "strides": [1, stride, stride, 1],
            "padding": padding,
            "out_type": out_type,
        }
        if "Sum" in op:
            spans = window if padding == "VALID" else [1, 1]
            size = [(n - span) // stride + 1 for n, span in zip(image, spans, strict=True)]
            summand = "qint8" if "Signed" in op else "quint8"
            self.tensor("summand", summand, [batch, *size, outputs])
            self.range("min_summand", "max_summand", summand)
        steps = [[1, 2, 1, 1], [1, 3, 3, 1], [1, 9, 9, 1], [1, 2**21, 1, 1], [2, 1, 1, 1]]
        steps += [[1, 1, 1, 2], [1, 0, 1, 1], [1, 1], [1] * 5]
        self.odd_attributes = {"strides": steps, "dilations": steps, "out_type": [*BYTES, "qint32"]}
        if ("Relu" if depthwise else "Bias") in op:
            self.odd_attributes["padding_list"] = [
                *(
                    [0, 0, *sides, 0, 0]
                    for sides in ([0] * 4, [1, 0, 2, 1], [5] * 4, [-1, 0, 0, 0])
                ),
                [1, 1, 1, 1, 1, 1, 0, 0],
                [0, 0, 1, 1, 1, 1, 0, 1],
                [1, 1, 1, 1],
                [0, 0, 1, 1, 1, 1, 1, 1, 0, 0],
            ]

    def matmul(self):
        rows, depth, columns = self.sizes(3, 5)
        is_deep = self.random.random() < 0.04
        self.tensor("a", "quint8", [rows, 140_000 if is_deep else depth])
        self.tensor("b", "qint8", [140_000 if is_deep else depth, columns], 127 if is_deep else 63)
        if is_deep:
            # The weights alone would allow a sum beyond int32.
            self.inputs["b"].array[:] |= 96
            self.inputs["b"].array[:] &= 127
            self.inputs["a"].array[:] &= 1
            self.oddities.append("deep")
        self.bias(columns)
        self.range("min_a", "max_a", "quint8")
        self.range("min_b", "max_b", "qint8")
        if self.op.endswith("quantize"):
            self.range("min_freezed_output", "max_freezed_output", "quint8", reach=40)
        output = {"Dequantize": "float32", "Requantize": "quint8"}.get(self.op[-10:], "qint32")
        self.attributes = {"Toutput": output, "input_quant_mode": self.pick("MIN_FIRST", "SCALED")}
        self.odd_attributes = {
            "transpose_a": [True],
            "transpose_b": [True],
            "Toutput": [*BYTES, "qint32"],
        }

    def uniform(self):
        op, shape = self.op, self.sizes(self.pick(0, 1, 2, 4))
        dtype = self.pick("qint8", "qint32")
        prefixes = ["input_", "output_"] if "Requantize" in op else [""]
        if "Clip" in op:
            dtype = "qint32"
            self.tensor("operand", dtype, shape, 100)
        else:
            self.tensor("input", "float32" if op == "UniformQuantize" else dtype, shape, 127)
            outputs = {"UniformDequantize": "float32", "UniformRequantize": "qint8"}
            self.attributes["Tout"] = outputs.get(op, dtype)
            self.odd_attributes["Tout"] = ["qint8", "qint32"]
        shared_axis = self.random.randrange(-1, len(shape))
        for prefix in prefixes:
            along = self.axis(prefix + "quantization_axis", shape, shared_axis)
            self.put(prefix + "scales", "float32", self.numbers.uniform(0.03, 0.1, along))
            self.put(prefix + "zero_points", "int32", self.numbers.integers(-9, 9, along))
            self.parameters.append((prefix + "scales", prefix + "zero_points"))
            self.ranges.append((prefix + "scales",))
            for end, value in (("min", -128), ("max", 127)):
                self.attributes[name := f"{prefix}quantization_{end}_val"] = value
                self.odd_attributes[name] = [0, -200, 200, -(2**31), 2**31 - 1, 2**40]
        if "Clip" in op:
            self.put("min", dtype, self.numbers.integers(-80, 20, along))
            self.put("max", dtype, self.numbers.integers(-20, 80, along))
            self.parameters.append(("min", "max"))

    def requantization(self):
        per_channel = "PerChannel" in self.op
        shape = self.sizes(4 if per_channel else self.pick(0, 1, 2, 5))
        self.tensor("input", "qint32", shape, 2**30)
        self.range("input_min", "input_max", "qint32", shape[3:] if per_channel else [])
        if "Range" not in self.op:
            out_type = self.attributes["out_type"] = self.pick(*BYTES)
            self.range("requested_output_min", "requested_output_max", out_type)
            self.odd_attributes["out_type"] = [*BYTES, "qint32"]
        elif per_channel:
            self.attributes["clip_value_max"] = 6.0
            self.odd_attributes["clip_value_max"] = [0.0, -1.0, INF, NAN]

    def pooling(self):
        # TensorFlow builds no graph that pools a volume.
        dtype, axes = self.pick(*BYTES), self.pick(2, 3) if self.mode == "eager" else 2
        window = self.sizes(axes, 3)
        image = [size + self.pick(0, 1, 4) for size in window]
        self.tensor("input", dtype, [self.pick(1, 2, 4), *image, self.pick(1, 4, 6)])
        self.range("min_input", "max_input", dtype)
        self.attributes = {
            "ksize": [1, *window, 1],
            "strides": [1, *self.sizes(axes, 3), 1],
            "padding": self.pick("SAME", "VALID"),
        }
        ones = [1] * axes
        if self.random.random() < 0.25:
            across = self.pick([1, *ones, 2], [1, *ones, 3], [2, *ones, 1])
            strides = self.pick(across, across, [1, *ones, 1], [1, 2, *across[2:]])
            self.attributes |= {"ksize": across, "strides": strides}
            self.oddities.append("across")
        sizes = [[1, size, *ones] for size in (0, -1, 4, 9, 2**21)]
        sizes += [[1, *ones, 2], [2, *ones, 1], [1, *ones, 0], [1, 1], [1] * 4, [1] * 5]
        self.odd_attributes = {"ksize": sizes, "strides": sizes}

    def relu(self):
        dtype = self.attributes["out_type"] = self.pick("quint8", "qint32")
        self.tensor("features", dtype, self.sizes(self.pick(0, 1, 2, 5)))
        self.range("min_features", "max_features", self.pick(*BYTES), reach=12)
        self.odd_attributes["out_type"] = [*BYTES, "qint32"]

    def concat(self):
        dtype, shape = self.pick("quint8", "qint32"), self.sizes(self.pick(1, 2, 4))
        axis = self.random.randrange(len(shape))
        is_odd = self.random.random() < 0.15
        self.put("concat_dim", "int32", self.pick(-1, len(shape), [axis]) if is_odd else axis)
        self.oddities += ["concat_dim"] * is_odd
        for index in range(self.pick(2, 3)):
            shape[axis] = self.pick(1, 2, 3)
            self.tensor(f"values:{index}", dtype, shape)
            self.range(f"input_mins:{index}", f"input_maxes:{index}", dtype)

    def quantization(self):
        shape, quantizes = self.sizes(self.pick(0, 1, 2, 3, 4, 6), 3), self.op == "QuantizeV2"
        dtype = self.pick(*BYTES) if quantizes else self.pick(*BYTES, "qint32")
        self.tensor("input", "float32" if quantizes else dtype, shape)
        self.attributes = {"mode": self.pick(*MODES), "narrow_range": self.pick(False, False, True)}
        along = self.axis("axis", shape, self.random.randrange(-1, len(shape)))
        self.range("min_range", "max_range", self.pick(dtype, "qint8"), along)
        if quantizes:
            self.attributes["T"] = dtype
            self.odd_attributes["round_mode"] = ["HALF_TO_EVEN"]
            self.odd_attributes["ensure_minimum_range"] = [0.0, -1.0, 100.0, INF, NAN]
            if self.random.random() < 0.2:
                self.attributes["ensure_minimum_range"] = 0.0

    def odd_values(self):
        names = self.pick(*self.ranges)
        if (
            "bias" in self.inputs
            and self.inputs["bias"].dtype == "float32"
            and self.pick(0, 0, 0, 1)
        ):
            names = ("bias",)
        table = ODD_RANGES if len(names) == 2 else ODD_SCALES
        kind = self.pick(*table)
        values = np.atleast_1d(self.pick(*table[kind]))
        for name, value in zip(names, values, strict=True):
            self.inputs[name].array.flat[: self.pick(1, None)] = value
        self.oddities.append(f"{kind} {names[-1]}")

    def odd_parameter_shape(self):
        names = self.pick(*self.parameters)
        count = self.inputs[names[0]].array.size
        shapes = {
            "scalar": [],
            "one": [1],
            "row": [1, count],
            "column": [count, 1],
            "longer": [count + 1],
            "empty": [0],
        }
        kind = self.pick(*shapes, "one")
        for name in self.pick(names, names, names[:1], names[1:]):
            self.inputs[name].array = np.resize(self.inputs[name].array, shapes[kind])
        self.oddities.append(f"{kind} {names[-1]}")

    def odd_shape(self):
        name = self.pick(self.tensors[0], *self.tensors)
        shape = list(self.inputs[name].array.shape)
        axis = self.random.randrange(len(shape)) if shape else 0
        before, size, after = shape[:axis], [*shape, 1][axis], shape[axis + 1 :]
        shapes = {
            "empty": [*before, 0, *after],
            "short": [*before, max(size - 1, 1), *after],
            "double": [*before, 2 * size, *after],
            "higher": [*before, 1, size, *after],
            "lower": [*before, *after],
            "flat": [int(np.prod(shape))],
            "scalar": [],
        }
        kind = self.pick(*shapes, "empty", "empty", "empty")
        # Tensors that share an axis may change together, as the depth of a matmul does.
        for other in self.pick([name], self.tensors):
            tensor = self.inputs[other]
            if other == name or (kind == "scalar" and "values" in other):
                tensor.array = np.resize(tensor.array, shapes[kind])
            elif kind == "empty":
                tensor.array = np.resize(
                    tensor.array, [n * (n != size) for n in tensor.array.shape]
                )
        self.oddities.append(f"{kind} {name}")

    def odd_attribute(self):
        if self.odd_attributes:
            name = self.pick(*self.odd_attributes)
            self.attributes[name] = self.pick(*self.odd_attributes[name])
            self.oddities.append(name)
