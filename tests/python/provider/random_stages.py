"""The stages that a random graph is made of: each is one op that the provider claims, in one of its
forms, with what may be fused into it. An op that the provider learns gets a stage here."""

import math

import numpy as np
import onnx
from graphs import CONTRIB

u8, i8, f32 = np.uint8, np.int8, np.float32
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
ACTIVATIONS = [
    lambda b, x: b.Relu(x),
    lambda b, x: b.Clip(x, -1.0, 2.5),
    lambda b, x: b.Clip(x, "", 0.5),
    lambda b, x: b.HardSwish(x),
    lambda b, x: b.Gelu(x),
    lambda b, x: b.Gelu(x, approximate="tanh"),
    lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)),
    lambda b, x: b.Sigmoid(x),
    lambda b, x: b.Tanh(x),
    lambda b, x: b.Mul(x, b.Sigmoid(x)),
    lambda b, x: b.Mul(b.HardSigmoid(x, alpha=1 / 6), x),
    lambda b, x: b.LeakyRelu(x, alpha=0.2),
]
FUNCTIONS = (
    "Abs Clip Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Sigmoid Softplus Tanh"
)


def weights_of(g, shape, axis, depth, in_integers):
    """Codes, scales and zero points. ONNX Runtime's integer ops may saturate on 8 bits."""
    dtype = g.pick(u8, i8)
    codes = g.codes(dtype, *shape) // (2 if in_integers and dtype == i8 else 1)
    count = (shape[axis],) if axis is not None and g.one_in(2) else ()
    scales = (g.random.uniform(0.5, 1, count) / (80 * math.sqrt(depth))).astype(f32)
    offsets = g.random.integers(-9, 9, count) * g.pick(0, 1)
    return codes, scales, np.asarray(offsets + 128 * (dtype == u8), dtype)


def dequantized_weights(g, shape, axis, depth, **attributes):
    codes, scales, points = weights_of(g, shape, axis, depth, False)
    along = (axis or 0) - g.pick(0, len(shape))
    return g.DequantizeLinear(codes, scales, points, axis=along, **attributes)


def ending(g, real, shapes, trailing, **tolerance):
    """A bias, a residual, an activation and a QuantizeLinear, each or none of them."""
    if g.one_in(3):
        bias = (shapes[0][-1 - trailing], *[1] * trailing)
        real = g.either_order(
            "Add", g.perhaps_shared(real), g.normal(*[1] * g.pick(0, 0, 1, 3), *bias)
        )
        rank = len(g.constants[-1].dims)
        shapes = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    if g.one_in(2):
        added = g.tensor(g.broadcastable(shapes), g.pick(f32, u8, i8))
        real = g.either_order("Add", g.perhaps_shared(real), g.real(added))
        shapes = list(map(np.broadcast_shapes, shapes, added.shapes))
    if g.one_in(2):
        real = g.pick(*ACTIVATIONS)(g, g.perhaps_shared(real))
    g.result(g.perhaps_shared(real), shapes, quantize=g.one_in(2), **tolerance)


def rescaled(g, sums, scale, weight_scales, columns, trailing):
    """What quantize_dynamic writes after ConvInteger and MatMulInteger."""
    if weight_scales.ndim:
        weight_scales = weight_scales.reshape(-1, *[1] * trailing)
    factor = g.either_order("Mul", scale, weight_scales)
    if not (trailing and weight_scales.ndim) and g.one_in(4):
        floored = g.Cast(g.Floor(g.Div(g.normal(columns), factor)), to=onnx.TensorProto.INT32)
        if trailing:
            floored = g.Reshape(floored, np.int64([1, -1, *[1] * trailing]), allowzero=g.pick(0, 1))
        sums, g.floors_bias = g.Add(sums, floored), True
    return g.either_order("Mul", g.Cast(g.perhaps_shared(sums), to=FLOAT), factor)


