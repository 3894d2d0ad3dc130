"""A table, as aligned text or as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    note: str = ""

    def text(self) -> str:
        columns = self._columns()
        widths = [max(map(len, column)) for column in columns]
        lines = [
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
            for row in zip(*columns, strict=True)
        ]
        return "\n".join([f"== {self.title}", *lines, *filter(None, [self.note])]) + "\n"

    def markdown(self) -> str:
        columns = self._columns()
        escapes = str.maketrans({character: f"\\{character}" for character in "\\|*<[`"})
        lines = [
            f"| {' | '.join(cell.translate(escapes) for cell in row)} |"
            for row in zip(*columns, strict=True)
        ]
        lines.insert(1, "|---" * len(columns) + "|")
        parts = [f"### {self.title}", "\n".join(lines), self.note.translate(escapes)]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _columns(self) -> list[tuple[str, ...]]:
        """Those that hold anything."""
        return [column for column in zip(self.header, *self.rows, strict=True) if any(column[1:])]
