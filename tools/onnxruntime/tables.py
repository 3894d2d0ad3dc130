"""Markdown tables, and their places in docs/onnxruntime.md."""

from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs" / "onnxruntime.md"


def table(rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def threads_label(threads: int) -> str:
    return f"{threads} thread" + "s" * (threads != 1)


def write_docs(section: str, text: str) -> None:
    """Replaces what stands between a section's two markers."""
    start, end = f"<!-- compare: {section} -->", "<!-- end -->"
    before, rest = DOCS.read_text().split(start)
    DOCS.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end, 1)[1]}")
