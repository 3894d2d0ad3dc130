"""Holds today's programs to the files of the first release."""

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
        self.assert_contains(report, strict_json((RELEASED / "profile.json").read_text()))

    def test_a_trace_can_be_tuned(self):
        output = self.folder / "tuning"
        done = self.call("tune", RELEASED / "trace.jsonl", "--output", output, "--json")
        shapes = {layer["key"].split(" src=")[0] for layer in strict_json(done.stdout)["layers"]}
        self.assertEqual(len(shapes), 6, shapes)

    def test_a_case_file_passes(self):
        # It has no tolerance, and the bits of the route that was the default where it was written.
        done = self.call("run", "--route", "highway", "--check", RELEASED / "cases.json")
        self.assertIn("3 passed, 0 failed", done.stdout)
