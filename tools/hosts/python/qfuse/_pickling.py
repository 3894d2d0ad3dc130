"""What all of the package's pickles and copies have in common."""

from typing import TypeVar

from qfuse._errors import UnsupportedError

PICKLE_VERSION = 1

_Self = TypeVar("_Self")


def check_version(version: object) -> None:
    if version != PICKLE_VERSION:
        raise UnsupportedError(
            f"the pickle has format version {version!r}; this qfuse reads version {PICKLE_VERSION}"
        )


class Shared:
    """Its copies are the object itself, as those of a handle in C++ share one state."""

    __slots__ = ()

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self
