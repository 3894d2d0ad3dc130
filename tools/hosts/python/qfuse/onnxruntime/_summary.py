"""Draws the verdict from the command's findings, and words them."""

import dataclasses
import json
import math
import textwrap
from collections.abc import Collection
from typing import Any

from qfuse.onnxruntime._findings import Assessment, Measurement, PerToken, Saturation

SHOWN_OPS = 10
SHOWN_OUTPUTS = 4
# Less than this is within the noise of a short measurement.
CLEAR_GAIN = 1.05
JSON_VERSION = 1
WIDTH = 100


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _gain(measurement: Measurement, peer: str) -> float:
    return measurement.milliseconds[peer] / measurement.milliseconds["qfuse"]


def _verdict(result: Assessment) -> str:
    if result.nodes_taken == 0:
        return "Not worth it: qfuse takes no node. It runs only models that are quantized."
    ranges = [each.speed_range for each in result.measurements]
    if any(low < 1 and high >= CLEAR_GAIN for low, high in ranges):
        return "Unclear: the times vary too much. Give more --seconds, or use a quieter machine."
    saturation = result.saturation
    gains = [_gain(each, "default") for each in result.measurements]
    if min(gains) >= CLEAR_GAIN:
        if saturation.on_this_cpu and saturation.nodes_left and saturation.error != 0:
            return "Faster, but not exact: see the warning."
        outputs = [output for each in result.measurements for output in each.agreement]
        if not result.is_random and any(output.difference is None for output in outputs):
            return "Faster, but an output could not be compared with the default's: check it."
        return "Worth it."
    if max(gains) >= CLEAR_GAIN:
        return (
            f"It depends on the input: qfuse is {gains[0]:.2f} times as fast on the short one, "
            f"and {gains[1]:.2f} times on the long one."
        )
    if _is_the_fastest_exact_way(result):
        return "Worth it if you want exact sums, which ONNX Runtime's default does not give here."
    return "Not worth it: there is no clear gain."


def _is_the_fastest_exact_way(result: Assessment) -> bool:
    saturation = result.saturation
    if not saturation.on_this_cpu or saturation.nodes_left:
        return False
    if result.is_random or result.exact_failure is not None:
        return False
    return all(_gain(each, "exact") >= CLEAR_GAIN for each in result.measurements) and any(
        output.default_error for each in result.measurements for output in each.agreement
    )


def _warning(saturation: Saturation) -> str:
    nodes = ", ".join(f"{count} {op}" for op, count in saturation.nodes_left.items())
    start = f"Warning: nodes that can saturate are left to ONNX Runtime: {nodes}. "
    if not saturation.on_this_cpu:
        return start + (
            "They do not saturate on this CPU. On an x86 CPU without VNNI their sums can be wrong, "
            "with or without qfuse, unless their weights have only 7 bits."
        )
    start += "Its kernels for them saturate on this CPU, with or without qfuse"
    if saturation.error:
        return start + (
            f", which moves an output by {saturation.error:.3%} here. "
            "Add the session entry session.x64quantprecision=1 to prevent that."
        )
    seen = "could not be measured" if saturation.error is None else "did not show on these inputs"
    return f"{start}, unless the weights have only 7 bits. The effect {seen}."


def _time_lines(measurement: Measurement) -> list[str]:
    times = measurement.milliseconds
    labels = {"default": "by default", "exact": "in its exact configuration"}
    return ["Time for one run", f"  {times['qfuse']:9.2f} ms  with qfuse"] + [
        f"  {times[peer]:9.2f} ms  ONNX Runtime {label}; "
        f"qfuse is {_gain(measurement, peer):.2f} times as fast"
        for peer, label in labels.items()
        if peer in times
    ]


