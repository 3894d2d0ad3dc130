"""What the comparison knows of a model, and how its files are kept from run to run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Feed
from numpy.typing import NDArray


@dataclass(frozen=True)
class Model:
    float_file: Path
    file: Path
    feeds: list[Feed]
    # A few of the feeds, so that a round of timing is short.
    timed_feeds: list[Feed]
    # Makes of the first output the vector that is compared with the float model's.
    summary: Callable[[NDArray[Any]], NDArray[Any]]


def kept(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or a folder that `write` makes, unless an earlier run has."""
    if not path.exists():
        # An interrupted run must not leave half a model for the next one to find.
        unfinished = path.with_suffix(f".part{path.suffix}")
        shutil.rmtree(unfinished, ignore_errors=True)
        write(unfinished)
        unfinished.replace(path)
    return path
