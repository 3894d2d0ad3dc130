"""The commands, flags, exit statuses and JSON fields of `qfuse`, and the demo."""

import os
import re
from pathlib import Path

from programs import (
    DATA,
    RELU6_RESULT,
    ROOT,
    ProgramTest,
    case_file,
    relu_case,
    scalar,
    strict_json,
    tensor,
)

MATMULS = DATA / "QuantizedMatMulWithBiasAndDequantize.json"


class Usage(ProgramTest):
    def test_version(self):
        self.assertEqual(self.call("--version").stdout, f"qfuse {os.environ['QFUSE_VERSION']}\n")

    def test_help_lists_the_ops(self):
        listed = self.call("run", "--help").stdout.split()
        self.assertLessEqual({path.stem for path in DATA.glob("*.json")}, set(listed))

    def test_bad_usage(self):
        for arguments, words in [
            ([], "profile"),
            (["frobnicate"], "frobnicate"),
            (["run"], "FILE"),
            (["run", "--threads", "-1", MATMULS], "--threads"),
            (["run", "--route", "fast", MATMULS], "--route"),
            (["run", self.folder / "missing"], "No such file"),
            (["run", self.folder], "Is a directory"),
            (["profile", "--capacity", "many", MATMULS], "--capacity"),
            (["profile", self.folder / "missing"], "missing"),
        ]:
            with self.subTest(arguments):
                done = self.call(*arguments, status=2)
                self.assertIn(words, done.stderr)
                self.assertEqual(done.stdout, "")

    def test_a_full_disk_is_reported(self):
        with Path("/dev/full").open("w") as full:
            self.assertIn("standard output", self.call("info", stdout=full, status=2).stderr)
        self.assertIn("trace", self.call("run", "--trace", "/dev/full", MATMULS, status=2).stderr)


class Run(ProgramTest):
    def test_json_fields(self):
        ran, refused = self.results(case_file(relu_case(), relu_case("bad", features=scalar(1))))
        self.assertNotIn(ran.pop("implementation"), ("", "none"))
        outputs = {
            "activations": RELU6_RESULT,
            "min_activations": scalar(-2.0),
            "max_activations": scalar(61.75),
        }
        self.assertEqual(ran, {"name": "relu", "outputs": outputs})
        self.assertEqual(refused["name"], "bad")
        self.assertEqual(sorted(refused["error"]), ["argument", "message"])
        self.assertEqual(refused["error"]["argument"], "features")

    def test_standard_input(self):
        done = self.call("run", "-", input=case_file(relu_case()))
        self.assertIn("activations: quint8 [4] = 8, 9, 31, 32\n", done.stdout)

    def test_files_after_an_unreadable_one_still_run(self):
        done = self.call("run", "--check", self.folder / "missing", MATMULS, status=2)
        self.assertIn("47 passed, 0 failed", done.stdout)

    def test_check(self):
        def expecting(**changes):
            return relu_case() | {"outputs": {"activations": RELU6_RESULT | changes}}

        reversed_range = relu_case(max_features=scalar(-3))
        for verdict, case in [
            ("passed", expecting()),
            ("passed", expecting(data=[8, 9, 31, 33], atol=1)),
            ("passed", expecting(data=[8, 9, 31, 40], rtol=0.2)),
            ("passed", reversed_range | {"error": "max_features"}),
            ("passed", reversed_range | {"error": "min_features"}),
            ("unchecked", relu_case()),
            ("failed", expecting(data=[8, 9, 31, 33])),
            ("failed", expecting(data=[8, 9, 31, 34], atol=1)),
            ("failed", expecting(data=[8, 9, 31])),
            ("failed", expecting(shape=[2, 2])),
            ("failed", expecting(dtype="qint8")),
            ("failed", expecting(atol="1")),
            ("failed", relu_case() | {"outputs": {"output": RELU6_RESULT}}),
            ("failed", relu_case() | {"error": "features"}),
            ("failed", reversed_range | {"error": "features"}),
            ("failed", reversed_range),
        ]:
            with self.subTest(case):
                failed = verdict == "failed"
                [result] = self.results(case_file(case), "--check", status=int(failed))
                self.assertEqual(result["check"], verdict)
                self.assertEqual("mismatch" in result, failed)

    def test_route_and_threads(self):
        used = {}
        for route in ("onednn", "highway"):
            flags = ["--check", "--route", route, "--threads", "1"]
            results = self.results(MATMULS.read_text(), *flags)
            used[route] = results[0]["implementation"]
        self.assertNotEqual(used["onednn"], used["highway"])

    def test_text_from_a_file_cannot_steer_the_terminal(self):
        name = 'a\x1b[2J\r\n\x9b"é'
        text = case_file(relu_case(name, attrs={name: 1}), relu_case(features=tensor(name, [], [])))
        path = self.write(text, "\x1b.json")
        bad_op = self.write(case_file(op=name), "op\x1b.json")
        for flags in ([], ["--check"], ["--json"]):
            done = self.call("run", *flags, path, bad_op, status=2)
            self.assertNotRegex(done.stdout + done.stderr, "[\x1b\x9b]")
        self.assertEqual(self.results(text)[0]["name"], name)

    def test_a_trace_never_replaces_a_case_file(self):
        text = case_file(relu_case())
        path = self.write(text)
        for files in ([path], [MATMULS]):
            self.assertIn("overwrite", self.call("run", "--trace", path, *files, status=2).stderr)
        self.assertEqual(path.read_text(), text)

    def test_the_manual_s_example(self):
        manual = (ROOT / "docs/reference/command.md").read_text()
        example = re.search(r"```json\n(.*?)```", manual, re.DOTALL).group(1)
        checks = [result["check"] for result in self.results(example, "--check")]
        self.assertEqual(checks, ["passed", "passed"])