def window_of(g, axes, transposed=False, pools=False):
    window = g.sizes(axes, 1, 4)
    attributes = {"strides": g.sizes(axes, 1, g.pick(1, 2, 6))}
    if pools or g.one_in(2):
        attributes["kernel_shape"] = window
    if g.one_in(3):
        attributes["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        return window, attributes
    attributes["pads"] = [g.size(0, size - pools) for size in window * 2]
    if g.one_in(8 if pools else 3):
        attributes["dilations"] = g.sizes(axes, 1, 3)
    if transposed and g.one_in(2):
        attributes["output_padding"] = [g.size(0, stride - 1) for stride in attributes["strides"]]
    return window, attributes


def output_sizes(sizes, window, attributes, transposed=False):
    result = []
    for axis, size in enumerate(sizes):
        stride, pads = attributes["strides"][axis], attributes.get("pads", [0] * 6)
        span = (window[axis] - 1) * attributes.get("dilations", [1] * 3)[axis] + 1
        padding = pads[axis] + pads[axis + len(sizes)]
        same = attributes.get("auto_pad", "").startswith("SAME")
        if transposed:
            whole = (size - 1) * stride + span + attributes.get("output_padding", [0] * 3)[axis]
            result.append(min(whole, size * stride) if same else whole - padding)
        elif same:
            result.append(-(-size // stride))
        elif attributes.get("ceil_mode"):
            count = math.ceil((size + padding - span) / stride) + 1
            result.append(count - ((count - 1) * stride >= size + pads[axis]))
        else:
            result.append(int((size + padding - span) / stride) + 1)
    return tuple(max(size, 0) for size in attributes.get("output_shape", result))


def convolution(g):
    form = g.pick("qdq", "qdq", "transposed", "operator", "channels last", "integer", "dynamic")
    x = g.image(f32 if form == "dynamic" else g.pick(u8, i8), channels_last=form == "channels last")
    shapes = [(s[0], s[-1], *s[1:-1]) for s in x.shapes] if form == "channels last" else x.shapes
    channels, axes, transposed = shapes[0][1], len(shapes[0]) - 2, form == "transposed"
    groups = g.pick(1, 1, channels, 2 - channels % 2)
    columns = groups * g.size(1, 20 if groups == 1 else 2)
    window, attributes = window_of(g, axes, transposed)
    if transposed and g.one_in(5):
        attributes.pop("pads", None)
        sizes = output_sizes(shapes[0][2:], window, attributes, True)
        attributes["output_shape"] = [max(size + g.size(-2, 2), 1) for size in sizes]
    shapes = [(s[0], columns, *output_sizes(s[2:], window, attributes, transposed)) for s in shapes]
    attributes["group"], depth = groups, channels // groups * math.prod(window)
    shape = (columns, channels // groups, *window)
    bias = [g.normal(columns)] * g.pick(0, 1)
    if transposed:
        shape = (channels, columns // groups, *window)
        w = dequantized_weights(g, shape, 1 if groups == 1 else None, depth)
        return ending(g, g.ConvTranspose(g.real(x), w, *bias, **attributes), shapes, axes)
    if form == "qdq":
        if bias and g.one_in(2):
            bias = [g.DequantizeLinear(np.int32(bias[0] * 1000), 0.001)]
        w = dequantized_weights(g, shape, 0, depth)
        return ending(g, g.Conv(g.real(x), w, *bias, **attributes), shapes, axes)
    codes, scales, points = weights_of(g, shape, 0, depth, True)
    points = points.flat[0]
    if x.dtype == i8 and codes.dtype == u8:
        codes, points = (codes // 2).view(i8) - i8(64), i8(0)
    if form == "integer":
        sums = g.ConvInteger(x.name, codes, x.point, points, **attributes)
        return g.result(sums, shapes, np.int32)
    if form == "dynamic":
        steps, scale, point = g.DynamicQuantizeLinear(x.name, outputs=3)
        sums = g.ConvInteger(g.perhaps_shared(steps, True), codes, point, points, **attributes)
        return ending(g, rescaled(g, sums, scale, scales, columns, axes), shapes, axes, source=x)
    if form == "channels last":
        attributes |= {"domain": CONTRIB, "channels_last": 1}
        shapes = [(s[0], *s[2:], s[1]) for s in shapes]
    coding = g.coding(x.dtype)
    inputs = *x.coded, codes, scales, points, *coding, *[np.int32(each * 1000) for each in bias]
    return g.result(g.QLinearConv(*inputs, **attributes), shapes, x.dtype, coding)


def matmul(g):
    form = g.pick("qdq", "qdq", "half", "operator", "integer", "to float", "dynamic", "in one")
    x = g.rows(f32 if form in ("dynamic", "in one") else g.pick(u8, i8))
    depth, columns = x.shapes[0][-1], g.size(1, 40)
    shapes = [(*shape[:-1], columns) for shape in x.shapes]
    if form == "qdq":
        w = dequantized_weights(g, (depth, columns), 1, depth)
        return ending(g, g.MatMul(g.real(x), w), shapes, 0)
    if form == "half":
        w = dequantized_weights(g, (depth, columns), 1, depth, output_dtype=HALF)
        real = g.MatMul(g.DequantizeLinear(*x.coded, output_dtype=HALF), w)
        return g.result(
            g.Cast(real, to=FLOAT) if g.one_in(2) else real, shapes, None, tolerance=0.02
        )
    codes, scales, points = weights_of(g, (depth, columns), 1, depth, True)
    if x.dtype == i8 and codes.dtype == u8:
        codes, points = (codes // 2).view(i8) - i8(64), np.zeros_like(points, i8)
    bias = [g.normal(columns)] * g.pick(0, 1)
    if form == "operator":
        coding = g.coding(x.dtype)
        output = g.QLinearMatMul(*x.coded, codes, scales, points, *coding)
        return g.result(output, shapes, x.dtype, coding)
    if form == "integer":
        return g.result(g.MatMulInteger(x.name, codes, x.point, points), shapes, np.int32)
    if form == "to float":
        scale = g.pick(x.scale, -x.scale, g.feed_scalar(g.pick(0.03, -0.03, 0)))
        inputs = x.name, codes, scale, scales, x.point, points, *bias
        return ending(g, g.MatMulIntegerToFloat(*inputs, domain=CONTRIB), shapes, 0)
    if form == "in one":
        real = g.DynamicQuantizeMatMul(x.name, codes, scales, points, *bias, domain=CONTRIB)
        return ending(g, real, shapes, 0, source=x)
    steps, scale, point = g.DynamicQuantizeLinear(x.name, outputs=3)
    sums = g.MatMulInteger(g.perhaps_shared(steps, True), codes, point, points)
    return ending(g, rescaled(g, sums, scale, scales, columns, 0), shapes, 0, source=x)


def gemm(g):
    depth, columns, rows = g.size(1, 70), g.size(1, 40), g.varying(0, 9)
    flips = {"transA": g.pick(0, 0, 1), "transB": g.pick(0, 1)}
    x = g.tensor([(depth, n) if flips["transA"] else (n, depth) for n in rows], u8)
    shape, axis = ((columns, depth), 0) if flips["transB"] else ((depth, columns), 1)
    shapes, alpha = [(n, columns) for n in rows], g.pick(1.0, 1.0, 0.5, -1.0)
    if g.one_in(2):
        codes, scales, points = weights_of(g, shape, axis, depth, True)
        bias = g.pick("", np.int32(g.normal(*g.pick((columns,), (1, columns), ())) * 1000))
        coding = g.coding(u8) if g.one_in(2) else None
        inputs = *x.coded, codes, scales, points, bias, *(coding or ())
        output = g.QGemm(*inputs, domain=CONTRIB, alpha=alpha, **flips)
        return g.result(output, shapes, u8 if coding else f32, coding)
    added = g.real(g.tensor(g.pick(shapes, [(n, 1) for n in rows]), g.pick(f32, u8)))
    added = g.pick(added, g.normal(columns), g.normal(1, columns), g.normal())
    w = dequantized_weights(g, shape, axis, depth)
    real = g.Gemm(g.real(x), w, added, alpha=alpha, beta=g.pick(1.0, 1.0, 2.0), **flips)
    return ending(g, real, shapes, 0)


def two_activations(g):
    rows, depths, columns = g.varying(0, 9), g.varying(0, 40), g.varying(0, 20)
    left, right = g.pick((), (2,), (3, 1)), g.pick((), (), (2,), (1,))
    first = [(*left, m, k) for m, k in zip(rows, depths, strict=True)]
    second = [(*right, k, n) for k, n in zip(depths, columns, strict=True)]
    first, second = (g.pick(each, each, each, [(k,) for k in depths]) for each in (first, second))
    shapes = [
        (np.empty(a, bool) @ np.empty(b, bool)).shape for a, b in zip(first, second, strict=True)
    ]
    # ONNX Runtime's integer ops leave their output unwritten if the depth is 0.
    form = g.pick("qdq", "integer", "operator") if all(depths) else "qdq"
    a, b = (g.tensor(each, g.pick(u8, i8) if form == "qdq" else u8) for each in (first, second))
    if form == "qdq":
        return g.result(
            g.MatMul(g.real(a), g.real(b)), shapes, quantize=g.one_in(2), tolerance=1e-3
        )
    if form == "integer":
        return g.result(g.MatMulInteger(a.name, b.name, a.point, b.point), shapes, np.int32)
    coding = (f32(0.5), u8(100))
    return g.result(g.QLinearMatMul(*a.coded, *b.coded, *coding), shapes, u8, coding)


def blocks(g):
    x = g.rows(f32)
    depth, columns, size = x.shapes[0][-1], g.size(1, 40), g.pick(16, 32, 128)
    count, bits = -(-depth // size), g.pick(4, 8)
    shapes = [(*shape[:-1], columns) for shape in x.shapes]
    scales = g.normal(columns, count, scale=2.0 ** (1 - bits) / math.sqrt(depth))
    if g.one_in(2):
        level = g.pick(0, 1, 4)
        points = g.pick("", g.codes(u8, columns, -(-count * bits // 8)))
        inputs = g.codes(u8, columns, count, size * bits // 8), scales, points, ""
        attributes = {"K": depth, "N": columns, "bits": bits, "block_size": size}
        real = g.MatMulNBits(x.name, *inputs, g.pick("", g.normal(columns)), domain=CONTRIB,
                             accuracy_level=level, **attributes)  # fmt: skip
        return ending(g, real, shapes, 0, source=x, tolerance=0.05 if level == 4 else 3e-4)
    kind = getattr(onnx.TensorProto, f"{g.pick('', 'U')}INT{bits}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
    codes, points = (g.codes(u8, columns, rows).astype(dtype) for rows in (depth, count))
    if len(shapes[0]) == 2 and g.one_in(2):
        w = g.DequantizeLinear(codes, scales, points, axis=1, block_size=size)
        added = g.pick(g.normal(columns), g.real(g.tensor(shapes, f32)))
        real = g.Gemm(x.name, w, added, transB=1)
    else:
        w = g.DequantizeLinear(codes.T, scales.T, points.T, axis=g.pick(0, -2), block_size=size)
        real = g.MatMul(x.name, w)
    return ending(g, real, shapes, 0, source=x, tolerance=0.05)


def function(g):
    x, op = g.any_tensor(g.pick(u8, i8)), g.pick(*FUNCTIONS.split())
    attributes = {"alpha": 0.3} if op in ("Elu", "HardSigmoid", "LeakyRelu") else {}
    if op in ("LeakyRelu", "Sigmoid") and g.one_in(2):
        coding = g.coding(x.dtype)
        output = getattr(g, "QLinear" + op)(*x.coded, *coding, domain=CONTRIB, **attributes)
        return g.result(output, x.shapes, x.dtype, coding)
    bounds = (-1.0, 2.0) if op == "Clip" else ()
    return g.result(getattr(g, op)(g.real(x), *bounds, **attributes), x.shapes, quantize=True)


def pair(g):
    a, op, is_operator = g.any_tensor(g.pick(u8, i8)), g.pick("Add", "Mul"), g.one_in(3)
    b = g.tensor(g.broadcastable(a.shapes), a.dtype if is_operator else g.pick(u8, i8))
    shapes = list(map(np.broadcast_shapes, a.shapes, b.shapes))
    if is_operator:
        coding = g.coding(a.dtype)
        output = getattr(g, "QLinear" + op)(*a.coded, *b.coded, *coding, domain=CONTRIB)
        return g.result(output, shapes, a.dtype, coding)
    real = g.either_order(op, g.real(a), g.real(b))
    return g.result(g.Relu(real) if g.one_in(3) else real, shapes, quantize=True)


def concat(g):
    parts, is_operator = [g.any_tensor(g.pick(u8, i8), least_rank=1)], g.one_in(3)
    rank = len(parts[0].shapes[0])
    axis = g.size(0, rank - 1)

    def along(sizes):
        return [(*s[:axis], n, *s[axis + 1 :]) for s, n in zip(parts[0].shapes, sizes, strict=True)]

    for _ in range(g.size(0, 2)):
        shapes = g.pick(parts[0].shapes, along(g.varying(0, 5)), along(g.varying(0, 5)))
        if g.one_in(8):
            shapes = [(0,) * rank] * len(shapes)
        parts.append(g.tensor(shapes, parts[0].dtype if is_operator else g.pick(u8, i8)))
    shapes = along(np.sum([[shape[axis] for shape in part.shapes] for part in parts], 0).tolist())
    parts = [parts[index] for index in g.random.permutation(len(parts))]
    axis -= g.pick(0, rank)
    if not is_operator:
        return g.result(g.Concat(*map(g.real, parts), axis=axis), shapes, quantize=True)
    coding = g.coding(parts[0].dtype)
    inputs = [each for part in parts for each in part.coded]
    output = g.QLinearConcat(*coding, *inputs, axis=axis, domain=CONTRIB)
    return g.result(output, shapes, parts[0].dtype, coding)


def pooling(g):
    op, form = g.pick("MaxPool", "AveragePool", "GlobalAveragePool"), g.pick("qdq", "codes", "last")
    x = g.image(g.pick(u8, i8), channels_last=form == "last", volumes=op.startswith("Global"))
    spatial = slice(1, -1) if form == "last" else slice(2, None)
    window, attributes = window_of(g, len(x.shapes[0]) - 2, pools=True)
    attributes["ceil_mode"] = g.pick(0, 0, 1)
    if op == "AveragePool":
        attributes.pop("dilations", None)
        attributes["count_include_pad"] = g.pick(0, 1)
    shapes = [list(shape) for shape in x.shapes]
    for shape in shapes:
        sizes = output_sizes(shape[spatial], window, attributes)
        exceeds_image = any(side > size for side, size in zip(window, shape[spatial], strict=False))
        if form == "qdq" and op == "AveragePool" and exceeds_image:
            attributes["count_include_pad"] = 0  # ONNX Runtime's values would depend on its level.
        shape[spatial] = [1] * len(window) if op.startswith("Global") else sizes
    shapes, attributes = list(map(tuple, shapes)), {} if op.startswith("Global") else attributes
    may_stay = any(map(attributes.get, ("dilations", "count_include_pad", "auto_pad")))
    if (form == "last" or may_stay) and not all(map(math.prod, shapes)):
        return function(g)  # ONNX Runtime's kernels for channels last divide by zero.
    if form == "qdq":
        return g.result(getattr(g, op)(g.real(x), **attributes), shapes, quantize=True)
    if op == "MaxPool":
        attributes |= {"domain": CONTRIB} if form == "last" else {"storage_order": g.pick(0, 1)}
        output = (g.NhwcMaxPool if form == "last" else g.MaxPool)(x.name, **attributes)
        return g.result(output, shapes, x.dtype, (x.scale, x.point))
    coding = g.coding(x.dtype)
    attributes |= {"domain": CONTRIB, "channels_last": int(form == "last")}
    output = getattr(g, "QLinear" + op)(*x.coded, *coding, **attributes)
    return g.result(output, shapes, x.dtype, coding)


def left_to_the_host(g):
    x = g.any_tensor(g.pick(f32, u8))
    return g.result(g.Sin(g.real(x)), x.shapes, quantize=g.one_in(2))


STAGES = [convolution] * 4 + [matmul] * 2
STAGES += [
    gemm,
    two_activations,
    blocks,
    function,
    pair,
    concat,
    pooling,
    pooling,
    left_to_the_host,
]
