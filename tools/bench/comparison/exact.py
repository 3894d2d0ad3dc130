"""The exact result of each op, in float64, which holds every integer sum without error."""

from collections.abc import Callable, Iterator

import numpy as np

from .operands import Array, Operands


def _real(data: Operands, name: str) -> Array:
    return (data[name].astype(np.float64) - data.zero_point(name)) * data.scale(name)


def _codes(data: Operands, real: Array) -> Array:
    return np.clip(np.rint(real / data.scale("output")) + data.zero_point("output"), 0, 255)


def _taps(data: Operands, image: Array, border: float) -> Iterator[Array]:
    """For each position in the window, row by row, the pixels that it sees."""
    (above, beside), (down, across) = data.pair("padding"), data.pair("stride")
    sides = ((0, 0), (above, above), (beside, beside), (0, 0))
    padded = np.pad(image, sides, constant_values=border)
    height, width = np.subtract(padded.shape[1:3], data.pair("kernel")) + 1
    for y, x in np.ndindex(data.pair("kernel")):
        yield padded[:, y : y + height : down, x : x + width : across]


def _tap_sums(pixels: Array, tap: Array, groups: int) -> Array:
    if groups == 1:
        return np.tensordot(pixels, tap, 1)
    grouped = pixels.reshape(*pixels.shape[:3], groups, -1)
    sums = np.einsum("nyxgi,igo->nyxgo", grouped, tap.reshape(len(tap), groups, -1))
    return sums.reshape(*pixels.shape[:3], -1)


def _product(data: Operands) -> Array:
    weights = data["weights"].reshape(-1, *data["weights"].shape[2:]).astype(np.float64)
    image = data["input"].astype(np.float64) - data.zero_point("input")
    sums = np.zeros(data.output_shape) + data["bias"]
    for pixels, tap in zip(_taps(data, image, 0), weights, strict=True):
        sums += _tap_sums(pixels, tap, data.integer("groups"))
    real = sums * data.sum_scales + (_real(data, "residual") if data.has_residual else 0)
    return _codes(data, np.maximum(real, 0) if data.integer("relu") else real)


def _one_call(data: Operands) -> Array:
    weights = _real(data, "weights")
    weights = weights.swapaxes(1, 2) if data.integer("transposed") else weights
    return _codes(data, _real(data, "input") @ weights)


def _concat(data: Operands) -> Array:
    stacks = _real(data, "input"), _real(data, "other")
    pieces = [stacks[i % 2][i // 2] for i in range(sum(map(len, stacks)))]
    return _codes(data, np.concatenate(pieces, axis=-1))


def _range(data: Operands) -> Array:
    magnitudes = np.abs(data["input"].astype(np.float64)).max(axis=(0, 1, 2))
    peak = (magnitudes * np.maximum(-data["lows"], data["highs"])).max() / 2**31
    return np.array([-peak if data["input"].min() < 0 else 0, peak])


def _clip(data: Operands) -> Array:
    shape = [-1 if axis == data.integer("axis") else 1 for axis in range(4)]
    return np.clip(data["input"], data["lows"].reshape(shape), data["highs"].reshape(shape))


def _relu_x(data: Operands) -> Array:
    limits = np.iinfo(data["input"].dtype)
    count = 2.0**limits.bits
    low, high = data.numbers["low"], data.numbers["high"]
    per_unit = count / ((high - low) * (count / (count - 1)))
    zero = limits.min - round(low * per_unit)
    return np.clip(data["input"], zero, zero + round(data.numbers["max_value"] * per_unit))


def _quantize_dynamic(data: Operands) -> Array:
    values = data["input"].astype(np.float64)
    low, high = min(values.min(), 0), max(values.max(), 0)
    step = (high - low) / 255
    return np.clip(np.rint(values / step) + np.rint(-low / step), 0, 255)


def _pool(data: Operands, reduce: Callable[..., Array]) -> Array:
    taps = _taps(data, _real(data, "input"), np.nan)
    return _codes(data, reduce(np.stack(list(taps)), axis=0))


_RESULTS: dict[str, Callable[[Operands], Array]] = {
    "depthwise": _product,
    "matmul": _product,
    "convolution": _product,
    "cache": _product,
    "one_call": _one_call,
    "range": _range,
    "clip": _clip,
    "relux": _relu_x,
    "quantize": lambda data: _codes(data, data["input"].astype(np.float64)),
    "quantize_dynamic": _quantize_dynamic,
    "dequantize": lambda data: _real(data, "input"),
    "requantize": lambda data: _codes(data, data["input"] * data["scales"].astype(np.float64)),
    "add": lambda data: _codes(data, _real(data, "input") + _real(data, "other")),
    "concat": _concat,
    "max_pool": lambda data: _pool(data, np.nanmax),
    "average_pool": lambda data: _pool(data, np.nanmean),
    "global_average_pool": lambda data: _codes(data, _real(data, "input").mean(axis=(1, 2))),
}


def exact_result(data: Operands) -> Array:
    return _RESULTS[data.op](data)


def share_wrong(op: str, output: Array, exact: Array) -> float:
    """The share of outputs beyond what rounding explains: one code, or float32's precision."""
    output, exact = output.ravel(), exact.ravel()
    if output.size != exact.size:
        return 1.0
    if op in ("clip", "relux", "max_pool"):
        right = output == exact
    elif output.dtype == np.float32:
        right = np.abs(output - exact) <= 2.0**-21 * np.abs(exact)
    else:
        right = np.abs(output - exact) <= 1
    return float(np.count_nonzero(~right) / exact.size)
