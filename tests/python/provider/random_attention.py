"""Stages of attention for the random graphs: as exporters spell it out, and as single nodes."""

import numpy as np
from graphs import CONTRIB

u8, i8, f32 = np.uint8, np.int8, np.float32
LOWEST = np.finfo(f32).min
# The library's 16-bit products are within 0.1% of float64.
TOLERANCE = 2e-3


def ints(*values):
    return np.array(values, np.int64)


class Sizes:
    """Those of one attention, with a batch and lengths for each run."""

    def __init__(self, g, grouped=True, crossed=True, cached=True, least=1):
        self.g = g
        self.key_heads, self.depth = g.size(1, 3), g.pick(8, 16, 32, 64)
        self.heads = self.key_heads * (g.pick(1, 1, 2, 3) if grouped else 1)
        self.batch, self.queries = g.varying(1, 3), g.varying(least, g.pick(3, 20))
        self.fresh = g.varying(1, 40) if crossed and g.one_in(3) else self.queries
        self.has_past = cached and g.one_in(2)
        self.past = g.varying(0, 20) if self.has_past else [0] * len(self.batch)
        self.keys = list(np.add(self.past, self.fresh))

    def shapes(self, *dims):
        columns = [each if isinstance(each, list) else [each] * len(self.batch) for each in dims]
        return [tuple(map(int, shape)) for shape in zip(*columns, strict=True)]

    def floats(self, *dims):
        return self.g.add_input([self.g.normal(*shape) for shape in self.shapes(*dims)])

    def tokens(self, length, heads):
        return self.floats(self.batch, length, heads * self.depth)

    def cache(self, length=None):
        return self.floats(self.batch, self.key_heads, length or self.past, self.depth)

    def seen(self, dtype, *dims):
        """Whether each key is seen. The first always is."""
        masks = [self.g.random.random(shape) < 0.7 for shape in self.shapes(*dims, self.keys)]
        for mask in masks:
            mask[..., :1] = True
        return self.g.add_input([mask.astype(dtype) for mask in masks])

    def mask_dims(self):
        return [self.g.pick(1, each) for each in (self.batch, self.heads, self.queries)]

    def finish(self, output, *presents):
        g = self.g
        # Without a quantized node in its graph, attention is left to ONNX Runtime.
        nothing = g.DequantizeLinear(
            g.add_input([np.array(7, u8)] * len(self.batch)), f32(1), u8(7)
        )
        for present in presents if not g.in_branch else ():
            g.result(present, [()], dtype=None)
        joined = self.shapes(self.batch, self.queries, self.heads * self.depth)
        g.result(g.Add(output, nothing), joined, tolerance=TOLERANCE)


def size_of(g, x, axis):
    return g.Unsqueeze(g.Gather(g.Shape(x), np.int64(axis)), ints(0))


def split_heads(g, s, x, heads):
    sizes = g.Concat(size_of(g, x, 0), size_of(g, x, 1), ints(heads), ints(-1), axis=0)
    return g.Transpose(g.Reshape(x, g.pick(ints(0, 0, heads, s.depth), sizes)), perm=[0, 2, 1, 3])


def rotated(g, s, x, cos, sin):
    half = s.depth // 2
    first = g.Slice(x, ints(0), ints(half), ints(-1))
    second = g.Slice(x, ints(half), ints(2**63 - 1), ints(3), ints(1))
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))


