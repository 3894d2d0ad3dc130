"""The exact result of each op, in float64, which holds every integer sum without error."""

from collections.abc import Callable, Iterator

import numpy as np

from .operands import Array, Operands


def _real(data: Operands, name: str) -> Array:
    return (data[name].astype(np.float64) - data.zero_point(name)) * data.scale(name)


def _codes(data: Operands, real: Array) -> Array:
    return np.clip(np.rint(real / data.scale("output")) + data.zero_point("output"), 0, 255)


def _taps(data: Operands, image: Array, kernel: int, border: float) -> Iterator[Array]:
    """For each position in the window, row by row, the pixels that it sees."""
    padding, stride = data.integer("padding"), data.integer("stride")
    sides = (padding, padding)
    padded = np.pad(image, ((0, 0), sides, sides, (0, 0)), constant_values=border)
    height, width = (size - kernel + 1 for size in padded.shape[1:3])
    for y, x in np.ndindex(kernel, kernel):
        yield padded[:, y : y + height : stride, x : x + width : stride]


def _product(data: Operands) -> Array:
    kernel, _, inputs, outputs = data["weights"].shape
    weights = data["weights"].reshape(-1, inputs, outputs).astype(np.float64)
    image = data["input"].astype(np.float64) - data.zero_point("input")
    depthwise = data.op == "depthwise"
    if depthwise:
        image = np.repeat(image, outputs // image.shape[3], axis=3)
    sums = np.zeros(data.output_shape) + data["bias"]
    for pixels, tap in zip(_taps(data, image, kernel, 0), weights, strict=True):
        sums += pixels * tap if depthwise else np.tensordot(pixels, tap, 1)
    real = sums * data.sum_scales + (_real(data, "residual") if data.has_residual else 0)
    return _codes(data, np.maximum(real, 0) if data.integer("relu") else real)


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
    taps = _taps(data, _real(data, "input"), data.integer("kernel"), np.nan)
    return _codes(data, reduce(np.stack(list(taps)), axis=0))


_RESULTS: dict[str, Callable[[Operands], Array]] = {
    "depthwise": _product,
    "matmul": _product,
    "convolution": _product,
    "cache": _product,
    "range": _range,
    "clip": _clip,
    "relux": _relu_x,
    "quantize": lambda data: _codes(data, data["input"].astype(np.float64)),
    "quantize_dynamic": _quantize_dynamic,
    "dequantize": lambda data: _real(data, "input"),
    "requantize": lambda data: _codes(data, data["input"] * data["scales"].astype(np.float64)),
    "add": lambda data: _codes(data, _real(data, "input") + _real(data, "other")),
    "concat": lambda data: _codes(data, np.block([_real(data, "input"), _real(data, "other")])),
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
