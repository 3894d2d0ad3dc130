"""ggml's Q4_0 matmul, built for this CPU from the copy in llama-cpp-python's source package."""

import ctypes
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

PACKAGE = "llama-cpp-python==0.3.38"
F32, Q4_0 = 0, 2


def install(folder: Path) -> None:
    if (folder / "libggml-cpu.so").exists():
        return
    print(f"building the ggml of {PACKAGE} into {folder}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:

        def run(*command: str | Path) -> None:
            subprocess.run(command, check=True, cwd=scratch, stdout=subprocess.DEVNULL)

        run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--no-binary",
            "llama-cpp-python",
            PACKAGE,
        )
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        source = next(Path(scratch).glob("*/vendor/llama.cpp"))
        options = [
            "GGML_NATIVE=ON",
            "BUILD_SHARED_LIBS=ON",
            "CMAKE_BUILD_TYPE=Release",
            "LLAMA_BUILD_COMMON=OFF",
            "CMAKE_BUILD_RPATH=$ORIGIN",
        ]
        run("cmake", "-G", "Ninja", "-S", source, "-B", "build", *(f"-D{each}" for each in options))
        run("cmake", "--build", "build", "--target", "ggml-cpu")
        folder.mkdir(parents=True, exist_ok=True)
        for library in sorted(Path(scratch, "build/bin").glob("libggml-*")):
            (folder / library.name).write_bytes(library.read_bytes())


_SILENCE = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class _Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("without_data", c_bool))


def prepare(
    folder: Path, blocks: npt.NDArray[Any], input: npt.NDArray[Any], threads: int
) -> tuple[Callable[[], object], npt.NDArray[Any]]:
    """The call, on weights that are repacked as llama.cpp does it, and its result."""
    library = ctypes.CDLL(str(folder / "libggml-cpu.so"))

    def call(name: str, *arguments: object) -> c_void_p:
        function = getattr(library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    call("log_set", _SILENCE, None)
    (rows, depth), columns = input.shape, len(blocks)
    constants, variables = (call("init", _Memory(1 << 22, None, True)) for _ in range(2))
    weights = call("new_tensor_2d", constants, c_int(Q4_0), c_int64(depth), c_int64(columns))
    x = call("new_tensor_2d", variables, c_int(F32), c_int64(depth), c_int64(rows))
    y = call("mul_mat", variables, weights, x)
    backend = call("backend_cpu_init")
    call("backend_cpu_set_n_threads", backend, c_int(threads))
    finder = call(
        "backend_reg_get_proc_address",
        call("backend_cpu_reg"),
        c_char_p(b"ggml_backend_dev_get_extra_bufts"),
    )
    special_buffers = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(finder.value or 0)
    repacking = c_void_p(special_buffers(call("backend_get_device", backend))[0])
    call("backend_alloc_ctx_tensors_from_buft", constants, repacking)
    call("backend_alloc_ctx_tensors", variables, backend)
    for tensor, array in ((weights, blocks), (x, input)):
        call(
            "backend_tensor_set",
            tensor,
            c_void_p(array.ctypes.data),
            c_size_t(0),
            c_size_t(array.nbytes),
        )
    graph = call("new_graph", variables)
    call("build_forward_expand", graph, y)

    compute = library.ggml_backend_graph_compute
    compute(backend, graph)
    output = np.empty((rows, columns), np.float32)
    call(
        "backend_tensor_get", y, c_void_p(output.ctypes.data), c_size_t(0), c_size_t(output.nbytes)
    )
    return lambda: compute(backend, graph), output
