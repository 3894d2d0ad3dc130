"""Stages of norms, softmax, rotary embedding, Resize, float steps and the nodes that move data.

The provider takes most of these only next to a quantized node. So a stage starts with one, unless
an earlier stage's result suits it.
"""

import math

import numpy as np
import onnx
from graphs import CONTRIB

u8, i8, f32 = np.uint8, np.int8, np.float32
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
CLAIMED = """LayerNormalization RMSNormalization SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization ReduceMean Pow Reciprocal Softmax QLinearSoftmax Resize
    RotaryEmbedding Reshape Transpose BiasGelu FastGelu QuickGelu Erf Tanh Cast"""


def joined(g, x):
    """A tensor of the same shapes that the provider writes."""
    if g.in_branch or any(x is each for each in g.results):
        return x
    g.result(g.Abs(g.real(g.tensor(x.shapes, u8))), x.shapes, quantize=True)
    return g.results[-1]


def source(g, ranks=(1, 2, 3, 3, 4)):
    """Its last axis has one size in all runs."""
    return joined(g, g.with_channels(g.pick(f32, u8, i8), -1, ranks, 70, 5))


def parameter(g, *shape):
    """A constant, as quantizers leave it, or an input."""
    values = g.normal(*shape)
    return g.pick(
        lambda: values,
        lambda: values,
        lambda: g.DequantizeLinear(np.int32(values * 1000), 0.001),
        lambda: g.DequantizeLinear(g.QuantizeLinear(values, 0.02, i8(3)), 0.02, i8(3)),
        lambda: g.add_input([values] * len(g.feeds)),
    )()


