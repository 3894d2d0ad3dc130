"""Builds a C and a C++ program against qfuse outside the checkout, in each way that users can."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ["QFUSE_BUILD"])
LIBRARY = Path(os.environ["QFUSE_LIBRARY"])
CMAKE = Path(os.environ["QFUSE_CMAKE"]) / "cmake"
VERSION = os.environ["QFUSE_VERSION"]

# For instance (255 * 127 + 15) / 200 = 162, and 255 * 127 + 200 * 100 + 15 = 52400.
EXPECTED = f"""depthwise 162 102
matmul 52400
range -3 3
clip -16777217 16777219
relu 210 200
refused activations
version {VERSION}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class PackageTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.source = shutil.copytree(HERE / "consumer", self.folder / "consumer")

    def check_program(self, program):
        self.assertEqual(run(program, env={}), EXPECTED)

    def check_with_cmake(self, name, *options):
        build = self.folder / name
        run(CMAKE, "-S", self.source, "-B", build, *options)
        run(CMAKE, "--build", build, "--parallel", str(os.cpu_count()))
        self.check_program(build / "from_c")
        self.check_program(build / "from_cxx")
        return build

    def check_with_pkg_config(self, prefix):
        environment = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.glob("lib*/pkgconfig")))}
        self.assertEqual(
            run("pkg-config", "--modversion", "qfuse", env=environment), VERSION + "\n"
        )
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "qfuse", env=environment))
        program = self.folder / "from_pkg_config"
        for compiler, source in (("cc -std=c99", "five_ops.c"), ("c++ -std=c++20", "five_ops.cc")):
            run(*compiler.split(), self.source / source, *flags, "-o", program)
            self.check_program(program)

    def check_command(self, prefix):
        cases = ROOT / "tests/conformance/data/QuantizedMatMulWithBiasAndDequantize.json"
        self.assertIn(" 0 failed", run(prefix / "bin/qfuse", "run", "--check", cases, env={}))


class Install(PackageTest):
    def test_after_a_move(self):
        run(CMAKE, "--install", BUILD, "--prefix", self.folder / "installed")
        prefix = (self.folder / "installed").rename(self.folder / "moved")
        self.check_command(prefix)
        self.check_with_cmake("build", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.check_with_pkg_config(prefix)


class Archive(PackageTest):
    def test_unpacked(self):
        run(CMAKE.with_name("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", self.folder)
        [archive] = self.folder.glob(f"qfuse-{VERSION}-*.tar.gz")
        run("tar", "-xf", archive, "-C", self.folder)
        prefix = self.folder / archive.name.removesuffix(".tar.gz")
        self.check_command(prefix)
        build = self.check_with_cmake("build", f"-DCMAKE_PREFIX_PATH={prefix}")
        if (next(prefix.glob("lib*")) / "qfuse").exists():
            for program in (prefix / "bin/qfuse", build / "from_c", build / "from_cxx"):
                self.assertNotIn(str(ROOT), run("ldd", program))
        if os.environ["QFUSE_NOTICES"]:
            self.check_hosts_and_notices(prefix)

    def check_hosts_and_notices(self, prefix):
        """These hold with the dependencies that tools/dev installs."""
        notices = {path.parent.name for path in prefix.glob("share/licenses/qfuse/*/*")}
        bundled = {path.name.split(".")[0][3:] for path in prefix.glob("lib*/qfuse/lib*")}
        packages = {{"dnnl": "onednn", "hwy": "libhwy"}.get(name, name) for name in bundled}
        compiled_in = {"cli11", "nlohmann_json", "onnxruntime-cpp", "xxhash"}
        self.assertEqual(notices, packages | compiled_in)
        runtime = run("c++", "-print-file-name=libstdc++.so.6").strip()
        load = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
        for name in ("libqfuse_onnxruntime.so", "libqfuse_tensorflow.so", LIBRARY.name):
            if ".so" in name:
                run(sys.executable, "-c", load, runtime, next(prefix.glob(f"lib*/{name}")))


class Subproject(PackageTest):
    """Also covers the static library, which is CMake's default."""

    def make_repository(self):
        repository = self.folder / "repository"
        for name in ("include", "lib", "primitives", "tools", "tests", "docs"):
            shutil.copytree(ROOT / name, repository / name)
        shutil.copy(ROOT / "CMakeLists.txt", repository)
        settings = ["user.name=test", "user.email=test@example.com", "commit.gpgsign=false"]
        git = ["git", "-C", repository, *(word for s in settings for word in ("-c", s))]
        run(*git, "init", "--initial-branch=main")
        run(*git, "add", ".")
        run(*git, "commit", "--message=Snapshot")
        return repository.as_uri()

    def test_from_a_git_url(self):
        build = self.check_with_cmake(
            "host",
            f"-DQFUSE_URL={self.make_repository()}",
            "-DCMAKE_PREFIX_PATH=" + os.environ["QFUSE_PREFIXES"].replace(":", ";"),
            "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
            "-DQFUSE_INSTALL=ON",
            "-DCMAKE_CXX_FLAGS=-DHWY_COMPILE_ONLY_STATIC",  # One vector target compiles sooner.
        )
        for entry in json.loads((build / "compile_commands.json").read_text()):
            self.assertNotIn("-Werror", entry["command"])
            if Path(entry["file"]).parent == self.source:
                self.assertNotRegex(entry["command"], r" -(W|f|O|m)")
            else:
                self.assertRegex(entry["file"], r"qfuse-(src|build)/(lib|primitives)/")

        prefix = self.folder / "installed"
        run(CMAKE, "--install", build, "--prefix", prefix)
        self.assertEqual([path.name for path in prefix.glob("lib*/libqfuse*")], ["libqfuse.a"])
        self.check_with_cmake("build", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.check_with_pkg_config(prefix)


class Exports(unittest.TestCase):
    def test_soname(self):
        soname = f"soname: [libqfuse.so.{os.environ['QFUSE_SOVERSION']}]"
        self.assertIn(soname, run("readelf", "--dynamic", LIBRARY))

    def test_only_the_public_api(self):
        lines = run("nm", "--dynamic", "--defined-only", "--demangle", LIBRARY).splitlines()
        names = [line.split(maxsplit=2)[2] for line in lines]
        ours = re.compile(r"qfuse_\w+$|(typeinfo (name )?for |vtable for )?qfuse::(?!detail::)")
        self.assertEqual([name for name in names if not ours.match(name)], [])
        header = "".join(path.read_text() for path in (ROOT / "include/qfuse/c").iterdir())
        declared = set(re.findall(r"QFUSE_API [\w\s*]+?(qfuse_\w+)\(", header))
        self.assertIn("qfuse_version", declared)
        self.assertEqual({name for name in names if name.startswith("qfuse_")}, declared)
