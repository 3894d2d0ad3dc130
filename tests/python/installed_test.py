"""What an install holds. These tests need no host but ONNX Runtime."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import qfuse
import qfuse.onnxruntime

PACKAGE = Path(qfuse.__file__).parent
BINARIES = [*PACKAGE.glob("_core*.so"), *(PACKAGE / "native").iterdir()]


def output(*command, **environment):
    """Standard output and standard error, in one text."""
    options = {"env": {"PATH": os.defpath, **environment}, "stderr": subprocess.STDOUT}
    return subprocess.check_output(command, text=True, timeout=300, **options)


def test_the_provider_runs_a_model(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        product (uint8[1, 2] x) => (int32[1, 2] y) <int8[2, 2] w = {127, -128, 127, -128}> {
            y = MatMulInteger(x, w)
        }""")
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    qfuse.onnxruntime.enable(options)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    [y] = session.run(None, {"x": np.array([[255, 255]], np.uint8)})
    assert y.tolist() == [[2 * 255 * 127, 2 * 255 * -128]]
    events = json.loads(Path(session.end_profiling()).read_text())
    providers = {event["args"]["provider"] for event in events if event["cat"] == "Node"}
    assert providers == {qfuse.onnxruntime.PROVIDER}


def test_binaries_need_only_the_package_and_the_system():
    for binary in BINARIES:
        libraries = output("ldd", binary)
        assert "not found" not in libraries
        for path in re.findall(r"=> (\S+)", libraries):
            assert path.startswith((str(PACKAGE), "/lib", "/usr/lib")), path


def test_bundled_libraries_have_names_of_their_own():
    for binary in BINARIES:
        assert "qfuse" in binary.name or binary.parent == PACKAGE
        symbols = output("nm", "--dynamic", "--format=just-symbols", binary).split()
        assert [name for name in symbols if re.match(r"dnnl_|_ZN3tbb|_ZN4dnnl", name)] == []


def test_each_library_has_its_notice():
    files = {re.match(r"(?:lib)?([^-.]+)", path.name)[1] for path in PACKAGE.glob("native/*")}
    bundled = {name for name in files if not name.startswith("qfuse")}
    compiled_in = {"cli11", "nanobind", "nlohmann_json", "onnxruntime-cpp", "xxhash"}
    packages = {{"dnnl": "onednn", "hwy": "libhwy"}.get(name, name) for name in bundled}
    notices = {path.parent.name for path in PACKAGE.glob("licenses/*/*") if path.stat().st_size}
    assert notices == packages | compiled_in


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_tbb_binds_to_no_part_of_another_tbb(scope, tmp_path):
    """Each decoy has the usual name and the symbols of one of TBB's optional libraries."""
    [tbb] = PACKAGE.glob("native/libtbb-*")
    strings = tbb.read_bytes().decode("latin-1")
    names = set(re.findall(r"lib(?:tbbmalloc|tbbbind|tcm|irml)\w*\.so\.\d+", strings))
    symbols = set(re.findall(r"\0((?:scalable_|__TBB_|__RML_|tcm[A-Z])\w+)(?=\0)", strings))
    assert "libtbbmalloc.so.2" in names and "scalable_malloc" in symbols
    source = tmp_path / "decoy.c"
    source.write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in symbols))
    decoys = [tmp_path / name for name in names]
    for decoy in decoys:
        output("cc", "-shared", "-fPIC", f"-Wl,-soname,{decoy.name}", source, "-o", decoy)
    script = f"""
import ctypes, sys
for decoy in sys.argv[1:]:
    ctypes.CDLL(decoy, ctypes.{scope})
import numpy as np, qfuse
print(qfuse.clip(np.full(1 << 24, 9, np.uint8), 0, 5, context=qfuse.Context(2)).max())
"""
    assert output(sys.executable, "-c", script, *decoys, TCM_ENABLE="1") == "5\n"