def norm(g):
    x = source(g)
    op = g.pick("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
    rank, count = len(x.shapes[0]), g.pick(1, 1, 2)
    if count > rank or len({shape[-count:] for shape in x.shapes}) > 1:
        count = 1
    dims = x.shapes[0][-count:]
    shapes = [g.pick(dims, dims, dims, dims[-1:], (1,))] * (1 + (op[0] == "L" and g.one_in(2)))
    real = getattr(g, op)(
        g.real(x),
        *[parameter(g, *shape) for shape in shapes],
        axis=g.pick(-count, rank - count),
        epsilon=g.pick(0.01, 0.3),
    )
    return g.result(real, x.shapes, quantize=g.one_in(2))


def skip_norm(g):
    x = source(g, (2, 3, 3))
    is_shared = len(x.shapes[0]) == 3 and g.one_in(3)
    leading = g.pick((), (1,))
    skip = g.tensor([(*leading, *s[1:]) for s in x.shapes] if is_shared else x.shapes, f32)
    op, most = g.pick(("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2))
    vectors = [parameter(g, x.shapes[0][-1]) for _ in range(g.size(1, most))]
    inputs = g.real(x), g.real(skip), *vectors
    real, _, _, total = getattr(g, op)(*inputs, outputs=4, domain=CONTRIB, epsilon=0.1)
    g.nodes[-1].output[1:3] = "", ""
    if g.one_in(2):
        del g.nodes[-1].output[1:]
    elif not g.in_branch:
        g.result(total, x.shapes)
    return g.result(real, x.shapes, quantize=g.one_in(2))


def spelled_norm(g):
    is_image = g.one_in(3)
    x = joined(g, g.image(g.pick(f32, u8))) if is_image else source(g)
    rank = len(x.shapes[0])
    axis = 1 if is_image else g.pick(-1, -1, rank - 1, 0)
    # ONNX Runtime would give each reader a DequantizeLinear of its own.
    real = g.LeakyRelu(g.real(x))

    def mean(value):
        return g.ReduceMean(value, np.int64([axis]))

    if g.one_in(2):
        real = g.perhaps_shared(g.Sub(real, mean(real)))
    square = g.pick(lambda: g.Pow(real, g.pick(2.0, np.int64(2))), lambda: g.Mul(real, real))()
    root = g.Sqrt(g.either_order("Add", mean(square), 0.05))
    real = g.pick(
        lambda: g.Div(real, root),
        lambda: g.either_order("Mul", real, g.Reciprocal(root)),
        lambda: g.Mul(real, g.Div(1.0, root)),
    )()
    dims = (x.shapes[0][1], *[1] * (rank - 2)) if is_image else x.shapes[0][-1:]
    shapes = x.shapes
    for op in ("Mul", "Add")[: g.size(0, 2)]:
        shape = g.pick(dims, dims, dims, (), (2, *[1] * rank))
        real = g.either_order(op, real, g.normal(*shape))
        shapes = [np.broadcast_shapes(each, shape) for each in shapes]
    return g.result(real, shapes, quantize=g.one_in(2))


def softmax(g):
    x = joined(g, g.any_tensor(g.pick(f32, u8, i8), least_rank=1))
    rank = len(x.shapes[0])
    axis = g.pick(-1, g.size(-rank, rank - 1))
    if x.dtype == f32 or not all(map(math.prod, x.shapes)) or g.one_in(2):
        return g.result(g.Softmax(g.real(x), axis=axis), x.shapes, quantize=g.one_in(2))
    coding = f32(1 / 256), x.dtype(np.iinfo(x.dtype).min)
    attributes = {"axis": axis, "opset": g.pick(11, 13), "domain": CONTRIB}
    # ONNX Runtime sizes its table by the declared shape, and overflows on a larger one.
    if g.declared == "stale":
        return g.result(g.Softmax(g.real(x), axis=axis), x.shapes)
    return g.result(g.QLinearSoftmax(*x.coded, *coding, **attributes), x.shapes, x.dtype, coding)


def rotary(g):
    heads, depth, table = g.size(1, 3), 2 * g.size(1, 20), 9
    tokens = list(zip(g.varying(1, 2), g.varying(1, 5), strict=True))
    has_heads, rotated = g.one_in(2), g.pick(0, 2 * g.size(1, depth // 2))
    shapes = [(n, heads, t, depth) if has_heads else (n, t, heads * depth) for n, t in tokens]
    real, pairs = g.real(joined(g, g.tensor(shapes, u8))), (rotated or depth) // 2
    attributes = {"interleaved": g.pick(0, 1), "rotary_embedding_dim": rotated, "num_heads": heads}
    form = g.pick("standard", "without ids", "contrib", "offset")
    if form == "without ids":
        tables = [g.add_input([g.normal(*each, pairs) for each in tokens]) for _ in range(2)]
        return g.result(g.RotaryEmbedding(real, *tables, **attributes), shapes)
    tables = g.normal(2, table, pairs)
    sizes, most = ([(1,)] * len(tokens), 4) if form == "offset" else (tokens, table)
    ids = g.add_input([g.random.integers(0, most, each) for each in sizes])
    if form == "standard":
        return g.result(g.RotaryEmbedding(real, *tables, ids, **attributes), shapes)
    if not rotated and g.one_in(2):
        del attributes["num_heads"]
    return g.result(g.RotaryEmbedding(real, ids, *tables, domain=CONTRIB, **attributes), shapes)


def resize(g):
    x = joined(g, g.image(g.pick(f32, u8, i8), volumes=True))
    rank, mode = len(x.shapes[0]), g.pick("nearest", "linear")
    axes = g.pick(
        range(2, rank), range(2, rank), [rank - 1], [1, 2] if rank == 4 else range(2, rank)
    )
    if mode == "nearest" and g.one_in(4):
        axes = [0, rank - 1]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": g.pick(
            "half_pixel",
            "pytorch_half_pixel",
            "half_pixel_symmetric",
            "align_corners",
            "asymmetric",
        ),
        "nearest_mode": g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    scales = f32([g.pick(2, 2, 3, 1, 0.5, 1.7, 0.6) if axis in axes else 1 for axis in range(rank)])
    shapes = [tuple(int(float(f) * n) for f, n in zip(scales, s, strict=True)) for s in x.shapes]
    if not all(map(math.prod, shapes)):
        return softmax(g)  # ONNX Runtime divides by an empty image's size.
    given = list(axes) if g.one_in(3) else list(range(rank))
    if len(given) < rank:
        attributes["axes"] = given
    sizes = [np.int64(shape)[given] for shape in shapes]
    inputs = ("", scales[given]) if g.one_in(2) else ("", "", g.add_input(sizes))
    if x.dtype != f32 and rank == 4 and g.one_in(3):
        return g.result(
            g.Resize(x.name, *inputs, **attributes), shapes, x.dtype, (x.scale, x.point)
        )
    return g.result(g.Resize(g.real(x), *inputs, **attributes), shapes, quantize=g.one_in(2))


def moves(g):
    """Reshapes and transpositions, and then a node that makes them worth taking."""
    x = joined(g, g.pick(g.image, g.rows)(g.pick(f32, u8, i8)))
    form = "floats" if x.dtype == f32 else g.pick("floats", "codes", "qdq", "qdq")
    value, shapes = (g.real(x) if form == "floats" else x.name), x.shapes
    for _ in range(g.size(1, 4)):
        rank = len(shapes[0])
        if form == "qdq":
            value = g.DequantizeLinear(value, x.scale, x.point)
        if rank > 1 and g.one_in(2):
            forward, back = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
            order = g.pick(forward, back, g.random.permutation(rank).tolist(), None)
            value = g.Transpose(value, **({"perm": order} if order else {}))
            shapes = [np.empty(shape, bool).transpose(order).shape for shape in shapes]
        elif not g.one_in(8):
            kept, tail = g.size(0, min(rank, 2)), g.pick((), (1,))
            shapes = [(*s[:kept], math.prod(s[kept:]), *tail) for s in shapes]
            if all(map(math.prod, shapes)) and g.one_in(2):
                value = g.Reshape(value, np.int64([*[0] * kept, -1, *tail]))
            else:
                value = g.Reshape(value, g.add_input(list(map(np.int64, shapes))), allowzero=1)
        if form == "qdq":
            value = g.QuantizeLinear(value, x.scale, x.point)
    if form == "floats":
        value = g.QuantizeLinear(g.perhaps_shared(value), *(coding := g.coding(u8)))
    else:
        coding = x.scale, x.point
    return g.result(g.Neg(g.DequantizeLinear(value, *coding)), shapes, quantize=True)


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


def float_activation(g):
    x = source(g)
    real, length, shapes = g.real(x), x.shapes[0][-1], x.shapes
    if x.dtype != f32 and g.one_in(3):
        real = g.MatMul(real, g.real_weights(i8, length, length))
    real = g.pick(
        lambda: g.BiasGelu(real, parameter(g, length), domain=CONTRIB),
        lambda: g.FastGelu(real, *[g.normal(length)] * g.pick(0, 1), domain=CONTRIB),
        lambda: g.QuickGelu(real, alpha=g.pick(1.0, 1.0, 1.702), domain=CONTRIB),
        lambda: g.Mul(g.Mul(real, g.Add(g.Erf(g.Div(real, 2**0.5)), 1.0)), 0.5),
        lambda: tanh_gelu(g, real),
        lambda: g.either_order("Mul", real, g.Sigmoid(real)),
        lambda: g.LeakyRelu(real, alpha=0.1),
    )()
    if g.one_in(2):
        gate = g.tensor(g.broadcastable(shapes), g.pick(f32, u8))
        real = g.either_order("Mul", g.perhaps_shared(real), g.real(gate))
        shapes = list(map(np.broadcast_shapes, shapes, gate.shapes))
    return g.result(real, shapes, quantize=g.one_in(2))


def float_pair(g):
    """A sum or a product between two nodes that the provider takes, perhaps in float16."""
    a = source(g)
    b = g.tensor(g.broadcastable(a.shapes), g.pick(f32, u8))
    shapes, op = list(map(np.broadcast_shapes, a.shapes, b.shapes)), g.pick("Add", "Mul")
    if g.one_in(3):
        halves = [g.Cast(g.real(each), to=HALF) for each in (a, b)]
        real = g.Cast(g.Gelu(g.either_order(op, *halves)), to=FLOAT)
        return g.result(real, shapes, tolerance=4e-3)
    return g.result(g.Gelu(g.either_order(op, g.real(a), g.real(b))), shapes)


def function_in_parts(g):
    """GELU or SiLU as a quantizer leaves them, or a bias that it has left to be quantized."""
    x = g.rows(g.pick(u8, i8))

    def rounded(real):
        coding = g.coding(u8)
        return g.DequantizeLinear(g.QuantizeLinear(real, *coding), *coding)

    def constant(value):
        return g.DequantizeLinear(np.full(g.pick((), (1,)), 255, u8), value / 255)

    form = g.pick("gelu", "silu", "bias")
    if form == "gelu":
        gate = rounded(g.Add(rounded(g.Erf(g.Div(g.real(x), 2**0.5))), constant(1.0)))
        real = g.Mul(rounded(g.Mul(g.real(x), gate)), constant(0.5))
    elif form == "silu":
        real = g.Mul(g.real(x), rounded(g.Sigmoid(g.real(x))))
    else:
        real = g.Add(rounded(g.normal(x.shapes[0][-1])), g.real(x))
    return g.result(real, x.shapes, quantize=True)


STAGES = [norm, skip_norm, spelled_norm, softmax, rotary, resize, moves, moves]
STAGES += [float_activation, float_pair, function_in_parts]