def repeated(g, s, x):
    batch, tokens = size_of(g, x, 0), size_of(g, x, 2)
    sizes = g.Concat(batch, ints(-1, s.heads // s.key_heads), tokens, ints(s.depth), axis=0)
    sizes = g.Where(g.Equal(sizes, np.full(5, -1)), np.ones(5, np.int64), sizes)
    joined = g.Concat(batch, ints(s.heads), tokens, ints(s.depth), axis=0)
    return g.Reshape(g.Expand(g.Unsqueeze(x, ints(2)), sizes), joined)


def masked(g, s, scores, keys):
    form = g.pick("added", "filled", "kept", "expanded", "sliced")
    dims = s.mask_dims()[g.pick(0, 0, 1, 3) :]
    if form == "added":
        return g.either_order("Add", scores, s.floats(*dims, g.pick(1, s.keys, s.keys)))
    if form == "sliced":
        wide = s.floats(*dims, 70)
        return g.Add(scores, g.Slice(wide, ints(0), size_of(g, keys, 2), ints(-1)))
    seen, low = s.seen(bool, *dims), g.pick(LOWEST, f32(-np.inf), f32(-3))
    if form == "kept":
        return g.Where(seen, scores, low)
    hidden = g.Not(seen) if form == "filled" else g.Expand(g.Not(seen), g.Shape(scores))
    return g.Where(hidden, low, scores)


def spelled(g):
    s = Sizes(g, least=g.pick(0, 1, 1, 1))
    counts = (s.heads, s.key_heads, s.key_heads)
    if s.fresh == s.queries and g.one_in(3):
        packed = s.tokens(s.queries, sum(counts))
        parts = g.Split(packed, ints(*counts) * s.depth, axis=-1, outputs=3)
    else:
        parts = [s.tokens(n, h) for n, h in zip((s.queries, s.fresh, s.fresh), counts, strict=True)]
    q, k, v = (split_heads(g, s, x, heads) for x, heads in zip(parts, counts, strict=True))
    if s.fresh == s.queries and g.one_in(3):
        tables = [g.Sin(s.floats(g.pick(1, s.batch), 1, s.queries, s.depth)) for _ in range(2)]
        q, k = rotated(g, s, q, *tables), rotated(g, s, k, *tables)
    if s.has_past:
        k, v = (g.Concat(s.cache(), x, axis=g.pick(2, -2)) for x in (k, v))
    presents = (k, v) if g.one_in(2) else ()
    if s.heads > s.key_heads and (s.key_heads > 1 or g.one_in(2)):
        k, v = repeated(g, s, k), repeated(g, s, v)
    turned, scaling = g.Transpose(k, perm=[0, 1, 3, 2]), g.pick("both", "queries", "scores")
    if scaling == "both":
        depth = g.Cast(g.Slice(g.Shape(q), ints(-1), ints(9)), to=1)
        root = g.Sqrt(g.Div(f32(1), g.pick(g.Sqrt(depth), g.Pow(depth, f32(0.5)))))
        q, turned = g.Mul(q, root), g.Mul(turned, root)
    scores = g.MatMul(g.either_order("Mul", q, f32(-0.2)) if scaling == "queries" else q, turned)
    if scaling == "scores":
        scores = g.Div(g.perhaps_shared(scores), f32(s.depth**0.5))
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = masked(g, s, scores, k)
    if g.one_in(4):
        flat = g.Reshape(scores, g.Concat(ints(-1), g.Shape(scores, start=2), axis=0), allowzero=0)
        weights = g.Reshape(g.Softmax(flat, axis=2), g.Shape(scores))
    else:
        weights = g.Softmax(scores, axis=g.pick(-1, -1, -1, 3, 3, 2))
    if g.one_in(3):
        weights = g.Where(g.IsNaN(weights), f32(0), weights)
    mixed = g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])
    width = ints(s.heads * s.depth)
    sizes = g.Concat(g.Shape(g.pick(mixed, parts[0]), end=2), width, axis=0)
    s.finish(g.Reshape(mixed, sizes), *presents)


def standard(g):
    s = Sizes(g)
    attributes = {"is_causal": g.pick(0, 1), **g.pick({}, {"scale": 0.1}, {"softcap": 2.0})}
    sides = ((s.queries, s.heads), (s.fresh, s.key_heads), (s.fresh, s.key_heads))
    inputs = [s.tokens(*side) for side in sides]
    is_split = g.one_in(2)
    if is_split:
        inputs = [split_heads(g, s, x, side[1]) for x, side in zip(inputs, sides, strict=True)]
    else:
        attributes |= {"q_num_heads": s.heads, "kv_num_heads": s.key_heads}
    dims = [*s.mask_dims()[:2], s.queries][g.pick(0, 0, 2) :]
    inputs.append(g.pick(str, lambda: s.seen(bool, *dims), lambda: s.floats(*dims, s.keys))())
    if s.has_past:
        output, *presents = g.Attention(*inputs, s.cache(), s.cache(), outputs=3, **attributes)
    else:
        output, presents = g.Attention(*inputs, **attributes), []
    if is_split:
        output = g.Reshape(g.Transpose(output, perm=[0, 2, 1, 3]), ints(0, 0, -1))
    s.finish(output, *presents)


def padding_mask(g, s, *more_forms):
    form = g.pick("none", "ends", "keys", "queries and keys", *more_forms)
    if "ends" not in form:
        dims = {"keys": [s.batch], "queries and keys": [s.batch, s.queries]}.get(form)
        return s.seen(np.int32, *dims) if dims else ""
    ends = [g.random.integers(1, keys + 1, batch) for batch, keys in s.shapes(s.batch, s.keys)]
    if form != "ends":
        ends = [np.concatenate([each, g.random.integers(0, each)]) for each in ends]
    return g.add_input([each.astype(np.int32) for each in ends])


def score_bias(g, s):
    return s.floats(*s.mask_dims()[:2], s.queries, s.keys) if g.one_in(3) else ""


def contrib_attributes(g, s):
    odd = g.pick({}, {}, {"scale": 0.1}, {"mask_filter_value": -2.0})
    return {"domain": CONTRIB, "num_heads": s.heads, "unidirectional": g.pick(0, 0, 1), **odd}


def multi_head(g):
    s = Sizes(g, grouped=False)
    in_heads = not s.has_past and g.one_in(4)
    inputs = [s.tokens(s.queries, s.heads)]
    inputs += [s.cache(s.fresh) if in_heads else s.tokens(s.fresh, s.heads) for _ in range(2)]
    inputs.append(g.pick("", g.normal(3 * s.heads * s.depth)))
    inputs += [padding_mask(g, s), score_bias(g, s)]
    if not s.has_past:
        return s.finish(g.MultiHeadAttention(*inputs, **contrib_attributes(g, s)))
    inputs += [s.cache(), s.cache()]
    return s.finish(*g.MultiHeadAttention(*inputs, outputs=3, **contrib_attributes(g, s)))


