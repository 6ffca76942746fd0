"""A CSV file as rows of named cells, however a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from berth.manifests.errors import InputError
from berth.manifests.files import text_of

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_TOTAL = re.compile(r"(Grand [Tt]otal|Totals?|TOTALS?|Sum|SUM):?")  # no name in Kubernetes has a capital


class SheetRow(NamedTuple):
    origin: str  # file and line
    cells: dict[str, str]  # by column, without the empty ones


class Sheet(NamedTuple):
    columns: list[str]
    rows: Iterator[SheetRow]
    delimiter: str


def read(path: str, keys: Sequence[Collection[str]]) -> Sheet:
    """The header is the first row that has all the columns of one of `keys`."""
    file = "standard input" if path == "-" else path
    text = unicodedata.normalize("NFC", text_of(Path(path), file, "backslashreplace"))
    for delimiter in _DELIMITERS:
        lines = _lines(text, delimiter, file)
        for origin, cells in islice(lines, _TITLE_ROWS):
            columns = list(map(_column, cells))
            if any(set(key) <= set(columns) for key in keys):
                return Sheet(columns, _rows(lines, _distinct(columns, origin)), delimiter)
    raise InputError(
        f"{file}: no header row with the columns {' and '.join(keys[0])}; "
        "give a CSV file, or manifests in a file named .yaml, .yml or .json"
    )


def _lines(text: str, delimiter: str, file: str) -> Iterator[tuple[str, list[str]]]:
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{file}:{line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}:{line}: not CSV: {error}") from None


def _column(title: str) -> str:
    return title if "/" in title else re.sub(r"[\s-]+", "_", title.lower())


def _distinct(columns: list[str], origin: str) -> list[str]:
    for column, times in Counter(filter(None, columns)).items():
        if times > 1:
            raise InputError(f"{origin}: column {column}: it appears {times} times")
    return columns


def _rows(lines: Iterator[tuple[str, list[str]]], columns: list[str]) -> Iterator[SheetRow]:
    for origin, cells in lines:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{origin}: column {len(columns) + 1}: a cell beyond the header's last; "
                "quote any cell that contains the separator"
            )
        if _TOTAL.fullmatch(cells[0]):
            raise InputError(f"{origin}: {cells[0]!r} looks like a row of totals; remove it")
        if list(map(_column, cells)) != columns:
            yield SheetRow(
                origin, {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
            )
