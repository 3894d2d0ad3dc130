"""`qfuse tune`, and the flags of the other commands that choose kernels."""

import json
import os

from programs import DATA, ProgramTest, strict_json

MATMULS = DATA / "QuantizedMatMulWithBiasAndDequantize.json"
KEY = "matmul M={} K=96 N=64 src=uint8 dst=float32 route=auto threads={}"


class Tune(ProgramTest):
    def setUp(self):
        super().setUp()
        self.output = self.folder / "tuning"

    def trace(self, *keys):
        event = {"event": "run", "context": "a", "time_us": 0, "duration_us": 1, "bytes": 0}
        lines = [json.dumps(event | {"key": key}) for key in keys]
        return self.write("\n".join(lines), "trace.jsonl")

    def tune(self, *arguments, **options):
        return self.call("tune", *arguments, "--output", self.output, **options)

    def test_a_trace_gives_a_file_that_a_context_takes(self):
        trace = self.trace(KEY.format(3, 2), KEY.format(70, 1), "clip elements=4")
        before = trace.read_bytes()
        done = self.tune(trace, "--json", env=os.environ | {"QFUSE_TRACE": str(trace)})
        self.assertEqual(trace.read_bytes(), before)
        layers = strict_json(done.stdout)["layers"]
        expected = {KEY.format(3, 1), KEY.format(70, 1)}
        if len(os.sched_getaffinity(0)) > 1:
            expected.add(KEY.format(3, 2))
        self.assertEqual({layer["key"] for layer in layers}, expected)
        for layer in layers:
            times = {each["name"]: each["us"] for each in layer["candidates"]}
            self.assertLessEqual({"gemm-packed", "gemm-widened", layer["default"]}, set(times))
            self.assertNotIn("winograd", times)
            self.assertGreater(min(times.values()), 0)
            self.assertIn(f"\n{layer['chosen']} {layer['key']}\n", self.output.read_text())
            self.assertIn(layer["key"], done.stderr)
        environment = os.environ | {"QFUSE_TUNING": str(self.output), "QFUSE_WARMUP": "absent"}
        facts = strict_json(self.call("info", "--json", env=environment).stdout)
        self.assertEqual(facts["tuning"]["state"], "in_use")
        self.assertIn("absent is not used", facts["warmup"])

    def test_without_a_trace_it_takes_common_layers(self):
        shown = self.tune("--seconds", "3").stdout
        self.assertRegex(
            shown, r"Default +us +Winner +us +Gain +Over oneDNN +Layer\n\w.* matmul M="
        )

    def test_what_cannot_be_tuned_is_named(self):
        huge = KEY.format(1 << 30, 1)
        inexact = KEY.format(2, 1).replace(" route", " saturation=allowed route")
        done = self.tune(self.trace(KEY.format(1, 1), KEY.format("x", 1), huge, inexact))
        for words in ("1 garbled key", "more than 1 GiB", "allow_saturation"):
            self.assertIn(words, done.stderr)

    def test_bad_usage_leaves_the_old_file(self):
        self.output.write_text("old")
        log = self.write("onednn_verbose,exec,cpu,matmul,ref:any,undef,,,,1x8:8x8,1\n", "log")
        for arguments, words in (
            ([self.folder / "missing"], "No such file"),
            ([log], "oneDNN log"),
            ([self.trace("clip elements=4")], "no convolution or matmul"),
            (["--seconds", "0"], "--seconds is 0"),
            (["--seconds", "nan"], "--seconds is nan"),
            ([self.output], "would overwrite"),
        ):
            self.assertIn(words, self.tune(*arguments, status=2).stderr)
            self.assertEqual(self.output.read_text(), "old")
        for path, words in ((self.folder / "no/such", "cannot write"), (self.folder, "regular")):
            self.assertIn(words, self.call("tune", "--output", path, status=2).stderr)


class Flags(ProgramTest):
    def test_info_says_why_a_file_is_not_used(self):
        shown = self.call("info", "--tuning", self.write("qfuse-tuning 7\ncpu\n")).stdout
        self.assertRegex(shown, r'Tuning .* is not used: it is for qfuse-tuning "7"')

    def test_a_kernel_can_be_forced(self):
        self.assertIn(
            " 0 failed", self.call("run", "--check", "--kernel", "gemm-widened", MATMULS).stdout
        )
        self.assertIn(
            "expected one of", self.call("run", "--kernel", "x", MATMULS, status=2).stderr
        )

    def test_reproducible_outputs_are_the_same_on_each_route(self):
        def outputs(route):
            done = self.call(
                "run", "--json", "--reproducible", "--route", route, *sorted(DATA.iterdir())
            )
            return [strict_json(line).get("outputs") for line in done.stdout.splitlines()]

        self.assertEqual(outputs("onednn"), outputs("highway"))
