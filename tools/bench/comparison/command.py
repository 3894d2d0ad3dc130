"""Runs a comparison. Until it enters the peers' environment, it needs no package."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from .engines import ENGINES, Engine
from .environment import Environment, InstallError
from .leads import lead_verdicts
from .machine import ForeignLoad, cpu_name, usable_cores, without_avx512
from .options import make_parser
from .report import tables
from .results import Results
from .targets import faults, headline_verdicts, onednn_verdicts
from .worker import Worker, WorkerError

PEAK = "peak/registers"
#: In cores. Beyond it, timings on two threads say little.
TOLERABLE_LOAD = 0.1


class UsageError(Exception):
    pass


def _worker_environment(options: Namespace) -> dict[str, str]:
    hiding = without_avx512(options.bench) if options.hide_avx512 else {}
    return {"QFUSE_BENCH_LAYERS": str(_layer_folder(options)), **hiding}


def _layer_folder(options: Namespace) -> Path:
    return Path(options.environment).absolute() / "layers"


def _real_cases(options: Namespace, environment: Environment) -> list[str]:
    """Captures them the first time."""
    listed = _layer_folder(options) / "cases.txt"
    if not listed.exists():
        environment.install_engine(next(engine for engine in ENGINES if engine.name == "fbgemm"))
        environment.install(["transformers", "scikit-image"])
        command = [str(environment.python), "-m", f"{__package__}.capture", str(listed.parent)]
        if subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode != 0:
            raise InstallError("the real layers could not be captured")
    return listed.read_text().split()


def _select_cases(options: Namespace) -> tuple[list[str], dict[str, str]]:
    """Also returns what qfuse-bench knows of the system."""
    if not os.access(options.bench, os.X_OK):
        raise UsageError(f"there is no {options.bench}. Run: tools/dev build qfuse-bench")
    bench = Worker([str(options.bench), "--serve"], usable_cores(), _worker_environment(options))
    try:
        info = bench.ask("info")
        for shape in options.shape:
            bench.ask("variants", case=shape)
    except WorkerError as error:
        raise UsageError(error) from None
    finally:
        bench.close()
    if options.hide_avx512 and info["isa"] != "avx2":
        raise UsageError(f"--hide-avx512 left oneDNN on {info['isa']}, expected avx2")
    cases = info["cases"].split()
    chosen: set[str] = set()
    for pattern in options.filters:
        matching = list(filter(pattern.search, cases))
        if pattern.pattern == "cliffs":
            matching = info["cliffs"].split()
        if not matching:
            raise UsageError(f"no standard case matches '{pattern.pattern}' (see --list, --shape)")
        chosen.update(matching)
    if options.filters or options.shape or options.real == "only":
        cases = [case for case in cases if case in chosen]
    return list(dict.fromkeys([PEAK, *cases, *options.shape])), info


def _enter(environment: Environment) -> None:
    """Starts this command again in the environment, unless it is there."""
    if not environment.is_current():
        environment.create()
        os.execv(environment.python, [str(environment.python), *sys.argv])


def _measure(
    options: Namespace, cases: list[str], info: dict[str, str], engines: list[Engine]
) -> Results:
    # NumPy's idle threads would spin beside the contenders. Those are given their own counts.
    os.environ["OMP_NUM_THREADS"] = "1"
    from .runner import Runner, Settings  # It needs NumPy.

    cores = len(usable_cores())
    threads = options.threads or [1, 2][:cores]
    if max(threads) > cores:
        raise UsageError(f"--threads has {max(threads)}, but only {cores} core is available")
    facts = {
        "CPU": f"{cpu_name()} ({info['isa']})",
        "Rounds": f"{options.rounds} of {options.turn} ms per contender",
        "qfuse": info["version"],
        "oneDNN": info["onednn"],
    }
    results = Results(facts, info["dot_products"] == "1", threads)
    settings = Settings(
        options.bench,
        threads,
        options.rounds,
        options.turn / 1e3,
        options.variants,
        _worker_environment(options),
    )
    start, load = time.monotonic(), ForeignLoad()
    with tempfile.TemporaryDirectory(prefix="qfuse-bench-") as scratch:
        runner = Runner(settings, Path(scratch))
        try:
            for engine in engines:
                try:
                    Environment(options.environment).install_engine(engine)
                    facts[engine.title] = runner.add_engine(engine)
                except (InstallError, WorkerError) as error:
                    results.absent[engine.name] = str(error)
            for index, case in enumerate(cases):
                elapsed = time.monotonic() - start
                print(f"[{index + 1}/{len(cases)}, {elapsed:.0f} s] {case}", file=sys.stderr)
                results.cases.append(runner.run(case))
        finally:
            runner.close()
    facts["Other programs"] = f"{load.cores():.2f} cores busy"
    if load.cores() > TOLERABLE_LOAD:
        print(f"WARNING other programs kept {load.cores():.2f} cores busy", file=sys.stderr)
    return results


def _load(path: Path) -> Results:
    try:
        return Results.load(path)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} holds no saved timings: {error!r}") from None


def _run(options: Namespace) -> int:
    environment = Environment(options.environment.absolute())
    if options.chart:
        _enter(environment)
        environment.install(["matplotlib"])
    if options.load:
        results = _load(options.load)
    else:
        cases, info = _select_cases(options)
        if options.list:
            print("\n".join(cases))
            return 0
        if options.real:
            _enter(environment)
            cases += _real_cases(options, environment)
        ops = {case.partition("/")[0] for case in cases if case not in info["cliffs"].split()}
        engines = [e for e in ENGINES if e.name in options.peers and ops & set(e.ops)]
        if engines or not find_spec("numpy"):
            _enter(environment)
        results = _measure(options, cases, info, engines)
        results.save(options.json or options.bench.resolve().parents[1] / "bench.json")

    print("\n".join(table.text() for table in tables(results)), end="")
    if options.markdown:
        options.markdown.write_text("\n".join(table.markdown() for table in tables(results)))
    if options.chart:
        from .chart import save_chart  # It needs Matplotlib.

        save_chart(results, options.chart)
    found = faults(results)
    for fault in found:
        print(f"FAULT {fault}", file=sys.stderr)
    verdicts = headline_verdicts(results) + onednn_verdicts(results) + lead_verdicts(results)
    missed = any(verdict.met is False for verdict in verdicts)
    return 1 if found or (options.check and missed) else 0


def main() -> int:
    parser = make_parser()
    try:
        return _run(parser.parse_intermixed_args())
    except (UsageError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    except (InstallError, WorkerError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
