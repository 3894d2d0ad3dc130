"""What a peer gives back for a case."""

from collections.abc import Callable
from dataclasses import dataclass

from ..operands import Array


class UnsupportedError(Exception):
    """The engine has no way to compute this case."""


@dataclass(frozen=True)
class Prepared:
    run: Callable[[], object]
    #: Runs once more, and gives the output in qfuse's type and layout.
    result: Callable[[], Array]
    #: The time that the engine took to load the model or to pack the weights.
    setup_seconds: float
    implementation: str
    #: What must outlive the calls, since the engine uses its memory without holding on to it.
    borrowed: object = None
