"""What `qfuse run` makes of good, odd and bad case files."""

import copy
import json
import math
import struct

from programs import (
    DATA,
    RELU6_RESULT,
    ProgramTest,
    case_file,
    recorded_case,
    relu_case,
    scalar,
    tensor,
)

DEPTHWISE = "QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize"


def float_bits(values):
    return struct.pack(f"{len(values)}f", *values)


class Files(ProgramTest):
    def test_bom_and_crlf_read_like_a_clean_file(self):
        text = case_file(relu_case())
        [result] = self.results("\ufeff" + text.replace("\n", "\r\n"))
        self.assertEqual(result["outputs"]["activations"], RELU6_RESULT)

    def test_an_unreadable_file_gets_its_cause(self):
        good = case_file(relu_case())
        for content, cause in [
            ("", "is empty"),
            ('{"op": "QuantizedRelu6",\r\n"cases": [\r\n{"name" 1}]}', "line 3: syntax error"),
            ('{"op": NaN,\n"cases": [1e999,\n\n}', "line 4: syntax error"),
            (good[:-1], f"line {len(good.splitlines())}: syntax error"),
            (good + good, "expected end of input"),
            (good.encode("utf-16"), "UTF-16"),
            ("[1, 2]", "is not a case file"),
            ('{"op": "QuantizedRelu6", "cases": [1]}', "is not a case file"),
            ('{"op": "Conv2D", "cases": []}', 'op is "Conv2D"'),
            ('{"op": "QuantizedRelu", "op": "QuantizedRelu6", "cases": []}', '"op" twice'),
            ("[" * 100_000, "limit of 32 levels"),
            ("[" + "[]," * 2**21 + "[]]", "limit of 2097152 values"),
        ]:
            with self.subTest(cause):
                done = self.call("run", "--json", self.write(content), status=2)
                self.assertIn(cause, done.stderr)
                self.assertIn("cases.json", done.stderr)
                self.assertEqual(done.stdout, "")

    def test_a_huge_file_is_refused(self):
        with self.write("").open("r+b") as file:
            file.truncate(2**34)
        self.assertIn("limit of 128 MiB", self.call("run", file.name, status=2).stderr)


