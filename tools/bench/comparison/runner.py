"""Prepares all contenders of a case, checks their outputs, and times them in turns."""

import random
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .engines import PRODUCTS, Engine
from .exact import exact_result, share_wrong
from .machine import usable_cores
from .operands import Array, Operands
from .protocol import BELL, NEIGHBOUR, SEVEN_BIT, WEIGHTS, stem
from .results import TWO_PROCESSES, CaseResult, Entry
from .worker import Worker, WorkerError

PEER_ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
    "TF_ENABLE_ONEDNN_OPTS": "1",
    # Some engines allocate their output on each call. Keep malloc from returning it to the system.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


@dataclass(frozen=True)
class Settings:
    bench: Path
    threads: Sequence[int]
    rounds: int
    turn_seconds: float
    #: Only variants that match are run, besides qfuse's default.
    variants: re.Pattern[str]
    #: Variables for the process of every contender.
    environment: Mapping[str, str]


def tiny_case(name: str) -> str:
    """The same op on next to no data, so that a call's time is the engine's overhead."""
    op = name.partition("/")[0]
    shapes = {"depthwise": "1x16k3s1", "matmul": "1x16x16", "convolution": "1x16x16k1s1"}
    return f"{op}/{shapes.get(op, '1x1x1x16')}{'-res' if name.endswith('-res') else ''}"


