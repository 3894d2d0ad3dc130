"""The types of arguments, and the conversions that the compiled module leaves to NumPy."""

import reprlib
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from qfuse import _errors


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any] | SupportsDLPack
"""Any CPU array of uint8, int8, int32 or float32. It is not copied if it is in C order."""
Result: TypeAlias = npt.NDArray[Any]
Numbers: TypeAlias = npt.ArrayLike
DType: TypeAlias = npt.DTypeLike
Activation: TypeAlias = Literal["relu", "relu6", "gelu", "hard_swish"] | tuple[float, float] | None
Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same"] | int | Sequence[int]

# In the order of qfuse::ErrorCode and of qfuse::DataType.
ERRORS = (
    _errors.InvalidArgumentError,
    _errors.UnsupportedError,
    _errors.OutOfMemoryError,
    _errors.BackendError,
)
TYPES = tuple(map(np.dtype, ("uint8", "int8", "int32", "float32")))

TYPE_NUMBERS: dict[object, int] = {"quint8": 0, "qint8": 1, "qint32": 2} | {
    spelling: number
    for number, dtype in enumerate(TYPES)
    for spelling in (dtype, dtype.type, dtype.name)
}


def wrong_type(name: str, value: object, expected: str) -> _errors.ArgumentTypeError:
    if hasattr(value, "dtype") and not isinstance(value, type):
        actual = f"{type(value).__name__} of {value.dtype}"
    else:
        actual = reprlib.repr(value)
    return _errors.ArgumentTypeError(f"{name} is {actual}, expected {expected}", name)


def type_number(name: str, value: Any) -> int:
    try:
        return TYPE_NUMBERS[value.name if hasattr(value, "name") else np.dtype(value)]
    except (KeyError, TypeError, ValueError):
        raise wrong_type(name, value, "uint8, int8, int32 or float32") from None


def as_numbers(name: str, value: Any, dtype: np.dtype[Any]) -> Result:
    """Converts a parameter. Floats may be rounded, but integers must stay what they are."""
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            numbers = given.astype(dtype) if given.dtype.kind in "iuf" else None
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or (dtype.kind != "f" and not np.array_equal(numbers, given)):
        raise wrong_type(name, value, f"numbers that fit {dtype}")
    return numbers
