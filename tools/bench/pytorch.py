#!/usr/bin/env python3
"""Measures qfuse.torch against float32 and quantize_dynamic, and prints Markdown tables.

Run it with a Python that has qfuse, torch, transformers and sentence-transformers.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from comparison.table import Table
from torch_models import accuracy, memory, speed

MODELS = ["bert", "smollm2", "minilm"]


def speed_table(options: argparse.Namespace) -> Table:
    times = (f"{way}, ms" for way in ("Float", "quantize_dynamic", "8 bits", "4 bits"))
    table = Table(
        "Speed", ["Work", "Threads", "Engine", *times, "Lead of 8 bits", "Lead of 4 bits"]
    )
    for name in options.models:
        table.rows += speed.model_rows(name, options.engines, options.threads, options.seconds)
    return table


def call_table(_: argparse.Namespace) -> Table:
    row = [f"{time:.1f}" for time in speed.call_microseconds()]
    return Table("A call, in microseconds", ["nn.Linear", "8 bits", "4 bits"], [row])


def accuracy_table(options: argparse.Namespace) -> Table:
    rows = [list(accuracy.accuracy_row(name, options.passages)) for name in options.models]
    return Table("Accuracy", ["Measure", *accuracy.WAYS], rows)


def memory_table(options: argparse.Namespace) -> Table:
    sizes = ("Float, MB", "Saved, MB", "Allocated, MB", "Resident, MB")
    table = Table("Memory", ["Model", "Bits", *sizes])
    for name in [name for name in options.models if name != "minilm"]:
        for bits in (8, 4):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                table.rows.append(process.submit(memory.memory_row, name, bits).result())
    return table


TABLES = {
    "speed": speed_table,
    "call": call_table,
    "accuracy": accuracy_table,
    "memory": memory_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=5, help="for each row of speeds")
    parser.add_argument("--passages", type=int, default=32, help="of 256 tokens, for perplexity")
    parser.add_argument(
        "--engines", nargs="+", default=["x86", "onednn"], help="of quantize_dynamic"
    )
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(max(options.threads))

    for name in options.tables:
        print(TABLES[name](options).markdown(), flush=True)


if __name__ == "__main__":
    main()
