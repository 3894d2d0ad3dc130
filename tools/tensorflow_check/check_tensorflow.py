#!/usr/bin/env python3
"""Checks that the cases recorded from TensorFlow are what an installed TensorFlow gives.

    pip install tensorflow-cpu==2.19.1
    tools/tensorflow_check/check_tensorflow.py tests/conformance/data/*.json

Cases computed by exact arithmetic are skipped, since TensorFlow gets those wrong. The exit status
is 0 if all agree, 1 if some do not, and 2 for an unreadable file or a missing TensorFlow.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Case = dict[str, Any]

SECONDS_PER_CASE = 600  # The first one also pays for importing TensorFlow.
NUMPY_TYPES = {"quint8": "uint8", "qint8": "int8", "qint32": "int32"}


def make_input(name: str, tensor: Case) -> Any:
    import numpy as np
    import tensorflow as tf

    dtype = tensor["dtype"]
    values = np.array(tensor["data"], NUMPY_TYPES.get(dtype, dtype)).reshape(tensor["shape"])
    constant = tf.constant(values.view(tf.as_dtype(dtype).as_numpy_dtype), tf.as_dtype(dtype))
    if name != "summand":
        return constant
    # The Sum ops write over their summand, and crash unless it is a buffer of the graph's own.
    copy = tf.raw_ops.DeepCopy(x=tf.compat.v1.placeholder_with_default(values, values.shape))
    return tf.bitcast(copy, tf.as_dtype(dtype))


def run_in_tensorflow(op: str, case: Case) -> dict[str, Any]:
    import tensorflow as tf

    # TensorFlow swaps in its oneDNN kernels only in a graph.
    with tf.Graph().as_default():
        arguments: dict[str, Any] = {}
        for name, tensor in case["inputs"].items():
            if ":" in name:
                arguments.setdefault(name.split(":")[0], []).append(make_input(name, tensor))
            else:
                arguments[name] = make_input(name, tensor)
        if op == "QuantizedReluX":  # It has no kernel, so its cases come from its siblings.
            del arguments["max_value"]
            op = "QuantizedRelu6" if case["inputs"]["max_value"]["data"] == [6] else "QuantizedRelu"
        function = getattr(tf.raw_ops, op)
        parameters = function.__signature__.parameters
        for name, value in case.get("attrs", {}).items():
            if name in parameters:
                is_type = name.startswith("T") or name == "out_type"
                arguments[name] = tf.as_dtype(value) if is_type else value
        result = function(**arguments)
        only_output = "out" if "MatMul" in op else "output"
        outputs = result._asdict() if hasattr(result, "_asdict") else {only_output: result}
        with tf.compat.v1.Session() as session:
            return dict(session.run(outputs))


def find_mismatch(op: str, case: Case) -> str | None:
    import numpy as np
    import tensorflow as tf

    try:
        outputs = run_in_tensorflow(op, case)
    except (tf.errors.OpError, TypeError, ValueError) as error:
        return None if "error" in case else f"refused: {str(error)[:300]}"
    if "error" in case:
        return f"ran, expected a refusal of {case['error']}"
    for name, expected in case["outputs"].items():
        actual = np.asarray(outputs[name])
        dtype = NUMPY_TYPES.get(expected["dtype"], expected["dtype"])
        want = np.array(expected["data"], dtype).reshape(expected["shape"])
        if (actual.dtype, actual.shape) != (want.dtype, want.shape):
            return f"{name} is {actual.dtype} {actual.shape}, expected {want.dtype} {want.shape}"
        tolerances = {key: expected.get(key, 0) for key in ("atol", "rtol")}
        wrong = ~np.isclose(actual.astype(float), want.astype(float), **tolerances)
        if wrong.any():
            return f"{wrong.sum()} of {wrong.size} elements of {name} differ"
    return None


def serve(cases: list[tuple[str, Case]], connection: Connection) -> None:
    for op, case in cases:
        connection.send(find_mismatch(op, case))


def find_mismatches(cases: list[tuple[str, Case]]) -> Iterator[str | None]:
    """Runs the cases in another process, and starts a new one after a crash or a hang."""
    processes = multiprocessing.get_context("spawn")
    done = 0
    while done < len(cases):
        receiver, sender = processes.Pipe(duplex=False)
        worker = processes.Process(target=serve, args=(cases[done:], sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while done < len(cases):
                done += 1
                if not receiver.poll(SECONDS_PER_CASE):
                    yield "TensorFlow did not answer"
                    break
                yield receiver.recv()
        except EOFError:
            worker.join()
            yield f"TensorFlow crashed with status {worker.exitcode}"
        finally:
            worker.kill()
            worker.join()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    paths = parser.parse_args().files
    if importlib.util.find_spec("tensorflow") is None:
        parser.error("TensorFlow is not installed: pip install tensorflow-cpu==2.19.1")
    cases: list[tuple[str, Case]] = []
    for path in paths:
        try:
            content = json.loads(path.read_bytes())
            cases += [(content["op"], case) for case in content["cases"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {path} as a case file: {error!r}")
    recorded = [(op, case) for op, case in cases if case.get("source", "").startswith("tensorflow")]

    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    failed = 0
    for (op, case), mismatch in zip(recorded, find_mismatches(recorded), strict=True):
        if mismatch is not None:
            failed += 1
            print(f"failed {op} {case.get('name')!a}: {mismatch!a}", flush=True)
    skipped = len(cases) - len(recorded)
    print(f"{len(recorded) - failed} passed, {failed} failed, {skipped} not from TensorFlow")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