class Cases(ProgramTest):
    def assert_refusals(self, op, good, bad):
        """Each bad case blames its argument, and the good one after them still runs."""
        *refused, last = self.results(case_file(*(case for _, _, case in bad), good, op=op))
        for (argument, words, _), result in zip(bad, refused, strict=True):
            with self.subTest(argument=argument, words=words):
                self.assertEqual(sorted(result), ["error", "name"])
                self.assertEqual(result["error"]["argument"], argument)
                self.assertIn(words, result["error"]["message"])
        self.assertIn("outputs", last)

    def test_malformed_tensors(self):
        bad = [
            ("has 3 values", tensor("quint8", [4], [1, 2, 3])),
            ("has 256 at index 1", tensor("quint8", [2], [1, 256])),
            ("has -1 at index 0", tensor("quint8", [1], [-1])),
            ("has 2147483648", tensor("qint32", [1], [2**31])),
            ("has 1.5", tensor("quint8", [1], [1.5])),
            ("has nan", tensor("quint8", [1], [math.nan])),
            ("flat list", tensor("quint8", [1, 2], [[1, 2]])),
            ("flat list", tensor("quint8", [2], [1, "2"])),
            ("flat list", tensor("quint8", [1], [True])),
            ("flat list", tensor("quint8", 1, [1])),
            ("negative", tensor("quint8", [-1, -1], [1])),
            ("whole number", tensor("quint8", [0.5], [])),
            ("64 bits", tensor("quint8", [2**64], [])),
            ("limit", tensor("quint8", [2**32, 2**32], [])),
            ("limit", tensor("quint8", [1] * 255, [1])),
            ('"uint8"', tensor("uint8", [1], [1])),
            ("int32", tensor("int32", [1], [1])),
            ('"dtype"', 7),
        ]
        cases = [("features", words, relu_case(features=value)) for words, value in bad]
        self.assert_refusals("QuantizedRelu6", relu_case(), cases)

    def test_malformed_cases(self):
        self.assert_refusals(
            "QuantizedRelu6",
            relu_case(),
            [
                ("case", "expected an object", "text"),
                ("inputs", "expected an object", {"inputs": []}),
                ("features", "missing", {}),
                ("extra", "not an input", relu_case(extra=scalar(1))),
                ("Tinputs", "not an attribute", relu_case(attrs={"Tinputs": "quint8"})),
                ("Tinput", "features is quint8", relu_case(attrs={"Tinput": "qint32"})),
                ("out_type", "gives quint8", relu_case(attrs={"out_type": "qint8"})),
                ("max_features", "float32 cannot hold", relu_case(max_features=scalar(1e39))),
                ("max_features", "finite", relu_case(max_features=scalar(math.inf))),
                ("min_features", "finite", relu_case(min_features=scalar("NaN"))),
            ],
        )

    def test_malformed_attributes(self):
        good = recorded_case(DEPTHWISE)
        wide = 2**13
        bad = [
            ("strides", "list of numbers", 1),
            ("strides", "whole number", [1, 1.5, 1, 1]),
            ("strides", "", [1, 2**63 - 1, 1, 1]),
            ("padding", "VALID or SAME", "same"),
            ("padding", "VALID or SAME", None),
            ("Tbias", "bias is", "qint8"),
            ("padding_list", "this tool's limit", [0, 0, wide, wide, wide, wide, 0, 0]),
        ]
        cases = [
            (name, words, good | {"attrs": good["attrs"] | {name: value}})
            for name, words, value in bad
        ]
        self.assert_refusals(DEPTHWISE, good, cases)

    def test_no_value_in_any_argument_stops_the_run(self):
        numbers = [0, -1, 2**31, -(2**63), 2**63 - 1, 1e-45, 3e38, math.nan, -math.inf]
        for path in sorted(DATA.glob("*.json")):
            good = recorded_case(path.stem)
            cases = []
            for name, value in good["attrs"].items():
                lists = [[1, n, n, 1] for n in numbers] if isinstance(value, list) else []
                for odd in [*numbers, *lists, [], "", "qint32", "float32", None]:
                    cases.append(good | {"attrs": good["attrs"] | {name: odd}})
            for name, value in good["inputs"].items():
                rank = len(value["shape"])
                changes = [{"data": [n] * len(value["data"])} for n in numbers]
                changes += [{"shape": shape, "data": []} for shape in ([0] * rank, [0, 2**62])]
                changes += [{"shape": [], "data": [1]}, {"shape": [1, *value["shape"]]}]
                changes += [{"dtype": dtype} for dtype in ("qint32", "float32")]
                for change in changes:
                    cases.append(good | {"inputs": good["inputs"] | {name: value | change}})
            with self.subTest(path.stem):
                calls = [{"attrs": case["attrs"], "inputs": case["inputs"]} for case in cases]
                results = self.results(json.dumps({"op": path.stem, "cases": calls}))
                self.assertEqual(len(results), len(cases))
                errors = [result["error"] for result in results if "error" in result]
                self.assertEqual([error for error in errors if not error["argument"]], [])

    def test_types_that_the_tensors_imply_are_optional(self):
        chosen = {"QuantizeV2": "T", "UniformQuantize": "Tout"}
        chosen |= {"Requantize": "out_type", "RequantizePerChannel": "out_type"}
        for path in sorted(DATA.glob("*.json")):
            cases = [case for case in json.loads(path.read_text())["cases"] if "outputs" in case]
            bare = copy.deepcopy(cases)
            for case in bare:
                del case["outputs"], case["source"]
                for name in list(case["attrs"]):
                    is_type = name.startswith("T") or name in ("out_type", "N")
                    if is_type and name != chosen.get(path.stem):
                        del case["attrs"][name]
            with self.subTest(path.stem):
                results = self.results(json.dumps({"op": path.stem, "cases": cases + bare}))
                self.assertEqual(results[: len(cases)], results[len(cases) :])
                for case, result in zip(cases, results, strict=False):
                    self.assertEqual(list(result["outputs"]), list(case["outputs"]))


class Floats(ProgramTest):
    def test_floats_read_back_exactly(self):
        values = [0.1, -0.0, 1e-45, 1.17549435e-38, 16777216.0, 7.0385307e-26, 3.4028235e38]
        cases = [relu_case(min_features=scalar(v), max_features=scalar(v)) for v in values]
        printed = [
            r["outputs"]["min_activations"]["data"][0] for r in self.results(case_file(*cases))
        ]
        self.assertEqual(float_bits(printed), float_bits(values))
        self.assertEqual(printed[0], 0.1)

    def test_an_overflowing_result_is_still_json(self):
        case = {
            "attrs": {"quantization_min_val": -128, "quantization_max_val": 127},
            "inputs": {
                "input": tensor("qint8", [3], [-128, 0, 127]),
                "scales": scalar(1e38),
                "zero_points": tensor("int32", [], [0]),
            },
        }
        [result] = self.results(case_file(case, op="UniformDequantize"))
        self.assertEqual(result["outputs"]["output"]["data"], ["-Infinity", 0.0, "Infinity"])

    def test_each_spelling_of_infinity_turns_clipping_off(self):
        inputs = {
            "input": tensor("qint32", [1, 1, 1, 1], [2**30]),
            "input_min": tensor("float32", [1], [-100]),
            "input_max": tensor("float32", [1], [100]),
        }
        case = {"name": "NaN 1e999", "attrs": {"clip_value_max": "HERE"}, "inputs": inputs}
        text = case_file(case, op="RequantizationRangePerChannel")
        for spelling in ("Infinity", '"Infinity"', "1e999"):
            [result] = self.results(text.replace('"HERE"', spelling))
            self.assertEqual(result["name"], "NaN 1e999")
            self.assertEqual(result["outputs"]["output_max"]["data"], [50.0])
