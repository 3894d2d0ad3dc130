"""A child process that is stopped between requests, so that its threads cannot spin."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from .protocol import decode, encode

PR_SET_PDEATHSIG = 1
REPLY_TIMEOUT = 300


class WorkerError(Exception):
    pass


class Worker:
    """Starts with the first request, and again after a crash."""

    def __init__(
        self, command: Sequence[str], cores: Sequence[int], environment: Mapping[str, str]
    ) -> None:
        self._command = command
        self._cores = cores
        self._environment = {**os.environ, **environment}
        self._process: subprocess.Popen[str] | None = None
        self._log: IO[bytes] | None = None

    def ask(self, command: str, **fields: object) -> dict[str, str]:
        self.send(command, **fields)
        return self.receive()

    def send(self, command: str, **fields: object) -> None:
        process = self._process = self._process or self._start()
        assert process.stdin
        process.send_signal(signal.SIGCONT)
        # If the worker is dead, receive() says so.
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), encode({"command": command, **fields}).encode())

    def receive(self) -> dict[str, str]:
        process = self._process
        assert process and process.stdout
        answered = select.select([process.stdout], [], [], REPLY_TIMEOUT)[0]
        line = process.stdout.readline() if answered else ""
        if not line:
            last_words = self._last_words()
            self.close()
            what = f"ended with status {process.returncode}" if answered else "did not answer"
            raise WorkerError(f"the process {what}: {last_words}")
        process.send_signal(signal.SIGSTOP)
        reply = decode(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def pin_threads(self, apart: bool) -> None:
        """Gives the main thread the first core and all others the rest, or undoes that.

        Threads that wake together often land on one core, and stay there for longer than a turn.
        """
        if sys.platform != "linux" or len(self._cores) == 1 or not self._process:
            return
        main = self._process.pid
        for thread in (int(path.name) for path in Path(f"/proc/{main}/task").iterdir()):
            own = self._cores[:1] if thread == main else self._cores[1:]
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, own if apart else self._cores)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        if self._log:
            self._log.close()
        self._process = self._log = None

    def _start(self) -> "subprocess.Popen[str]":
        def set_up() -> None:
            if sys.platform == "linux":
                os.sched_setaffinity(0, self._cores)
                # A stopped process would never notice that its parent is gone.
                ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (close() closes it)
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._environment,
            text=True,
            errors="replace",
            preexec_fn=set_up,
        )

    def _last_words(self) -> str:
        assert self._log
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "no message"
