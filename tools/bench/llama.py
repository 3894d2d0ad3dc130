#!/usr/bin/env python3
"""Runs llama.cpp's own programs on GGUF files with and without the plug-in, and prints tables.

Stock llama.cpp is timed at each setting of repacking and flash attention, and its best one counts.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics

from comparison.table import Table

ROOT = Path(__file__).resolve().parents[2]
# What llama-bench is asked for.
WORK = {
    "A prompt of 512": ("-p", "512", "-n", "0"),
    "Generation": ("-p", "0", "-n", "32"),
    "Generation after 2,048": ("-p", "0", "-n", "32", "-d", "2048"),
}
# Makes llama.cpp's other programs load back ends, and matches no tensor.
LOAD_BACK_ENDS = ("-ot", "none=CPU")


class Llama:
    def __init__(self, programs: Path, plugin: Path | None) -> None:
        self.programs, self.plugin = programs, plugin

    def run(self, program: str, *arguments: object) -> tuple[str, str, int]:
        """Its output, its log, and its greatest resident memory in KiB."""
        environment = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
        if self.plugin:
            environment["GGML_BACKEND_PATH"] = str(self.plugin)
        command = [str(each) for each in (self.programs / program, *arguments)]
        with tempfile.TemporaryFile("w+", errors="replace") as log_file:
            process = subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=log_file, text=True
            )
            output = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
            log_file.seek(0)
            log = log_file.read()
        if status != 0 or (self.plugin and "qfuse: runs" not in log):
            raise RuntimeError(f"{program} failed, or did not use the plug-in:\n{log[-2000:]}")
        return output, log, usage.ru_maxrss

    def bench(self, model: Path, threads: int, *flags: str) -> tuple[float, int]:
        """Tokens a second, and memory."""
        output, _, memory = self.run(
            "llama-bench", "-m", model, "-t", threads, "-r", 2, "--no-warmup", "-o", "json", *flags
        )
        return max(json.loads(output)[0]["samples_ts"]), memory

    def settings(self) -> list[tuple[str, ...]]:
        if self.plugin:
            return [("-fa", "1")]
        can_choose = "--repack" in self.run("llama-bench", "--help")[0]
        repacking = [("--repack", "1"), ("--repack", "0")] if can_choose else [()]
        return [("-fa", fa, *repack) for fa, repack in product("10", repacking)]

    def perplexity(self, model: Path, text: Path, chunks: int) -> float:
        output, log, _ = self.run(
            "llama-perplexity", "-m", model, "-f", text, "--chunks", chunks, *LOAD_BACK_ENDS
        )
        return float(re.findall(r"Final estimate: PPL = ([\d.]+)", output + log)[0])


def speed_row(
    stock: Llama, qfuse: Llama, model: Path, work: str, threads: int, rounds: int
) -> list[str]:
    """Other programs only ever slow a run down, so each side's fastest one counts."""
    runs: dict[Llama, list[tuple[float, int, tuple[str, ...]]]] = {stock: [], qfuse: []}
    for _ in range(rounds):
        for llama, done in runs.items():
            # The first round tries every setting, and later ones repeat the best.
            for setting in [max(done)[2]] if done else llama.settings():
                done.append((*llama.bench(model, threads, *WORK[work], *setting), setting))
    (theirs, their_memory, setting), (ours, our_memory, _) = map(max, runs.values())
    return [
        *(model.name, work, str(threads), " ".join(setting), f"{theirs:.1f}", f"{ours:.1f}"),
        *(f"{ours / theirs:.2f}", f"{our_memory / their_memory:.2f}"),
    ]


def perplexity_table(stock: Llama, qfuse: Llama, models: list[Path], chunks: int) -> Table:
    table = Table("Perplexity", ["Model", "Stock", "qfuse", "Over stock"])
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "reference.txt")
        text.write_text("\n".join(page for _, page in sorted(topics.items())))
        for model in models:
            theirs, ours = (llama.perplexity(model, text, chunks) for llama in (stock, qfuse))
            table.rows.append([model.name, f"{theirs:.3f}", f"{ours:.3f}", f"{ours / theirs:.4f}"])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("programs", type=Path, help="the folder of llama-bench and llama-perplexity")
    add("models", type=Path, nargs="+", metavar="model", help="a GGUF file")
    add("--plugin", type=Path, default=ROOT / "build/lib/libqfuse_llama.so")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="COUNT")
    add("--long", action="store_true", help="also time generation after 2,048 tokens")
    add("--perplexity", type=int, metavar="CHUNKS", help="compare that instead, on 512 tokens each")
    options = parser.parse_args()
    stock, qfuse = Llama(options.programs, None), Llama(options.programs, options.plugin.resolve())

    try:
        if options.perplexity:
            table = perplexity_table(stock, qfuse, options.models, options.perplexity)
        else:
            header = ["Model", "Work", "Threads", "Stock's setting", "Stock", "qfuse"]
            table = Table("Tokens a second", [*header, "Speed over stock", "Memory over stock"])
            works = list(WORK)[: None if options.long else 2]
            for case in product(options.models, works, options.threads):
                table.rows.append(speed_row(stock, qfuse, *case, options.rounds))
                print(*table.rows[-1], sep="  ", file=sys.stderr)
    except (OSError, RuntimeError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print(table.markdown())


if __name__ == "__main__":
    main()
