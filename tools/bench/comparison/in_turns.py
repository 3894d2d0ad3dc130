"""Contenders that are written in Python, each in a process that is stopped between its turns."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Hashable
from multiprocessing.connection import Connection
from types import TracebackType

from .timing import time_calls

Call = Callable[[], object]
# Gives the call for a case, or None if it has no result. It must be picklable.
Prepare = Callable[..., Call | None]


def _serve(connection: Connection, prepare: Prepare) -> None:
    calls: dict[Hashable, Call | None] = {}
    while True:
        case, seconds = connection.recv()
        if case not in calls:
            calls = {case: prepare(*case)}
        call = calls[case]
        connection.send(time_calls(call, seconds) if call else float("inf"))


class InTurns:
    def __init__(self, *contenders: Prepare) -> None:
        processes = multiprocessing.get_context("spawn")
        self._workers = []
        for prepare in contenders:
            ours, theirs = processes.Pipe()
            process = processes.Process(target=_serve, args=(theirs, prepare))
            process.start()
            theirs.close()
            self._workers.append((process, ours))

    def __enter__(self) -> "InTurns":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for process, _ in self._workers:
            process.kill()

    def rounds(self, case: tuple[Hashable, ...], count: int, seconds: float) -> list[list[float]]:
        """For each round, each contender's time for one call."""
        return [
            [self._turn(index, case, seconds) for index in range(len(self._workers))]
            for _ in range(count)
        ]

    def _turn(self, index: int, case: tuple[Hashable, ...], seconds: float) -> float:
        process, connection = self._workers[index]
        assert process.pid is not None
        os.kill(process.pid, signal.SIGCONT)
        connection.send((case, seconds))
        time = float(connection.recv())
        os.kill(process.pid, signal.SIGSTOP)
        return time