def projecting(g):
    s = Sizes(g, grouped=False, crossed=False)
    width, columns = g.size(1, 40), 3 * s.heads * s.depth
    x, scale, point = g.DynamicQuantizeLinear(s.floats(s.batch, s.queries, width), outputs=3)
    # ONNX Runtime's kernel saturates on int8 weights of 8 bits.
    weights, middle = g.pick(
        (g.codes(u8, width, columns), u8(125)), (g.codes(i8, width, columns) // 2, i8(0))
    )
    scales = (g.random.uniform(0.5, 1, g.pick((), columns)) / (70 * width**0.5)).astype(f32)
    bias, mask = g.normal(columns, scale=0.3), padding_mask(g, s, "ends and starts")
    past = s.floats(2, s.batch, s.heads, s.past, s.depth) if s.has_past else ""
    attributes = contrib_attributes(g, s) | {"outputs": 1 + s.has_past}
    if g.one_in(3):
        real = g.DequantizeLinear(x, f32(0.02), u8(128))
        weights = g.DequantizeLinear(weights, scales, np.full(scales.shape, middle), axis=1)
        bias_of_scores = "" if s.has_past else score_bias(g, s)
        outputs = g.Attention(real, weights, bias, mask, past, bias_of_scores, **attributes)
    else:
        outputs = g.QAttention(
            x, weights, bias, scale, scales, mask, point, middle, past, **attributes
        )
    s.finish(*outputs) if s.has_past else s.finish(outputs)


def group_query(g):
    s = Sizes(g, crossed=False)
    s.depth = max(s.depth, 16)
    # After a past, ONNX Runtime takes either one item or one token.
    s.batch = [1 if p and n > 1 else b for b, n, p in s.shapes(s.batch, s.queries, s.past)]
    window = g.pick(-1, -1, 1, 5)
    lasts = []
    for batch, queries, past in s.shapes(s.batch, s.queries, s.past):
        is_even = window > 0 and past == 0
        shortest = past + queries if is_even else queries + 1 if past else 1
        lengths = [past + queries, *g.random.integers(shortest, past + queries + 1, batch - 1)]
        lasts.append(np.array(lengths, np.int32) - 1)
    if g.one_in(2):
        inputs = [s.tokens(s.queries, s.heads + 2 * s.key_heads), "", ""]
    else:
        inputs = [s.tokens(s.queries, heads) for heads in (s.heads, s.key_heads, s.key_heads)]
    room = g.pick(s.past, 50)
    inputs += [s.cache(room), s.cache(room)] if s.has_past else ["", ""]
    inputs += [g.add_input(lasts), g.add_input([np.array(keys, np.int32) for keys in s.keys])]
    rotates = g.one_in(2)
    angles = g.normal(64, g.pick(8, s.depth // 2))
    inputs += [np.cos(angles), np.sin(angles)] if rotates else ["", ""]
    positions = [g.random.integers(0, 30, shape) for shape in s.shapes(s.batch, s.queries)]
    inputs += [g.add_input(positions) if rotates and g.one_in(3) else "", score_bias(g, s)]
    attributes = {"num_heads": s.heads, "kv_num_heads": s.key_heads, "local_window_size": window}
    attributes |= {"do_rotary": int(rotates), "rotary_interleaved": g.pick(0, 1)}
    attributes |= g.pick({}, {"scale": 0.1}, {"softcap": 2.0})
    s.finish(*g.GroupQueryAttention(*inputs, outputs=3, domain=CONTRIB, **attributes))


def between_layers(g):
    """A layer's rows in pairs, through Tanh or Sigmoid, by sizes that come from its output."""
    s = Sizes(g)
    weights = g.codes(u8, s.depth, 6), f32(0.002), u8(128)
    x = g.DynamicQuantizeMatMul(s.tokens(s.queries, 1), *weights, domain=CONTRIB)
    tokens = g.Squeeze(g.Slice(g.Shape(x), ints(1), ints(2)), ints(0))
    more = g.Div(g.Sub(g.Mul(tokens, np.int64(7)), g.Add(tokens, np.int64(-1))), np.int64(2))
    sizes = g.Concat(size_of(g, x, 0), g.Unsqueeze(more, ints(-1)), ints(-1), axis=0)
    pairs = g.pick(g.Tanh, g.Sigmoid)(g.Reshape(x, g.perhaps_shared(sizes, is_exact=True)))
    g.result(g.Softmax(pairs), s.shapes(s.batch, [3 * n for n in s.queries], 2))


ATTENTION_STAGES = [spelled] * 3 + [standard, multi_head, projecting, group_query, between_layers]


def attention(g):
    g.pick(*ATTENTION_STAGES)(g)