def _op_lines(measurement: Measurement) -> list[str]:
    shown, others = measurement.ops[:SHOWN_OPS], measurement.ops[SHOWN_OPS:]
    rows = [
        (
            each.default_milliseconds,
            each.qfuse_milliseconds,
            printable(f"{each.op}: {each.reason}" if each.reason else each.op),
        )
        for each in shown
    ]
    if others:
        without = sum(each.default_milliseconds for each in others)
        ours = sum(each.qfuse_milliseconds for each in others)
        rows.append((without, ours, f"{len(others)} more"))
    return [
        "Time by op type, in ms",
        f"  {'default':>9}  {'qfuse':>9}  op type, and why any of its nodes is left",
        *(f"  {without:9.2f}  {ours:9.2f}  {text}" for without, ours, text in rows),
    ]


def _agreement_lines(measurement: Measurement, result: Assessment) -> list[str]:
    def percent(error: float | None) -> str:
        return "not comparable" if error is None else f"{error:.3%}"

    lines = ["Difference of qfuse's outputs from the default's"]
    if result.is_random:
        return [*lines, "  Unknown: the model gives other outputs on each run, also without qfuse."]
    first, others = measurement.agreement[:1], measurement.agreement[1:]
    others.sort(key=lambda each: -math.inf if each.difference is None else -each.difference)
    for each in (first + others)[:SHOWN_OUTPUTS]:
        if each.difference is None:
            why = "its shape differs, or it holds something other than finite numbers"
            lines.append(f"  {printable(each.output)}: not comparable, since {why}")
            continue
        lines.append(f"  {printable(each.output)}: {percent(each.difference)}")
        if result.exact_failure is None:
            lines[-1] += (
                f"; from the exact configuration's, qfuse {percent(each.error)} "
                f"and the default {percent(each.default_error)}"
            )
    if (hidden := len(measurement.agreement) - SHOWN_OUTPUTS) > 0:
        lines.append(f"  {hidden} more, which differ no more than the last one")
    return lines


def _per_token_lines(found: PerToken) -> list[str]:
    lines = [
        "With the session entry qfuse.per_token=1, which departs from the model's formula",
        f"  qfuse is {found.speed:.2f} times as fast as without it, "
        f"and the first output moves by {found.difference:.3%}.",
    ]
    if found.batch_effect is not None and found.usual_batch_effect is not None:
        lines.append(
            f"  The rest of a batch moves an item's output by {found.batch_effect:.3%}, "
            f"in place of {found.usual_batch_effect:.3%}."
        )
    if found.error is None or found.usual_error is None:
        return [*lines, "  Give the float model with --float to see which is closer to it."]
    errors = f"{found.error:.3%}, in place of {found.usual_error:.3%}"
    return [*lines, f"  The error against the float model is {errors}."]


def summary(result: Assessment, given: Collection[str]) -> str:
    """`given` names the inputs that were not made up."""
    lines = [_verdict(result)]
    if result.saturation.nodes_left:
        lines += ["", *textwrap.wrap(_warning(result.saturation), WIDTH)]
    lines += ["", f"qfuse takes {result.nodes_taken} of {result.nodes} nodes."]
    if result.exact_failure is not None:
        failure = printable(result.exact_failure)
        lines.append(f"ONNX Runtime's exact configuration fails on this model: {failure}")
    titles = ["Short input", "Long input"] if result.long else ["Input, of one size only"]
    for title, measurement in zip(titles, result.measurements, strict=True):
        lines += ["", title]
        lines += [
            f"  {printable(name)}: {each.type} {each.shape}" + ", made up" * (name not in given)
            for name, each in measurement.inputs.items()
        ]
        lines += _time_lines(measurement)
        lines += _op_lines(measurement)
        lines += _agreement_lines(measurement, result)
    if result.per_token:
        lines += ["", *_per_token_lines(result.per_token)]
    return "\n".join(lines)


def as_json(result: Assessment) -> str:
    facts: dict[str, Any] = dataclasses.asdict(result)
    short = facts.pop("short")
    whole = {"version": JSON_VERSION, "verdict": _verdict(result), **short, **facts}
    return json.dumps(whole, indent=2)
