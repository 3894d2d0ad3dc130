"""Makes a valid graph of a few stages from a seed, with inputs for runs of different shapes."""

import copy
from dataclasses import dataclass

import numpy as np
import onnx
import random_float_stages
import random_stages
from graphs import Builder
from random_attention import attention

u8, i8, f32 = np.uint8, np.int8, np.float32
RUNS = 3
STAGES = random_stages.STAGES + random_float_stages.STAGES


@dataclass
class Tensor:
    name: str
    dtype: type | None  # None keeps later stages from reading it.
    shapes: list  # One for each run.
    scale: np.float32 = None
    point: np.integer = None
    # Its real values may be off by this share of the largest among its own and its source's.
    tolerance: float = 0
    source: "Tensor" = None

    @property
    def coded(self):
        return self.name, self.scale, self.point


class RandomGraph(Builder):
    def __init__(self, seed, stages=None):
        super().__init__(seed)
        self.stages = stages or [*STAGES, attention]
        self.feeds = [{} for _ in range(RUNS)]
        self.tensors = []  # What later stages may read.
        self.results = []  # One for each stage.
        self.shared = []  # Values within a stage that are outputs too.
        self.pinned = set()  # Float results that would be fused away if they were no outputs.
        self.floors_bias = self.in_branch = False
        self.declared = self.pick("open", "open", "no rank", "stale", "static")
        for _ in range(1 if stages else self.pick(1, 2, 3, 5, 12)):
            (RandomGraph.add_branches if self.one_in(10) else self.pick(*self.stages))(self)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def one_in(self, count):
        return self.random.integers(count) == 0

    def size(self, least, most):
        return int(self.random.integers(least, most + 1))

    def sizes(self, count, least, most):
        return [self.size(least, most) for _ in range(count)]

    def varying(self, least, most):
        """A size for each run. The first, which is declared, is not 0."""
        first = self.size(max(least, 1), most)
        is_fixed = self.declared == "static" or self.one_in(4)
        return [first] * RUNS if is_fixed else [first, *self.sizes(RUNS - 1, least, most)]

    def coding(self, dtype):
        return f32(self.random.uniform(0.02, 0.06)), dtype(
            self.pick(0, self.size(-9, 9)) + 128 * (dtype == u8)
        )

    def add_input(self, arrays):
        name = self.input(arrays[0], ())
        dims = [size if len(set(sizes)) == 1 else f"{name}_{axis}"
                for axis, sizes in enumerate(zip(*(each.shape for each in arrays), strict=True))
                for size in sizes[:1]]  # fmt: skip
        kind = self.inputs[-1].type.tensor_type.elem_type
        has_rank = self.declared != "no rank" or not dims
        self.inputs[-1] = onnx.helper.make_tensor_value_info(name, kind, dims if has_rank else None)
        for feed, array in zip(self.feeds, arrays, strict=True):
            feed[name] = array
        return name

    def feed_scalar(self, value):
        return self.add_input([np.array(value, f32)] * RUNS)

    def earlier(self, dtype, fits):
        known = [each for each in self.tensors if each.dtype == dtype and fits(each.shapes)]
        return self.pick(known[-1], *known) if known and not self.one_in(6) else None

    def tensor(self, shapes, dtype):
        if found := self.earlier(dtype, lambda each: each == shapes):
            return found
        arrays = [
            self.normal(*s) if dtype == f32 else np.asarray(self.codes(dtype, *s)) for s in shapes
        ]
        is_constant = len(set(shapes)) == 1 and self.one_in(12)
        name = self.name_of(arrays[0]) if is_constant else self.add_input(arrays)
        self.tensors.append(
            Tensor(name, dtype, shapes, *(() if dtype == f32 else self.coding(dtype)))
        )
        return self.tensors[-1]

    def with_channels(self, dtype, axis, ranks, channels, side):
        def fits(shapes):
            return len(shapes[0]) in ranks and {s[axis] for s in shapes} == {shapes[0][axis] or -1}

        if found := self.earlier(dtype, fits):
            return found
        rank = self.pick(*ranks)
        dims = [self.varying(self.pick(0, 1, 1, 1), side if i else 3) for i in range(rank)]
        dims[axis] = [self.size(1, channels)] * RUNS
        return self.tensor(list(zip(*dims, strict=True)), dtype)

    def image(self, dtype, channels_last=False, volumes=False):
        return self.with_channels(dtype, -1 if channels_last else 1, (3, 4, 4, 4 + volumes), 18, 12)

    def rows(self, dtype):
        return self.with_channels(dtype, -1, (1, 2, 2, 3, 3, 4), 100, 5)

    def any_tensor(self, dtype, least_rank=0):
        return self.earlier(dtype, lambda shapes: len(shapes[0]) >= least_rank) or self.rows(dtype)

    def broadcastable(self, shapes):
        """Mostly the same shapes. Else smaller ones, or larger ones, in some runs or in all."""
        if self.one_in(2):
            return shapes
        changed = [self.one_in(2) for _ in shapes[0]]
        skipped, leading = self.pick((0, ()), (0, ()), (1, ()), (9, ()), (0, (2,)))
        result = [
            tuple(
                (2 if size == 1 else 1) if change else size
                for size, change in zip(s, changed, strict=True)
            )
            for s in shapes
        ]
        if self.declared != "static" and self.one_in(2):
            result[0] = shapes[0]
        return [leading + shape[skipped:] for shape in result]

    def real(self, tensor):
        if tensor.dtype == f32:
            self.pinned.add(tensor.name)
            return tensor.name
        odd = self.pick({}, {}, {"axis": -1}, {"output_dtype": onnx.TensorProto.FLOAT})
        inputs = tensor.coded[:2] if tensor.point == 0 and self.one_in(2) else tensor.coded
        return self.DequantizeLinear(*inputs, **odd)

    def either_order(self, op, a, b):
        return getattr(self, op)(*self.pick((a, b), (b, a)))

    def perhaps_shared(self, name, is_exact=False):
        """Has others read a value too, so that it cannot be fused away."""
        if not self.in_branch and self.one_in(12):
            self.shared.append((self.pick(name, self.Identity(name)), is_exact))
        return name

    def result(
        self, name, shapes, dtype=f32, coding=None, quantize=False, source=None, tolerance=1e-4
    ):
        if quantize:
            dtype = self.pick(u8, i8)
            coding = self.coding(dtype)
            name = self.QuantizeLinear(name, *coding, **self.pick({}, {"saturate": 0}, {"axis": 0}))
        if self.floors_bias:
            tolerance, self.floors_bias = 2e-3, False
        made = Tensor(name, dtype, shapes, *(coding or (None, None)), tolerance, source)
        self.results.append(made)
        if max(np.prod(shape) for shape in shapes) < 20_000 and max(map(len, shapes)) < 6:
            self.tensors.append(made)

    def add_branches(self):
        """An If whose branches each have one stage, on the outer graph's tensors and constants."""
        first, known = len(self.nodes), len(self.tensors)
        self.in_branch = True
        self.pick(*self.stages)(self)
        self.in_branch = False
        inner, nodes = self.results[-1], self.nodes[first:]
        self.nodes = self.nodes[:first]
        self.pinned |= {each.name for each in self.tensors[:known]}
        names = {name for node in nodes for name in node.output}
        branches = {}
        for branch in ("then_branch", "else_branch"):
            own = copy.deepcopy(nodes)
            for node in own:
                node.name += branch + str(first)
                for values in (node.input, node.output):
                    values[:] = [
                        f"{name}.{branch}{first}" if name in names else name for name in values
                    ]
            output = onnx.ValueInfoProto(name=f"{inner.name}.{branch}{first}")
            branches[branch] = onnx.helper.make_graph(own, branch, [], [output])
        condition = self.add_input([np.array(run % 2 == 0) for run in range(RUNS)])
        inner.name = self.If(condition, **branches)

    def whole(self, outputs):
        """The model, with its shapes declared as the graph has chosen."""
        model = self.model(*outputs, opset=23)
        if self.declared != "stale":
            return model
        for value in model.graph.input:
            for dim, size in zip(
                value.type.tensor_type.shape.dim, self.feeds[0][value.name].shape, strict=True
            ):
                dim.dim_value = size
        model = onnx.shape_inference.infer_shapes(model)
        for value, opened in zip(model.graph.input, self.inputs, strict=True):
            value.CopyFrom(opened)
        for value in model.graph.output:
            value.ClearField("type")
        return model

    def cut(self, outputs, types):
        """The model in which each stage reads the earlier ones' results from inputs of its own."""
        model = self.model(*outputs, opset=23)
        names = {each.name for each in self.results}

        def redirect(graph):
            for node in graph.node:
                node.input[:] = [name + ".given" if name in names else name for name in node.input]
                for attribute in node.attribute:
                    redirect(attribute.g)

        redirect(model.graph)
        for name in sorted(names):
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name + ".given", types[name], None)
            )
        return model
