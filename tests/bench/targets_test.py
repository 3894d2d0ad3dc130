"""The verdicts and tables that follow from given timings."""

import unittest

from comparison.leads import lead_verdicts
from comparison.report import tables
from comparison.results import TWO_PROCESSES, CaseResult, Entry, Results, ratio
from comparison.table import Table
from comparison.targets import faults, headline_verdicts, match, onednn_verdicts


def entry(variant, *microseconds, threads=1, **fields):
    seconds = [value * 1e-6 for value in microseconds]
    return Entry(variant, threads, seconds=seconds, overheads=[0], first_call=1e-3, **fields)


def results(*cases):
    return Results({}, False, [1, 2], cases=[CaseResult(name, list(e)) for name, *e in cases])


def verdict(run, work):
    return next(v for v in headline_verdicts(run) + onednn_verdicts(run) if v.work.startswith(work))


class Targets(unittest.TestCase):
    def test_ratios_are_taken_per_round(self):
        spread = ratio(entry("a", 20, 40, 30), entry("b", 10, 20, 30))
        self.assertEqual(str(spread), "2.00 (1.50-2.00)")

    def test_which_peers_count(self):
        peers = [("onednn", 50, 0), ("fbgemm", 60, 0.3), ("xnnpack", 70, 0)]
        contenders = [entry("qfuse", 100), entry("qfuse_7bit", 100), entry("route_onednn", 1)]
        contenders += [entry(name, time, wrong=wrong) for name, time, wrong in peers]
        contenders += [entry("openvino", 10, wrong=0.1), entry("openvino_7bit", 55, wrong=0.1)]
        matmul = CaseResult("matmul/9x9x9", contenders)
        self.assertEqual(match(matmul, 1).peer.variant, "onednn")
        self.assertEqual(match(matmul, 1, "_7bit").peer.variant, "openvino_7bit")
        depthwise = CaseResult("depthwise/9x9k3s1", contenders[:-2])
        self.assertEqual(match(depthwise, 1).peer.variant, "fbgemm")

    def test_the_mean_and_each_shape_must_both_hold(self):
        for times, met in [((100, 130), True), ((100, 115), False), ((90, 400), False)]:
            cases = [(f"matmul/{t}x9x9", entry("qfuse", 100), entry("xnnpack", t)) for t in times]
            found = verdict(results(*cases), "Matmul: speed")
            self.assertEqual(found.met, met)
            self.assertIn(f"matmul/{times[0]}x9x9", found.worst)

    def test_no_peer_is_no_verdict(self):
        self.assertIsNone(verdict(results(("matmul/9x9x9", entry("qfuse", 1))), "Matmul: s").met)

    def test_small_tensors_have_no_target(self):
        for size, met in [(4e6, False), (1e6, None)]:
            run = results(("clip/1x1x1x1", entry("qfuse", 130, bytes=size), entry("memcpy", 100)))
            self.assertEqual(verdict(run, "Clip").met, met)

    def test_scaling_is_held_to_what_the_machine_gives(self):
        for threads, processes, met in [(580, 500, True), (650, 500, False), (650, 660, True)]:
            two = [entry("qfuse", threads, threads=2), entry(TWO_PROCESSES, processes, threads=2)]
            run = results(("matmul/64x9x9", entry("qfuse", 1000), *two))
            self.assertEqual(verdict(run, "Two threads, long").met, met)

    def test_the_cache_cost_is_a_difference(self):
        for cached, met in [(0.9, True), (1.2, True), (1.3, False)]:
            run = results(("cache/1x9x9", entry("qfuse", cached), entry("plan", 1)))
            self.assertEqual(verdict(run, "Cache").met, met)

    def test_each_route_is_held_against_onednn(self):
        times = [entry("qfuse", 150), entry("route_onednn", 250), entry("onednn", 100)]
        self.assertTrue(verdict(results(("matmul/9x9x9", *times)), "Matmul, default").met)
        self.assertFalse(verdict(results(("matmul/9x9x9", *times)), "Matmul, kOneDnn").met)

    def test_only_our_exact_variants_can_be_at_fault(self):
        wrong = [entry(name, 1, wrong=0.25) for name in ("qfuse", "saturating", "onednn_7bit")]
        self.assertEqual(
            faults(results(("matmul/9x9x9", *wrong))),
            ["matmul/9x9x9/qfuse/t1: 25.00% of the outputs are wrong"],
        )


class Leads(unittest.TestCase):
    def lead(self, run, work, threads=1):
        return next(v for v in lead_verdicts(run) if work in v.work and v.threads == threads)

    def test_3x3_counts_stride_1_from_13x13_up(self):
        times = {"13x8x8k3s1": 200, "56x8x8k3s1-zp": 450, "7x8x8k3s1": 1, "56x8x8k3s2": 1}
        cases = [
            (f"convolution/{shape}", entry("qfuse", 100), entry("onnxruntime_u8u8", time))
            for shape, time in times.items()
        ]
        found = self.lead(results(*cases), "3x3 stride 1: speed / exact")
        self.assertEqual((found.met, found.measured), (True, "3.00, of 2"))
        self.assertEqual(found.worst, "2.00 convolution/13x8x8k3s1")

    def test_the_fastest_peer_may_be_inexact(self):
        entries = [entry("qfuse", 100), entry("xnnpack", 300), entry("ncnn", 120, wrong=0.9)]
        found = self.lead(results(("convolution/14x8x8k3s1", *entries)), "1: speed / fastest")
        self.assertEqual((found.met, found.worst), (False, "1.20 convolution/14x8x8k3s1 (ncnn)"))

    def test_two_threads_keep_nine_tenths(self):
        for time, met in [(550, True), (560, False)]:
            two = [entry("qfuse", time, threads=2), entry("memcpy", 100, threads=2)]
            self.assertEqual(self.lead(results(("add/1x1x1x1", *two)), "memcpy", 2).met, met)

    def test_only_other_cliffs_are_per_unit_of_work(self):
        ours, neighbour = (
            entry("qfuse", 100, multiply_adds=1),
            entry("neighbour", 100, multiply_adds=4),
        )
        for kind, work, cost in [("other", "Other cliffs", 4), ("mono", "One input", 1)]:
            case = CaseResult("convolution/14x8x8k3s1", [ours, neighbour], kind, "matmul/1x1x1")
            run = Results({}, False, [1], cases=[case])
            self.assertEqual(self.lead(run, work).measured, f"{cost:.2f}, of 1")
            self.assertEqual(run.of("convolution"), [])


class Report(unittest.TestCase):
    def test_what_could_not_run_is_listed(self):
        run = results(("matmul/9x9x9", entry("qfuse", 5), Entry("xnnpack", 1, error="no kernel")))
        run.absent["openvino"] = "could not be installed"
        text = "".join(table.text() for table in tables(run))
        self.assertRegex(text, "openvino +all +could not be installed")
        self.assertRegex(text, "xnnpack +matmul/9x9x9 +no kernel")

    def test_markdown_keeps_text_as_text(self):
        table = Table("T", ["a", "empty"], [["1* | <b>", ""]])
        self.assertEqual(table.markdown(), "### T\n\n| a |\n|---|\n| 1\\* \\| \\<b> |\n")


if __name__ == "__main__":
    unittest.main()
