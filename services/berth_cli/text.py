"""Plain text for a terminal or a pipe. Nothing is cut short, and users' text cannot steer the terminal."""

import os
import shutil
import sys
import textwrap
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TextIO

from berth.core.model.phrases import plural as plural

Tone = Literal["", "bold", "dim", "good", "warning", "error"]
_CODES = {"bold": 1, "dim": 2, "good": 32, "warning": 33, "error": 31}


class Line(NamedTuple):
    text: str = ""
    tone: Tone = ""
    indent: int = 0
    wraps: bool = True


class Row(NamedTuple):
    cells: Sequence[str]
    notes: Sequence[str] = ()  # sentences under the row
    tone: Tone = ""


def clean(text: str) -> str:
    """Spells out control characters, and those that reorder or hide text."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def notes(sentences: Iterable[str], indent: int = 2) -> Iterator[Line]:
    return (Line(sentence, indent=indent) for sentence in sentences)


def section(title: str, lines: Iterable[Line]) -> list[Line]:
    """A blank line, a title and its lines; nothing if there are no lines."""
    body = list(lines)
    return [Line(), Line(title, "bold"), *body] if body else []


def table(heads: Sequence[str], rows: Sequence[Row]) -> Iterator[Line]:
    """Aligned columns. A head that starts with > aligns its column to the right."""
    if not rows:
        return
    rows = [Row([head.removeprefix(">") for head in heads], tone="dim"), *rows]
    grid = [[clean(cell) for cell in row.cells] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    for row, cells in zip(rows, grid, strict=True):
        padded = map(_pad, cells, widths, heads)
        yield Line("  ".join(padded).rstrip(), row.tone, wraps=False)
        yield from notes(row.notes)


def write(lines: Iterable[Line], stream: TextIO) -> None:
    """Sentences wrap on a terminal or where COLUMNS is set. In a pipe each stays on one line, for grep."""
    terminal = stream.isatty()
    coloured = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    columns = shutil.get_terminal_size().columns if terminal or os.environ.get("COLUMNS") else 0
    for line in lines:
        text = _laid_out(line, columns)
        stream.write(f"\x1b[{_CODES[line.tone]}m{text}\x1b[0m\n" if coloured and line.tone else f"{text}\n")


def note(level: Literal["note", "warning", "error"], message: str) -> None:
    """A message on standard error."""
    write([Line(f"{level}: {message}", "dim" if level == "note" else level)], sys.stderr)


def _laid_out(line: Line, columns: int) -> str:
    margin, text = " " * line.indent, clean(line.text)
    if not (line.wraps and columns):
        return margin + text
    return textwrap.fill(
        text,
        columns,
        initial_indent=margin,
        subsequent_indent=margin + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _pad(cell: str, width: int, head: str) -> str:
    gap = " " * (width - _width(cell))
    return gap + cell if head.startswith(">") else cell + gap


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
