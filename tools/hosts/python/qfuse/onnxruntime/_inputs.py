"""A model's inputs: from a file, and made up where that has none."""

import zipfile
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]


class Extent(NamedTuple):
    """The sizes of a made-up input's open axes."""

    batch: int
    sequence: int
    image_side: int


SHORT = Extent(1, 32, 224)
# The later ones are for models with few positions, or with no open axis but the batch.
LONG = (Extent(1, 256, 448), Extent(1, 64, 224), Extent(8, 32, 224))
# Three open axes in one tensor would otherwise make it 512 times as large.
MOST_GROWTH = 64
# Low enough for the smallest vocabularies, which are those of phonemes.
TOKEN_IDS = (1, 50)
NUMPY_NAMES = {"float": "float32", "double": "float64"}


class InputError(Exception):
    """The inputs do not fit the model, in words for the user."""


def read_inputs(path: Path, names: Sequence[str]) -> Feed:
    """An .npz file of arrays by their names, or an .npy file for the model's first input."""
    try:
        saved = np.load(path)
        feed = dict(saved) if hasattr(saved, "files") else dict(zip(names, [saved], strict=False))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = error if isinstance(error, OSError) else "it is not an .npz or .npy file of numbers"
        raise InputError(f"--inputs is {path}, which cannot be read: {cause}") from error
    for name in feed:
        if name not in names:
            raise InputError(f"--inputs has the array {name!r}, expected some of {list(names)}")
    return feed


def _shape_of(
    declared: Sequence[int | str | None], sizes: dict[str, int], extent: Extent
) -> tuple[int, ...]:
    def usual(axis: int, name: str) -> int:
        if axis == 0:
            return extent.batch
        if "past" in name:  # A decoder's cache starts out empty, and its mask spans both.
            return extent.sequence if "+" in name or "total" in name else 0
        if len(declared) == 4:
            return 3 if axis == 1 and "channel" in name else extent.image_side
        return extent.sequence

    return tuple(
        size if isinstance(size, int) else sizes.get(size or "", usual(axis, size or ""))
        for axis, size in enumerate(declared)
    )


def _values_for(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], length: int
) -> NDArray[Any]:
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        # A few numbers are settings, such as a speed.
        return np.ones(shape) if np.prod(shape) <= 4 else random.normal(0, 0.5, shape)
    if dtype.itemsize == 1 and dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
    if "mask" in name:
        return np.ones(shape)
    if "len" in name:
        return np.full(shape, length)
    if "type" in name or dtype.kind == "b" or len(shape) < 2:
        return np.zeros(shape)
    return random.integers(*TOKEN_IDS, shape)


def named_axes(inputs: Sequence[Any]) -> list[str]:
    return sorted({size for each in inputs for size in each.shape if isinstance(size, str)})


def complete_inputs(
    inputs: Sequence[Any], given: Feed, sizes: dict[str, int], extent: Extent = SHORT
) -> Feed:
    """Adds made-up arrays for the session's `inputs` that are not given."""
    for name in sizes.keys() - named_axes(inputs):
        raise InputError(f"--size names {name!r}, expected one of {named_axes(inputs)}")
    for each in inputs:
        if each.name in given:
            sizes = dict(zip(each.shape, given[each.name].shape, strict=False)) | sizes
    shapes = {each.name: _shape_of(each.shape, sizes, extent) for each in inputs}
    length = next((shape[1] for shape in shapes.values() if len(shape) > 1), extent.sequence)
    feed = dict(given)
    for each in inputs:
        if each.name in feed:
            continue
        element = each.type.removeprefix("tensor(").removesuffix(")")
        if (
            not element.startswith(("int", "uint", "bool", "double", "float16"))
            and element != "float"
        ):
            raise InputError(f"the input {each.name!r} is a {each.type}, which cannot be made up")
        dtype = np.dtype(NUMPY_NAMES.get(element, element))
        feed[each.name] = np.asarray(
            _values_for(each.name, shapes[each.name], dtype, length), dtype
        )
    return feed


def longer_inputs(inputs: Sequence[Any], sizes: dict[str, int]) -> Iterator[Feed]:
    """Made-up inputs that are larger than the usual ones, in the order in which to try them."""

    def elements(extent: Extent) -> int:
        return sum(prod(_shape_of(each.shape, sizes, extent)) for each in inputs)

    for extent in LONG:
        if elements(SHORT) < elements(extent) <= MOST_GROWTH * elements(SHORT):
            yield complete_inputs(inputs, {}, sizes, extent)
