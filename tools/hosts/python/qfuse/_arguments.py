"""The types of arguments, and the conversions that the compiled module leaves to NumPy."""

import mmap
import reprlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from qfuse import _errors


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any] | SupportsDLPack
"""Any CPU array of uint8, int8, int32 or real values. It is not copied if it is in C order."""
Result: TypeAlias = npt.NDArray[Any]
Numbers: TypeAlias = npt.ArrayLike
DType: TypeAlias = npt.DTypeLike
Activation: TypeAlias = (
    Literal["relu", "relu6", "gelu", "gelu_tanh", "silu", "hard_swish", "sigmoid", "tanh"]
    | tuple[float, float]
    | None
)
Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same"] | int | Sequence[int]
Granularity: TypeAlias = Literal["tensor", "row", "block", "unquantized"]
BlockFormat: TypeAlias = Literal[
    "matmul_nbits",
    "q4_0",
    "q8_0",
    "q4_k",
    "q6_k",
    "q5_k",
    "q5_0",
    "q4_1",
    "q5_1",
    "iq4_nl",
    "iq4_xs",
    "mxfp4",
]


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """A matmul's weights with a scale for each block of the depth, as a model file has them.

    Attributes:
        data: The bytes of the blocks, with each column's one after the other. MatMulNBits has
            `[columns, blocks, block_size * bits / 8]`, unsigned and with the low nibble first.
        depth: K, which need not be a multiple of the block's size.
        columns: N.
        format: ONNX Runtime's MatMulNBits, or one of GGUF's. Only the first has the fields below.
        bits: 4 or 8.
        block_size: A power of two from 16 to 256.
        scales: `[columns, blocks]`, in float32, float16 or bfloat16.
        zero_points: Like the scales, or uint8 packed like the codes. The default is 8, or 128.
    """

    data: Array | bytes | memoryview
    depth: int
    columns: int
    format: BlockFormat = "matmul_nbits"
    _: KW_ONLY
    bits: int = 4
    block_size: int = 32
    scales: Array | None = None
    zero_points: Array | None = None

    def __getstate__(self) -> dict[str, object]:
        # Views of a model file cannot be pickled.
        is_view = isinstance(self.data, memoryview | mmap.mmap)
        return vars(self) | {"data": bytes(cast(memoryview, self.data)) if is_view else self.data}


# In the order of qfuse::ErrorCode and of qfuse::DataType.
ERRORS = (
    _errors.InvalidArgumentError,
    _errors.UnsupportedError,
    _errors.OutOfMemoryError,
    _errors.BackendError,
)
TYPES = (*map(np.dtype, ("uint8", "int8", "int32", "float32")), None, np.dtype("float16"))

TYPE_NUMBERS: dict[object, int] = {"quint8": 0, "qint8": 1, "qint32": 2, "bfloat16": 4} | {
    spelling: number
    for number, dtype in enumerate(TYPES)
    if dtype is not None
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
        return TYPE_NUMBERS[value.name if hasattr(value, "name") else np.dtype(value).name]
    except (KeyError, TypeError, ValueError):
        raise wrong_type(name, value, "uint8, int8, int32, float32, float16 or bfloat16") from None


def bfloat16_type() -> type:
    """NumPy has none of its own."""
    try:
        from ml_dtypes import bfloat16
    except ImportError:
        message = "dtype is bfloat16, which needs the package ml_dtypes, or an array as out"
        raise _errors.UnsupportedError(message, "dtype") from None
    return cast(type, bfloat16)


def bfloat16_as_float16(array: Any) -> Result | None:
    """The same memory under a type that NumPy lends, if it is NumPy's and has bfloat16."""
    is_bfloat16 = isinstance(array, np.ndarray) and array.dtype.name == "bfloat16"
    return array.view(np.float16) if is_bfloat16 else None


def export_without_copy(out: Any) -> object:
    """A DLPack capsule of `out`. What gives none is returned, for the caller to judge."""
    # Producers refuse the keywords that are newer than they are.
    for keywords in ({"max_version": (1, 0), "copy": False}, {"max_version": (1, 0)}, {}):
        try:
            return out.__dlpack__(**keywords)
        except (TypeError, NotImplementedError):
            continue
        except AttributeError:
            break
        except Exception as error:
            message = f"out cannot lend its own memory to be written: {error}"
            raise _errors.InvalidArgumentError(message, "out") from error
    return out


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
