"""Installs the peers into a Python environment of their own."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .engines import Engine

# TensorFlow 2.19 takes no later NumPy, and has no wheels for the latest Python.
NUMPY = "numpy<2.2"
CONDA_PYTHON = "python=3.11"


class InstallError(Exception):
    pass


class Environment:
    """A conda environment where conda is at hand, and otherwise a venv."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.python = prefix / "bin" / "python"
        self._conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        self._record = prefix / ".installed"

    def is_current(self) -> bool:
        return Path(sys.prefix).resolve() == self.prefix.resolve()

    def create(self) -> None:
        if not self.python.exists():
            if self._conda:
                self._run_conda("create", CONDA_PYTHON, "pip", NUMPY)
            else:
                _run([sys.executable, "-m", "venv", str(self.prefix)])
        self.install([NUMPY])

    def install_engine(self, engine: Engine) -> None:
        self.install(engine.requirements, engine.conda_package)

    def install(self, requirements: Sequence[str], conda_package: str = "") -> None:
        """Does nothing if the same requirements were installed before."""
        wanted = " ".join(requirements)
        done = self._record.read_text().splitlines() if self._record.exists() else []
        if wanted in done:
            return
        print(f"installing {wanted} into {self.prefix}", file=sys.stderr)
        if conda_package and self._conda and (self.prefix / "conda-meta").is_dir():
            self._run_conda("install", conda_package, NUMPY)
        else:
            _run([str(self.python), "-m", "pip", "install", "--quiet", NUMPY, *requirements])
        self._record.write_text("".join(f"{line}\n" for line in [*done, wanted]))

    def _run_conda(self, command: str, *packages: str) -> None:
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        _run([str(self._conda), command, *options, "--prefix", str(self.prefix), *packages])


def _run(command: list[str]) -> None:
    environment = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if result.returncode != 0:
        lines = (result.stderr or result.stdout).strip().splitlines()
        raise InstallError(f"could not be installed: {lines[-1] if lines else result.returncode}")
