"""qfuse-bench and compare.py as programs. Nothing here asserts a speed, or installs anything."""

import array
import ast
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from comparison.leads import CLIFFS
from comparison.machine import usable_cores, without_avx512
from comparison.worker import Worker, WorkerError

BENCH = os.environ["QFUSE_BENCH"]
COMPARE = Path(__file__).resolve().parents[2] / "tools/bench/compare_engines.py"
SMALL_PRODUCTS = [
    "depthwise/6x5k3s2m2-zp",
    "depthwise/5x16k3s1",
    "matmul/3x40x9",
    "convolution/5x6x7k3s1-zp-lin-res",
    "convolution/4x8x16k1s2-res",
    "convolution/9by4x6x9k3by2s2by1g3-valid",
    "depthwise/5by7x8k5by1s1",
]
SMALL_OTHERS = [
    "clip/2x3x5x7-axis1",
    "one_call/3x2x40x9",
    "one_call/3x1x9x40-transposed",
    "add/2x3x5x2-broadcast",
    "concat/1x2x3x2p5",
    "concat/1x2x3x1p4-copy",
    "average_pool/1x7x6x3k3by5s2by1",
]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def compare(*arguments):
    return run(sys.executable, "-B", COMPARE, "--bench", BENCH, "--peers", "none", *arguments)


def load(path):
    content = path.read_bytes()
    end = 10 + int.from_bytes(content[8:10], "little")
    header = ast.literal_eval(content[10:end].decode())
    code = {"u1": "B", "i1": "b", "i4": "i", "f4": "f"}[header["descr"][1:]]
    return array.array(code, content[end:]), header["shape"]


def convolve(folder, numbers):
    """The unrounded output codes, by plain loops."""
    image, (_, height, width, channels) = load(folder / "input.npy")
    weights, (tall, wide, inputs, outputs) = load(folder / "weights.npy")
    bias, scales = load(folder / "bias.npy")[0], load(folder / "weight_scales.npy")[0]
    residual = load(folder / "residual.npy")[0] if (folder / "residual.npy").exists() else None
    names = ("padding", "padding_across", "stride", "stride_across", "groups")
    above, beside, down, across, groups = (int(numbers[name]) for name in names)
    tops = range(-above, height + above - tall + 1, down)
    lefts = range(-beside, width + beside - wide + 1, across)
    for index, (top, left, o) in enumerate(itertools.product(tops, lefts, range(outputs))):
        total = bias[o]
        for y, x, i in itertools.product(range(tall), range(wide), range(inputs)):
            if 0 <= top + y < height and 0 <= left + x < width:
                channel = o // (outputs // groups) * inputs + i
                code = image[((top + y) * width + left + x) * channels + channel]
                weight = weights[((y * wide + x) * inputs + i) * outputs + o]
                total += (code - numbers["input_zero_point"]) * weight
        real = total * numbers["input_scale"] * scales[o]
        if residual:
            real += (residual[index] - numbers["residual_zero_point"]) * numbers["residual_scale"]
        real = max(real, 0) if numbers["relu"] else real
        yield min(max(real / numbers["output_scale"] + numbers["output_zero_point"], 0), 255)


