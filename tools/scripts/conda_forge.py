"""Installs a list of packages/ from conda-forge, with neither conda nor root.

Usage: conda_forge.py NAME [PACKAGE...] installs packages/NAME.txt and those packages in .deps/NAME.
"""

import asyncio
import hashlib
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import rattler

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def install(
    name: str,
    more: Sequence[str] = (),
    alone: Sequence[str] = (),
    finish: Callable[[Path], None] = lambda prefix: None,
) -> Path:
    """Does nothing if the folder is up to date. The packages in `alone` get no dependencies."""
    prefix = ROOT / ".deps" / name
    lines = (HERE / "packages" / f"{name}.txt").read_text().splitlines()
    packages = [*filter(None, (line.partition("#")[0].strip() for line in lines)), *more]
    # Installed files hold their own paths, and `finish` may have changed since.
    recipe = (prefix, packages, alone, Path(finish.__code__.co_filename).read_text())
    wanted = hashlib.sha256(repr(recipe).encode()).hexdigest()
    stamp = prefix / ".installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing packages from conda-forge into {prefix}", file=sys.stderr)
        asyncio.run(_replace(prefix, packages, alone))
        finish(prefix)
        stamp.write_text(wanted)
    return prefix


async def _replace(prefix: Path, packages: Sequence[str], alone: Sequence[str]) -> None:
    channels = ["conda-forge"]
    records = await rattler.solve(
        channels, packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    platforms = [rattler.Subdir.current()]
    for package in alone:
        [found] = await rattler.Gateway().query(channels, platforms, [package], recursive=False)
        records.append(max(found))
    if prefix.exists():
        shutil.rmtree(prefix)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    install(sys.argv[1], sys.argv[2:])
