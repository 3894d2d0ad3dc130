import json
import os
import re
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PAGE = Path(__file__).parents[3] / "docs/guide/frameworks.md"


@pytest.fixture
def documented_model():
    """Runs the example under a heading of the page, and gives its `model`.

    `edit` is a piece of the example and what replaces it.
    """

    def run(heading, edit=("", "")):
        example = re.search(
            rf"^## {heading}\n.*?```python\n(.*?)```", PAGE.read_text(), re.M | re.S
        )
        names = {}
        exec(example[1].replace(*edit), names)
        return names["model"]

    return run


@pytest.fixture
def matmuls_run(tmp_path, monkeypatch):
    """Traces the sessions that are made from now on, and counts the matmuls that qfuse has run."""
    trace = tmp_path / "trace.jsonl"
    trace.touch()
    monkeypatch.setenv("QFUSE_TRACE", str(trace))

    def count():
        events = map(json.loads, trace.read_text().splitlines())
        return sum(e.get("event") == "run" and e["key"].startswith("matmul") for e in events)

    return count
