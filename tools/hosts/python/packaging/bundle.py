"""Makes the installed package self-contained, and keeps its libraries apart from all others.

A process may hold TensorFlow's or PyTorch's oneDNN, and OpenVINO's TBB. So our copies get names of
their own, both for their files and for their symbols, and neither side can bind to the other.

Usage: bundle.py PACKAGE MODULE TBB_DLOPEN BINARY...
"""

import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Every Linux has these, and a process can hold only one of each.
SYSTEM_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux)")
PRIVATE_SYMBOLS = re.compile("dnnl|xbyak|tbb|hwy|fmt|simdjson", re.IGNORECASE)
# TBB's weak imports from its optional libraries: tbbmalloc, tbbbind, irml and tcm.
OPTIONAL_TBB_SYMBOLS = re.compile(r" w ((?:scalable_|__TBB_|__RML_|tcm)\w+)")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binary: Path) -> dict[str, Path]:
    """All that it loads beyond the system's, by the names that they are asked for."""
    found = re.findall(r"^\t(\S+) => (.+) \(0x", run("ldd", binary), re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARIES.match(name)}


def private_name(name: str, library: Path) -> str:
    digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
    return name.replace(".so", f"-qfuse-{digest}.so", 1)


def private_symbols(library: Path) -> set[str]:
    names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    return {name.split("@")[0] for name in names if PRIVATE_SYMBOLS.search(name)}


def relink(binary: Path, names: dict[str, str], symbol_map: Path, run_path: str) -> None:
    # patchelf can corrupt a file if it is given several kinds of change at once.
    run("patchelf", "--rename-dynamic-symbols", symbol_map, binary)
    for old in set(run("patchelf", "--print-needed", binary).split()) & names.keys():
        run("patchelf", "--replace-needed", old, names[old], binary)
    run("patchelf", "--force-rpath", "--set-rpath", run_path, binary)


def isolate_tbb(tbb: Path, own_dlopen: Path, symbol_map: Path) -> None:
    """TBB looks for its optional libraries both with dlopen and through weak symbols."""
    optional = OPTIONAL_TBB_SYMBOLS.findall(run("nm", "--dynamic", "--undefined-only", tbb))
    absent = "".join(f"{name} qfuse_absent_{name}\n" for name in optional)
    symbol_map.write_text(f"dlopen qfuse_tbb_dlopen\n{absent}")
    run("patchelf", "--clear-symbol-version", "dlopen", tbb)
    run("patchelf", "--rename-dynamic-symbols", symbol_map, tbb)
    run("patchelf", "--add-needed", own_dlopen.name, tbb)


def copy_nanobind_notices(notices: Path) -> None:
    """Its code is linked into the compiled module."""
    folder = notices / "nanobind"
    folder.mkdir(parents=True, exist_ok=True)
    for file in importlib.metadata.files("nanobind") or []:
        if file.name.startswith("LICENSE"):
            shutil.copy(str(file.locate()), folder / f"{file.parent.name}-{file.name}")


def main(package: Path, module: Path, tbb_dlopen: Path, *others: Path) -> None:
    native = package / "native"
    native.mkdir(exist_ok=True)
    libraries = {
        name: path for each in (module, *others) for name, path in libraries_of(each).items()
    }
    names = {name: private_name(name, path) for name, path in libraries.items()}
    symbols = set[str]().union(
        *(private_symbols(path) for name, path in libraries.items() if "qfuse" not in name)
    )
    with tempfile.TemporaryDirectory() as folder:
        symbol_map = Path(folder, "symbols")
        symbol_map.write_text("".join(f"{name} qfuse_own_{name}\n" for name in sorted(symbols)))
        relink(Path(shutil.copy(module, package)), names, symbol_map, "$ORIGIN/native")
        for binary in (tbb_dlopen, *others):
            relink(Path(shutil.copy(binary, native)), names, symbol_map, "$ORIGIN")
        for name, path in libraries.items():
            copy = Path(shutil.copy(path, native / names[name]))
            run("patchelf", "--set-soname", names[name], copy)
            if name.startswith("libtbb.so"):
                isolate_tbb(copy, tbb_dlopen, Path(folder, "tbb_symbols"))
            relink(copy, names, symbol_map, "$ORIGIN")
    copy_nanobind_notices(package / "licenses")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