class Benchmarks(unittest.TestCase):
    def test_names(self):
        names = run(BENCH, "--benchmark_list_tests").stdout.split()
        self.assertEqual(len(names), len(set(names)))
        for name in names:
            self.assertRegex(name, r"^[a-z_]+/[^/]+/\w+/t[12]/real_time$")
        self.assertIn("matmul/128x768x768/qfuse/t1/real_time", names)
        self.assertIn("depthwise/56x144k3s1/qfuse/t2/real_time", names)

    def test_every_op_runs(self):
        plain = "range clip relux quantize quantize_dynamic dequantize requantize add concat"
        shapes = [f"{op}/2x3x5x7" for op in [*plain.split(), "global_average_pool"]]
        shapes += [
            "max_pool/1x6x6x3k3s2",
            "average_pool/1x6x6x3k2s2",
            "cache/1x8x8",
            "matmul/2x8x8",
            *SMALL_OTHERS,
        ]
        flags = ["--benchmark_min_time=0.0001", "--benchmark_format=json"]
        result = run(BENCH, *flags, *(f"--shape={shape}" for shape in shapes))
        self.assertEqual(result.returncode, 0, result.stdout)
        names = [benchmark["name"] for benchmark in json.loads(result.stdout)["benchmarks"]]
        for shape in shapes:
            self.assertIn(f"{shape}/qfuse/t2/real_time", names)

    def test_bad_usage(self):
        for argument, message in [
            ("--shape=matmul/1x2", "expected matmul/MxKxN"),
            ("--shape=matmul/0x2x3", "numbers of 1 to"),
            ("--shape=matmul/1x2x3-res", "expected matmul/MxKxN"),
            ("--shape=matmul/1x99999x99999", "at most 2^28"),
            ("--shape=depthwise/5x5", "kKERNELsSTRIDE"),
            ("--shape=convolution/5x4x6k3s1g4", "groups that divide"),
            ("--shape=convolution/5by2x4x6k3s1-valid", "a kernel that fits"),
            ("--shape=softmax/1", "no op 'softmax'"),
            ("--fast", "no option '--fast'"),
        ]:
            with self.subTest(argument):
                result = run(BENCH, argument)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)

    def test_variants_compute_the_exported_problem(self):
        worker = Worker([BENCH, "--serve"], usable_cores(), {})
        self.addCleanup(worker.close)
        for case in SMALL_PRODUCTS:
            # The hand-held primitive is exact everywhere only on these weights.
            suffix = "" if case.startswith("depthwise") else "_7bit"
            with tempfile.TemporaryDirectory() as name:
                folder, output = Path(name), Path(name) / "output.npy"
                reply = worker.ask("export", case=case, seven_bit=int(bool(suffix)), folder=folder)
                expected = list(convolve(folder, {k: float(v) for k, v in reply.items()}))
                self.assertGreater(len(set(expected)), len(expected) / 4)
                for stem, threads in itertools.product(("qfuse", "route_onednn", "onednn"), (1, 2)):
                    with self.subTest(case=case, variant=stem, threads=threads):
                        fields = {"variant": stem + suffix, "threads": threads, "output": output}
                        worker.ask("prepare", case=case, **fields)
                        pairs = zip(load(output)[0], expected, strict=True)
                        self.assertLess(max(abs(a - b) for a, b in pairs), 0.51)

    def test_bell_weights_saturate_as_seldom_as_trained_ones(self):
        worker = Worker([BENCH, "--serve"], usable_cores(), {})
        self.addCleanup(worker.close)
        depth, columns = 768, 64
        with tempfile.TemporaryDirectory() as folder:
            worker.ask("export", case=f"matmul/1x{depth}x{columns}", bell=1, folder=folder)
            weights = load(Path(folder) / "weights.npy")[0]
        self.assertEqual({max(map(abs, weights[o::columns])) for o in range(columns)}, {127})
        unsafe = {
            (k // 4, o // 8)
            for k, o in itertools.product(range(0, depth, 2), range(columns))
            if abs(weights[k * columns + o] + weights[(k + 1) * columns + o]) > 128
        }
        self.assertAlmostEqual(len(unsafe) / (len(weights) / 32), 0.125, delta=0.025)


class Comparison(unittest.TestCase):
    def test_a_crash_is_reported_with_its_last_words(self):
        worker = Worker([sys.executable, "-c", "input(); exit('no engine')"], usable_cores(), {})
        self.addCleanup(worker.close)
        with self.assertRaisesRegex(WorkerError, "no engine"):
            worker.ask("info")

    def test_selection(self):
        listed = compare("--list", "matmul/1x", "--shape", "matmul/5x6x7").stdout.split()
        self.assertEqual(listed[1:], ["matmul/1x768x3072", "matmul/1x4096x4096", "matmul/5x6x7"])

    @unittest.skipUnless(
        {"avx2", "cpuid_fault"} <= set(Path("/proc/cpuinfo").read_text().split()),
        "this CPU cannot trap CPUID",
    )
    def test_avx512_can_be_hidden(self):
        worker = Worker([BENCH, "--serve"], usable_cores(), without_avx512(Path(BENCH)))
        self.addCleanup(worker.close)
        info = worker.ask("info")
        self.assertEqual((info["isa"], info["dot_products"]), ("avx2", "0"))

    def test_each_cliff_has_a_neighbour_and_a_limit(self):
        worker = Worker([BENCH, "--serve"], usable_cores(), {})
        self.addCleanup(worker.close)
        listed = compare("--list", "cliffs").stdout.split()[1:]
        replies = [worker.ask("variants", case=case) for case in listed]
        self.assertEqual({reply["cliff"] for reply in replies}, set(CLIFFS))
        for reply in replies:
            self.assertIn("neighbour", reply["variants"].split())
            self.assertIn("qfuse", worker.ask("variants", case=reply["neighbour"])["variants"])

    def test_bad_usage(self):
        for arguments, message in [
            (["softmax"], "no standard case matches 'softmax'"),
            (["("], "no regular expression"),
            (["--shape", "matmul/1x2"], "expected matmul/MxKxN"),
            (["--threads", "3"], "expected 1, 2 or 1,2"),
            (["--peers", "caffe"], "some of onnxruntime"),
            (["--chart", "chart.gif"], ".svg or .png"),
            (["--load", __file__], "holds no saved timings"),
        ]:
            with self.subTest(arguments):
                result = compare(*arguments)
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)

    def test_a_run_checks_outputs_and_can_be_loaded_again(self):
        self.assertTrue(importlib.util.find_spec("numpy"), "the exact results need NumPy")
        shapes = [f"--shape={shape}" for shape in [*SMALL_PRODUCTS, *SMALL_OTHERS]]
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "timings.json"
            result = compare("--rounds=2", "--turn=1", "--threads=1", "--json", saved, *shapes)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertEqual(compare("--load", saved).stdout, result.stdout)
            timings = json.loads(saved.read_text())
        for case in timings["cases"][1:]:
            ours = case["entries"][0]
            self.assertEqual(
                (ours["variant"], ours["wrong"], len(ours["seconds"])), ("qfuse", 0, 2)
            )


if __name__ == "__main__":
    unittest.main()
