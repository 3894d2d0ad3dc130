"""Installs the build's dependencies into .deps/env, and prints the CMake settings that find them.

Both `pip install` and tools/dev run this.
"""

import json
import os
import shutil
from pathlib import Path

import conda_forge

# The provider uses this package's headers and links to none of its code.
ONNXRUNTIME = "onnxruntime-cpp 1.24.* *cpu"
# The packages whose code the wheel and the archive carry.
LIBRARIES = {"onednn": "dnnl", "tbb": "tbb", "libhwy": "hwy", "fmt": "fmt", "simdjson": "simdjson"}
HEADERS = ("cli11", "nlohmann_json", "onnxruntime-cpp", "xxhash")
NOTICES = "share/qfuse-notices"


def use_system_runtime(library: Path) -> None:
    """Lets a library that GCC 14 or later compiled run on the libstdc++ of GCC 12.

    A process has one libstdc++, so a host that has loaded the system's could not load a library
    that needs a newer one. These need one newer function, where GCC 12 calls std::terminate.
    """
    import lief  # It is slow to import, and most runs install nothing.

    binary = lief.ELF.parse(library)
    symbol = binary.get_dynamic_symbol("__cxa_call_terminate")
    if symbol is None:
        return
    symbol.name = "_ZSt9terminatev"
    symbol.symbol_version.as_global()
    binary.find_version_requirement("libstdc++.so.6").remove_aux_requirement("CXXABI_1.3.15")
    # The file is a hard link into a cache that other environments share.
    mode = library.stat().st_mode
    library.unlink()
    binary.write(library)
    library.chmod(mode)


def copy_notices(prefix: Path, package: str) -> None:
    [record] = prefix.glob(f"conda-meta/{package}-[0-9]*.json")
    unpacked = Path(json.loads(record.read_text())["extracted_package_dir"])
    # This folder of ONNX Runtime's package is about code that its headers do not hold.
    unused = shutil.ignore_patterns("build-ci")
    shutil.copytree(unpacked / "info/licenses", prefix / NOTICES / package, ignore=unused)


def finish(prefix: Path) -> None:
    for library in LIBRARIES.values():
        use_system_runtime((prefix / f"lib/lib{library}.so").resolve())
    for package in (*LIBRARIES, *HEADERS):
        copy_notices(prefix, package)
    # TBB brings GNU libiconv, whose header would hide glibc's and put LGPL code into the wheel.
    for file in ("include/iconv.h", "lib/libiconv.so"):
        (prefix / file).unlink()


def main() -> None:
    prefix = conda_forge.install("env", alone=[ONNXRUNTIME], finish=finish)
    ccache = (
        "env",
        f"CCACHE_DIR={os.environ.get('CCACHE_DIR', prefix.parent / 'ccache')}",
        "CCACHE_DEPEND=1",
        f"CCACHE_BASEDIR={conda_forge.ROOT / 'build'}",
        str(prefix / "bin/ccache"),
    )
    print(f"-DCMAKE_PREFIX_PATH={prefix}")
    print(f"-DQFUSE_NOTICES={prefix / NOTICES}")
    print(f"-DCMAKE_CXX_COMPILER_LAUNCHER={';'.join(ccache)}")


if __name__ == "__main__":
    main()