class Runner:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._settings = settings
        self._scratch = scratch
        self._cores = usable_cores()
        self._engines: list[Engine] = []
        self._workers: dict[tuple[str, int], Worker] = {}
        self._order = random.Random(0)
        self._bench = self._ours(settings.threads[0])

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def add_engine(self, engine: Engine) -> str:
        """Starts its processes, side by side since importing is slow, and returns its version."""
        workers = [self._peer(engine, engine.variants[0], t) for t in self._settings.threads]
        for worker in workers:
            worker.send("info")
        versions = [worker.receive()["version"] for worker in workers]
        self._engines.append(engine)
        return versions[0]

    def run(self, name: str) -> CaseResult:
        reply = self._bench.ask("variants", case=name)
        result = CaseResult(name, [], reply.get("cliff", ""), reply.get("neighbour", ""))
        turns = self._prepare_all(result, reply["variants"].split())
        workers_used = {worker for _, workers in turns for worker in workers}
        # The cache's second caller starts on each turn, and would inherit the first one's core.
        # TensorFlow's caller waits while two other threads compute.
        for entry, workers in turns:
            if result.op != "cache" and not entry.variant.startswith("tensorflow"):
                workers[0].pin_threads(apart=True)
        for _ in range(self._settings.rounds):
            self._order.shuffle(turns)
            for entry, workers in turns:
                if not entry.error:
                    self._time(entry, workers)
        for worker in workers_used:
            worker.pin_threads(apart=False)
            worker.ask("clear")
        return result

    def _ours(self, threads: int, first_core: int = 0) -> Worker:
        key = (f"qfuse from core {first_core}", threads)
        if key not in self._workers:
            cores = self._cores[first_core : first_core + threads]
            command = [str(self._settings.bench), "--serve"]
            self._workers[key] = Worker(command, cores, self._settings.environment)
        return self._workers[key]

    def _peer(self, engine: Engine, variant: str, threads: int) -> Worker:
        """Engines fix their pools at the start, so each number of threads has its own process."""
        key = (variant if engine.pool_per_model and threads > 1 else engine.name, threads)
        if key not in self._workers:
            command = [sys.executable, "-m", f"{__package__}.peer_worker", engine.name]
            environment = {**PEER_ENVIRONMENT, "OMP_NUM_THREADS": str(threads)}
            environment.update(self._settings.environment)
            self._workers[key] = Worker(command, self._cores[:threads], environment)
        return self._workers[key]

    def _export(self, name: str, suffix: str, folder: Path) -> Path:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        weights = {"seven_bit": int(suffix == SEVEN_BIT), "bell": int(suffix == BELL)}
        reply = self._bench.ask("export", case=name, folder=folder, **weights)
        numbers = {key: float(value) for key, value in reply.items()}
        Operands.describe(folder, name.partition("/")[0], numbers)
        return folder

    def _contenders(self, case: CaseResult, ours: list[str]) -> list[tuple[str, Engine | None]]:
        # Every contender's first call is timed anyway.
        contenders: list[tuple[str, Engine | None]] = [(v, None) for v in ours if v != "first_call"]
        for engine in self._engines:
            if case.op in engine.ops and not case.cliff:
                suffixes = [
                    s for s in WEIGHTS if f"qfuse{s}" in ours and (s != BELL or engine.bell)
                ]
                contenders += [(v + suffix, engine) for v in engine.variants for suffix in suffixes]
        wanted = self._settings.variants
        return [c for c in contenders if c[0] in ("qfuse", NEIGHBOUR) or wanted.search(c[0])]

    def _prepare_all(self, case: CaseResult, ours: list[str]) -> list[tuple[Entry, list[Worker]]]:
        turns = []
        # Contenders that have the same operands, by the case and the weights that those are of.
        groups: dict[tuple[str, str], list[tuple[str, Engine | None]]] = {}
        for variant, engine in self._contenders(case, ours):
            name = case.neighbour if variant == NEIGHBOUR else case.name
            groups.setdefault((name, variant.removeprefix(stem(variant))), []).append(
                (variant, engine)
            )
        for (name, suffix), group in groups.items():
            fields: dict[str, object] = {"case": case.name}
            fields["folder"] = folder = self._export(name, suffix, self._scratch / "case")
            data = Operands.load(folder)
            exact = None if case.op == "peak" else exact_result(data)
            if any(engine for _, engine in group):
                tiny = tiny_case(case.name)
                fields["tiny"] = self._export(tiny, "", self._scratch / tiny)
            for threads in self._settings.threads:
                for variant, engine in group:
                    entry = Entry(variant, threads)
                    worker = self._peer(engine, variant, threads) if engine else self._ours(threads)
                    self._prepare(entry, worker, data.op, fields, exact)
                    case.entries.append(entry)
                    if not entry.error and variant != "many_shapes":
                        turns.append((entry, [worker]))

        single = case.find("qfuse", 1)
        scales = 2 in self._settings.threads and case.op in PRODUCTS and not case.cliff
        if single and not single.error and scales:
            twin = self._ours(1, first_core=1)
            output = self._scratch / "twin.npy"
            twin.ask("prepare", case=case.name, variant="qfuse", threads=1, output=output)
            case.entries.append(Entry(TWO_PROCESSES, 2))
            turns.append((case.entries[-1], [self._ours(1), twin]))
        return turns

    def _prepare(
        self, entry: Entry, worker: Worker, op: str, fields: dict[str, object], exact: Array
    ) -> None:
        output = self._scratch / "output.npy"
        output.unlink(missing_ok=True)
        try:
            reply = worker.ask(
                "prepare", variant=entry.variant, threads=entry.threads, output=output, **fields
            )
        except WorkerError as error:
            entry.error = str(error)
            return
        entry.implementation = reply.pop("implementation")
        for name, value in reply.items():
            setattr(entry, name, float(value))
        if output.exists():
            entry.wrong = share_wrong(op, np.load(output), exact)

    def _time(self, entry: Entry, workers: list[Worker]) -> None:
        variant = "qfuse" if entry.variant == TWO_PROCESSES else entry.variant
        for worker in workers:
            worker.send("time", variant=variant, seconds=self._settings.turn_seconds)
        replies = []
        for worker in workers:
            try:
                replies.append(worker.receive())
            except WorkerError as error:
                entry.error, entry.seconds = str(error), []
        if entry.error:
            return
        seconds = 1 / sum(1 / float(reply["seconds"]) for reply in replies)
        overhead = float(replies[0].get("overhead", 0))
        # Noise can make the overhead of a very short call seem larger than the call.
        entry.seconds.append(max(seconds - overhead, seconds / 10))
        entry.overheads.append(overhead)
