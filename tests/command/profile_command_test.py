"""The flags of `qfuse profile` that write files and compare runs."""

import json

from programs import ROOT, ProgramTest, strict_json

LOG = ROOT / "tests/profile/data/matmul-onednn-2.3.log"


def events(kind="run", **times):
    common = {"event": kind, "context": "a", "time_us": 0, "bytes": 0}
    lines = (common | {"key": key, "duration_us": time} for key, time in times.items())
    return "".join(json.dumps(line) + "\n" for line in lines)


class Profile(ProgramTest):
    def test_a_dash_is_standard_output(self):
        trace = self.write(events("miss", a=5), "trace")
        self.assertTrue(self.call("profile", trace, "--html", "-").stdout.startswith("<!doctype"))
        self.assertEqual(
            self.call("profile", trace, "--warmup", "-").stdout, "qfuse-warmup 1\na\nend\n"
        )
        timeline = strict_json(self.call("profile", trace, "--timeline", "-").stdout)
        self.assertEqual(timeline["traceEvents"][0]["dur"], 5)
        done = self.call("profile", trace, "--html", "-", "--json", status=2)
        self.assertIn("--json and --html would both write to standard output", done.stderr)

    def test_a_bad_number_is_named_as_typed(self):
        for flag in ("--min-hit-rate", "--max-slowdown"):
            self.assertIn(f"{flag} is 0,9", self.call("profile", LOG, flag, "0,9", status=2).stderr)
        done = self.call("tune", "--output", self.folder / "out", "--seconds", "0,5", status=2)
        self.assertIn("--seconds is 0,5", done.stderr)

    def test_a_refusal_loses_no_file(self):
        kept = self.write("old", "kept")
        trace = self.write(events(a=1), "trace")
        for arguments, words in [
            ((LOG, "--warmup", kept), "needs a qfuse trace"),
            ((self.write("no events", "text"), "--timeline", kept), "no events"),
            ((trace, "--baseline", kept, "--html", kept), "would overwrite"),
            ((trace, "--timeline", kept, "--html", kept), "would both write"),
            ((trace, "--baseline", kept), "kept: no events"),
            ((trace, "--max-slowdown", "2"), "needs --baseline"),
            ((trace, "--baseline", LOG, "--max-slowdown", "2"), "there is none"),
        ]:
            self.assertIn(words, self.call("profile", *arguments, status=2).stderr)
            self.assertEqual(kept.read_text(), "old")
        self.assertEqual(len(list(self.folder.iterdir())), 3)

    def test_a_regression_in_one_key_fails_unless_it_takes_no_time(self):
        before = self.write(events(large=1000, medium=100, tiny=1), "before")
        gate = ("--baseline", before, "--max-slowdown", "1.2")
        self.call("profile", self.write(events(large=1100, medium=100, tiny=5), "now"), *gate)
        slower = self.write(events(large=900, medium=150, tiny=1), "now")
        done = self.call("profile", slower, *gate, "--json", status=1)
        self.assertIn("medium took 1.5 times as long", done.stderr)
        report = strict_json(done.stdout)
        self.assertEqual([row["ratio"] for row in report["baseline"]["keys"]], [0.9, 1.5, 1])
        self.assertEqual(
            [row["key"] for row in report["hottest_keys"]], ["large", "medium", "tiny"]
        )
