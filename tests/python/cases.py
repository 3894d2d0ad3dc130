"""The conformance cases, as NumPy arrays."""

import json
from pathlib import Path

import numpy as np
import pytest

NUMPY_TYPES = {"quint8": "uint8", "qint8": "int8", "qint32": "int32"}


def array_of(tensor):
    dtype = NUMPY_TYPES.get(tensor["dtype"], tensor["dtype"])
    return np.array(tensor["data"], dtype).reshape(tensor["shape"])


def all_cases():
    paths = sorted((Path(__file__).parents[1] / "conformance/data").glob("*.json"))
    assert len(paths) == 32
    files = [json.loads(path.read_bytes()) for path in paths]
    return [
        pytest.param(file["op"], case, id=f"{file['op']}-{case['name']}")
        for file in files
        for case in file["cases"]
    ]


def inputs_of(case, convert):
    inputs = {}
    for name, tensor in case["inputs"].items():
        if ":" in name:
            inputs.setdefault(name.split(":")[0], []).append(convert(tensor))
        else:
            inputs[name] = convert(tensor)
    return inputs


def check_outputs(case, result):
    outputs = (
        result._asdict() if hasattr(result, "_asdict") else {next(iter(case["outputs"])): result}
    )
    for name, tensor in case["outputs"].items():
        expected = array_of(tensor)
        value = outputs[name]
        actual = np.asarray(value, np.float32 if isinstance(value, float) else None)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        np.testing.assert_allclose(
            actual.astype(float),
            expected.astype(float),
            tensor["rtol"],
            tensor["atol"],
            err_msg=name,
        )
