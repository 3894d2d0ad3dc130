"""The process of one outside engine: `python -m comparison.peer_worker ENGINE`."""

import importlib
import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

from .engines import ENGINES
from .operands import Operands
from .peers.prepared import Prepared, UnsupportedError
from .protocol import decode, encode, stem
from .timing import time_calls


class PeerServer:
    def __init__(self, engine: str) -> None:
        self._engine = next(known for known in ENGINES if known.name == engine)
        self._module = f"{__package__}.peers.{engine}_peer"
        # Each variant's case, and the same op on so little data that its time is all overhead.
        self._prepared: dict[str, tuple[Prepared, Prepared]] = {}
        self._tiny: dict[tuple[str, str], Prepared] = {}

    def answer(self, request: dict[str, str]) -> dict[str, object]:
        match request["command"]:
            case "info":
                return {"version": importlib.import_module(self._module).version()}
            case "prepare":
                return self._prepare(request)
            case "time":
                case, tiny = self._prepared[request["variant"]]
                seconds = float(request["seconds"])
                return {
                    "seconds": time_calls(case.run, seconds),
                    "overhead": time_calls(tiny.run, seconds / 6),
                }
            case "clear":
                self._prepared.clear()
                return {}
            case command:
                raise ValueError(f"there is no command '{command}'")

    def _prepare(self, request: dict[str, str]) -> dict[str, object]:
        variant = stem(request["variant"])
        threads = int(request["threads"])

        def load(folder: str, count: int) -> Prepared:
            data = Operands.load(Path(folder))
            if not data.has_square_window:
                raise UnsupportedError("engines are only given square windows and strides")
            loaded: Prepared = importlib.import_module(self._module).prepare(data, variant, count)
            return loaded

        # The tiny case goes first, so that no first call pays for starting the engine.
        key = (variant, request["tiny"])
        if key not in self._tiny:
            self._tiny[key] = load(request["tiny"], 1 if self._engine.pool_per_model else threads)
            self._tiny[key].run()
        case = load(request["folder"], threads)
        start = perf_counter()
        case.run()
        first_call = case.setup_seconds + perf_counter() - start
        np.save(request["output"], case.result())
        self._prepared[request["variant"]] = (case, self._tiny[key])
        return {"implementation": case.implementation, "first_call": first_call}


def main() -> None:
    # Engines print, so the replies get standard output to themselves.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    server = PeerServer(sys.argv[1])
    for line in sys.stdin:
        try:
            reply = server.answer(decode(line))
        except UnsupportedError as error:
            reply = {"error": error}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:400]}
        replies.write(encode(reply))


if __name__ == "__main__":
    main()
