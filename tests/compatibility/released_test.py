"""Holds today's programs to the files of the first release."""

import re
from pathlib import Path

from programs import ProgramTest, strict_json

RELEASED = Path(__file__).resolve().parent / "released"


class Files(ProgramTest):
    def assert_contains(self, today, released, path="the report"):
        if isinstance(released, dict):
            for name, value in released.items():
                self.assert_contains(today[name], value, f"{path}.{name}")
        elif isinstance(released, list):
            for ours, theirs in zip(today, released, strict=True):
                self.assert_contains(ours, theirs, path)
        else:
            self.assertEqual(today, released, path)

    def test_a_trace_opens_whole(self):
        report = strict_json(self.call("profile", "--json", RELEASED / "trace.jsonl").stdout)
        # Its keys come out in today's words.
        released = (RELEASED / "profile.json").read_text().replace(" pairs=safe", "")
        released = released.replace("transposed_rows=9", "src_order=transposed")
        self.assert_contains(report, strict_json(released))

    def test_a_trace_of_the_second_release_opens_whole_and_can_be_tuned(self):
        trace = RELEASED / "second_trace.jsonl"
        report = strict_json(self.call("profile", "--json", trace).stdout)
        # A layer is no longer told from another by its weights' chains, or by its batch.
        released = (RELEASED / "second_profile.json").read_text()
        released = re.sub(r'("layer": *"[^"]*) (?:chain|B)=\d+', r"\1", released)
        self.assert_contains(report, strict_json(released))
        done = self.call("tune", trace, "--output", self.folder / "tuning", "--json")
        keys = {layer["key"] for layer in strict_json(done.stdout)["layers"]}
        self.assertEqual(len({key.split(" src=")[0] for key in keys}), 5, keys)

    def test_a_trace_can_be_tuned(self):
        output = self.folder / "tuning"
        done = self.call("tune", RELEASED / "trace.jsonl", "--output", output, "--json")
        shapes = {layer["key"].split(" src=")[0] for layer in strict_json(done.stdout)["layers"]}
        self.assertEqual(len(shapes), 6, shapes)
        self.assertRegex(output.read_text(), "matmul M=9 K=32 N=16 .*src_order=transposed")

    def test_a_case_file_passes(self):
        # It has no tolerance, and the bits of the route that was the default where it was written.
        done = self.call("run", "--route", "highway", "--check", RELEASED / "cases.json")
        self.assertIn("3 passed, 0 failed", done.stdout)
