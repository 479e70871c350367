"""The one reader of numbers in text, for benchmarks and users' files alike.

`numpy.loadtxt` reads clean blocks. Only a block that it rejects is walked row by row, to accept
what spreadsheets add or to name the line at fault.
"""

import csv
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from pointmtl_tf.data.io import roles
from pointmtl_tf.errors import UserError

BLOCK_SIZE = 1 << 23
_MAX_PREAMBLE_LINES = 200
_MAX_LINE_LENGTH = 1 << 16
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # `#DIV/0!` is a broken cell.
_NUMBER = re.compile(r"[-+\u2212]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COUNT_LINE = re.compile(r'^[ \t"]*(\d{1,18})[ \t",;|]*$', re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the rows of a text file are written.

    Attributes:
        path: The file.
        width: Cells in a row.
        delimiter: What parts them; None is any white space.
        preamble: The lines above the first row.
        header: Which of those lines names the columns.
        names: Its cells.
        counted: Whether a line gives the number of rows that follow it.
        required: The columns that must hold finite numbers; None is all. Others may be NaN.
    """

    path: Path
    width: int
    delimiter: str | None = None
    preamble: tuple[str, ...] = ()
    header: int | None = None
    names: tuple[str, ...] = ()
    counted: bool = False
    required: tuple[int, ...] | None = None


def open_text(path: Path) -> TextIO:
    """Opens UTF-8 text with any line ends; other bytes survive being written back."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def read_text(path: Path) -> str:
    """The whole of a text file."""
    with open_text(path) as file:
        return file.read()


def read(path: Path, width: int) -> np.ndarray:
    """A file of `width` finite numbers a row, as `[N, width]` float64."""
    return read_rows(inspect(path, width))


def inspect(path: Path, width: int | None = None) -> Layout:
    """Finds the layout from the top of a file whose rows hold `width` cells, or else points."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        return inspect_lines(path, (line.rstrip("\n") for line in lines), width)


def inspect_lines(path: Path, lines: Iterator[str], width: int | None = None) -> Layout:
    """As `inspect`, on lines that are already in memory."""
    preamble: list[str] = []
    counted = False
    for line in itertools.islice(lines, _MAX_PREAMBLE_LINES):
        if "\0" in line or len(line) >= _MAX_LINE_LENGTH:
            raise UserError(f"{path} is not rows of plain text. If it is UTF-16, save it as UTF-8.")
        if width != 1 and is_count(line):
            counted = True
        elif _is_row(line, after_header=bool(preamble) and _names_axes(preamble[-1])):
            break
        preamble.append(line)
    else:
        if any(line.strip() for line in preamble):
            raise UserError(f"{path} has no row of numbers up to line {len(preamble)}.")
        raise UserError(f"{path} is empty.")

    delimiter = _delimiter(line)
    header = _find_header(preamble, delimiter)
    if delimiter == "\t" and (header is None or "\t" not in preamble[header]):
        delimiter = None
    names = () if header is None else tuple(_header_cells(preamble[header], delimiter))
    width = width or len(names) or len(_cells(line, delimiter))
    return Layout(path, width, delimiter, tuple(preamble), header, names, counted)


def blocks(layout: Layout, size: int | None = None) -> Iterator[tuple[int, str]]:
    """Whole lines below the preamble, about `size` characters at a time, and the first's number."""
    with open_text(layout.path) as file:
        for _ in layout.preamble:
            file.readline()
        number = len(layout.preamble) + 1
        while text := file.read(size or BLOCK_SIZE) + file.readline(_MAX_LINE_LENGTH):
            yield number, text
            number += text.count("\n")


def read_rows(layout: Layout) -> np.ndarray:
    """All rows as `[N, width]` float64, checked against any count lines."""
    parts, promised = [], _promised("\n".join(layout.preamble))
    for number, text in blocks(layout):
        parts.append(parse(layout, text.split("\n"), number))
        promised += _promised(text) if layout.counted else 0
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if layout.counted:
        check_count(layout.path, len(values), promised)
    return values


def parse(layout: Layout, lines: Sequence[str], first_line: int) -> np.ndarray:
    """The rows among `lines` as `[N, width]` float64; errors count lines from `first_line`."""
    if not any(line.strip() for line in lines):
        return np.empty((0, layout.width))
    try:
        values = np.loadtxt(lines, delimiter=layout.delimiter, comments=None, ndmin=2)
    except ValueError:
        return _parse_row_by_row(layout, lines, first_line)
    if values.shape[1] == layout.width:
        needed = values if layout.required is None else values[:, layout.required]
        if np.isfinite(needed).all():
            return values
    return _parse_row_by_row(layout, lines, first_line)


def rows(layout: Layout, lines: Sequence[str], first_line: int) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row, past blank, comment and count lines."""
    for number, line in enumerate(lines, first_line):
        if _COMMENT.match(line) or (layout.counted and is_count(line)):
            continue
        if cells := _cells(line, layout.delimiter):
            yield number, cells


def is_count(line: str) -> bool:
    """Whether a line holds one whole number and nothing else."""
    return bool(_COUNT_LINE.fullmatch(line))


def integers(
    path: Path, values: np.ndarray, low: int, high: int, what: str, before: int = 0
) -> np.ndarray:
    """`values` as int16, if all are whole and from `low` to `high`; `before` rows precede them."""
    wrong = np.flatnonzero((values != values.round()) | (values < low) | (values > high))
    if len(wrong):
        raise UserError(
            f"{path}, row {before + wrong[0] + 1}: {what} must be a whole number from {low} to "
            f"{high}, got {values[wrong[0]]:g}."
        )
    return values.astype(np.int16)


def check_count(path: Path, found: int, promised: int, what: str = "points") -> None:
    """Refuses a file that holds another number of things than it declares."""
    if found != promised:
        raise UserError(
            f"{path} declares {promised:,} {what} but holds {found:,}: it is truncated or damaged."
        )


def _parse_row_by_row(layout: Layout, lines: Sequence[str], first_line: int) -> np.ndarray:
    required = range(layout.width) if layout.required is None else layout.required
    found = list(rows(layout, lines, first_line))
    # A comma is a decimal mark only where no number has a point; else it may group thousands.
    has_points = any("." in row[i] for _, row in found for i in required if i < len(row))
    values = np.full((len(found), layout.width), np.nan)
    for place, (number, cells) in enumerate(found):
        shortest = layout.width if layout.delimiter is None else max(required) + 1
        if not shortest <= len(cells) <= layout.width:
            raise UserError(
                f"{layout.path}, line {number}: expected {layout.width} values, found "
                f"{len(cells)} in {lines[number - first_line][:60]!r}."
            )
        if {"total", "sum"} & {cells[0].lower(), cells[-1].lower()}:
            raise UserError(f"{layout.path}, line {number} is a total, not a point; remove it.")
        row = [_number(cell if has_points else cell.replace(",", ".")) for cell in cells]
        for i in required:
            if not math.isfinite(row[i]):
                raise UserError(
                    f"{layout.path}, line {number}: column {i + 1} must be a finite number, "
                    f"without units or thousands separators, got {cells[i][:30]!r}."
                )
        values[place, : len(row)] = row
    return values


def _number(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        cells = line.split()
    elif '"' in line:
        cells = next(
            csv.reader([line[:_MAX_LINE_LENGTH]], delimiter=delimiter, skipinitialspace=True)
        )
    else:
        cells = line.split(delimiter)
    cells = [cell.strip().strip('"') for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _delimiter(line: str) -> str | None:
    """The one that cuts the line into the most numbers."""
    choices: list[str | None] = [delimiter for delimiter in ";|\t," if delimiter in line]
    choices += [] if "\t" in line else [None]
    return max(choices, key=lambda d: sum(bool(_NUMBER.fullmatch(c)) for c in _cells(line, d)))


def _is_row(line: str, after_header: bool) -> bool:
    """Whether a line is data. A damaged row counts, so that it is never skipped as a title."""
    if _COMMENT.match(line):
        return False
    cells = [cell for cell in _cells(line, _delimiter(line)) if cell]
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    if sum(numeric) >= (1 if after_header else 3):
        return True
    return any(numeric) and 2 * sum(numeric) + numeric[0] > len(cells)


def _header_cells(line: str, delimiter: str | None) -> list[str]:
    line = line.strip(" ").lstrip("#/%")
    if delimiter is None:
        line = re.sub(r"\s+(?=[(\[])", "", line)  # `x (m)` is one name.
    return _cells(line, delimiter if delimiter is None or delimiter in line else None)


def _names_axes(line: str) -> bool:
    return {"x", "y", "z"} <= roles.assign(_header_cells(line, _delimiter(line))).keys()


def _find_header(preamble: list[str], delimiter: str | None) -> int | None:
    """The last line that names x, y and z, or else the last that is set out like a row."""
    numbers = range(len(preamble) - 1, -1, -1)
    for number in numbers:
        if _names_axes(preamble[number]):
            return number
    for number in numbers:
        line = preamble[number]
        cells = _cells(line, delimiter)
        is_prose = delimiter is None and not roles.assign(cells).keys() & {"x", "y"}
        if len(cells) >= 3 and not is_prose and not _COMMENT.match(line):
            return number
    return None


def _promised(text: str) -> int:
    return sum(map(int, _COUNT_LINE.findall(text)))