class Profile(ProgramTest):
    def setUp(self):
        super().setUp()
        self.trace = self.folder / "trace.jsonl"
        self.call("run", "--trace", self.trace, MATMULS, MATMULS)

    def report(self, *flags):
        return strict_json(self.call("profile", "--json", *flags, self.trace).stdout)

    def test_figures(self):
        report = self.report("--capacity", "1,1000")
        self.assertGreaterEqual(report["hits"], report["misses"])
        self.assertEqual(report["skipped_lines"], 0)
        self.assertEqual(sorted(report["misses_at_capacity"]), ["1", "1000"])
        self.assertEqual(report["misses_at_capacity"]["1000"], report["misses"])
        self.assertGreater(report["misses_at_capacity"]["1"], report["misses"])

    def test_a_trace_starts_afresh(self):
        twice = self.report()["executions"]
        self.call("run", "--trace", self.trace, MATMULS)
        self.assertEqual(2 * self.report()["executions"], twice)

    def test_gates(self):
        self.call("profile", self.trace, "--min-hit-rate", "0.5")
        self.call("profile", self.trace, "--min-hit-rate", "0.99", status=1)
        self.call("profile", self.trace, "--min-hit-rate", "99", status=2)
        line = "onednn_verbose,v1,primitive,exec,cpu,matmul,{},undef,src:u8::ab,,,1x2:2x3,1\n"
        self.call("profile", "--fail-on-reference", "-", input=line.format("brg_matmul:avx2"))
        self.call("profile", "--fail-on-reference", "-", input=line.format("ref:any"), status=1)

    def test_page(self):
        page = self.folder / "report.html"
        self.call("profile", self.trace, "--html", page)
        self.assertIn("<svg", page.read_text())


class Info(ProgramTest):
    def test_text_and_json_give_the_same_facts(self):
        facts = strict_json(self.call("info", "--json", "--threads", "1").stdout)
        text = self.call("info", "--threads", "1").stdout
        self.assertEqual(facts["threads"], 1)
        self.assertRegex(facts["onednn_version"], r"^3\.\d+\.\d+$")
        for field in ("version", "cpu", "onednn_version", "onednn_runtime", "highway_target"):
            self.assertIn(facts[field], text)
        self.assertLessEqual({"depthwise", "matmul", "range", "clip", "relu"}, set(facts["routes"]))
        for family, route in facts["routes"].items():
            self.assertNotEqual(route, "none", family)
            self.assertRegex(text, f"{family} +{re.escape(route)}\n")


class Demo(ProgramTest):
    def test_runs_the_five_ops_and_writes_a_trace(self):
        trace = self.folder / "trace.jsonl"
        shown = self.call("--trace", trace, program="qfuse-demo").stdout
        for op in ("Depthwise", "AndDequantize", "RangePerChannel", "ClipByValue", "ReluX"):
            self.assertIn(op, shown)
        self.assertRegex(shown, r"via (?!highway).*\n  post-ops +scales, bias, relu")
        self.assertRegex(shown, r"via (?!highway).*\n  post-ops +scales, bias, dequantize\n  time")
        report = strict_json(self.call("profile", "--json", trace).stdout)
        self.assertIn(f"{report['hits']} hits, {report['misses']} misses", shown)

    def test_bad_usage(self):
        for arguments in (["--fast"], ["--threads"], ["--threads", "2x"], ["--threads", "-1"]):
            self.call(*arguments, program="qfuse-demo", status=2)


class Readme(ProgramTest):
    def test_its_example_is_the_one_that_is_compiled(self):
        block = re.search(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        self.assertEqual(block.group(1), (ROOT / "docs/examples/quick_start.cc").read_text())
