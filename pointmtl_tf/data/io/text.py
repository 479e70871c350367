"""XYZ, PTS, CSV and TXT: a point a row."""

import codecs
import csv
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointmtl_tf.data.io import roles, table
from pointmtl_tf.errors import UserError

DELIMITERS = {".xyz": " ", ".pts": " ", ".csv": ",", ".tsv": "\t", ".txt": " ", ".asc": " "}
_ROWS_AT_ONCE = 1 << 16


def read(path: Path, names: Sequence[str] | None = None) -> roles.Columns:
    """The file's columns; `names` overrides its header. Cells that are not numbers are NaN."""
    layout = table.inspect(path)
    names = names or layout.names or None
    if layout.width < 3:
        raise UserError(
            f"{path}, line {len(layout.preamble) + 1}: expected at least x, y and z, found "
            f"{layout.width} values."
        )
    if names is not None and len(names) == layout.width:
        used = [
            name
            for role, name in roles.assign(names).items()
            if role not in ("label", "confidence")
        ]
        required = tuple(i for i, name in enumerate(names) if name in used)
        layout = dataclasses.replace(layout, required=required or None)
    return roles.name_columns(path, table.read_rows(layout), names)


def write_labelled(
    source: Path,
    file: BinaryIO,
    columns: roles.Columns,
    labels: np.ndarray,
    confidence: np.ndarray,
    delimiter: str,
) -> None:
    """Copies the lines above the rows and every cell as typed, and adds two columns.

    `delimiter` stands in for the white space of a source that has no other.
    """
    layout = table.inspect(source)
    names = list(layout.names if len(layout.names) == len(columns) else columns)
    replaced = roles.replaced_by_prediction(columns)
    kept = [i for i, name in enumerate(columns) if name not in replaced]
    delimiter = layout.delimiter or delimiter
    added = zip(map(str, labels), (f"{value:.4f}" for value in confidence), strict=True)
    titles = [
        line
        for number, line in enumerate(layout.preamble)
        if number != layout.header and not table.is_count(line)
    ]

    def labelled_rows() -> Iterable[list[str]]:
        decimal_commas = None
        for number, text in table.blocks(layout):
            if decimal_commas is None:
                decimal_commas = delimiter != "," and "," in text and "." not in text
            for _, cells in table.rows(layout, text.split("\n"), number):
                cells += [""] * (layout.width - len(cells))
                label, score = next(added)
                score = score.replace(".", ",") if decimal_commas else score
                yield [*(cells[i] for i in kept), label, score]

    if layout.counted:
        titles.append(str(len(labels)))
    header = [*(names[i] for i in kept), "label", "confidence"]
    _write(file, titles, header, labelled_rows(), delimiter)


def write(file: BinaryIO, columns: roles.Columns, delimiter: str) -> None:
    """Writes columns with the shortest digits that read back as the same values."""

    def all_rows() -> Iterable[Sequence[str]]:
        for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
            part = (
                values[start : start + _ROWS_AT_ONCE].astype(str) for values in columns.values()
            )
            yield from zip(*part, strict=True)

    _write(file, [], list(columns), all_rows(), delimiter)


def _write(
    file: BinaryIO,
    titles: list[str],
    header: list[str],
    rows: Iterable[Sequence[str]],
    delimiter: str,
) -> None:
    text = codecs.getwriter("utf-8")(file, "surrogateescape")
    text.writelines([f"{line}\n" for line in titles])
    if delimiter == " ":  # As a comment, the header is skipped by readers that expect none.
        header = ["#", *(name.replace(" ", "_") for name in header)]
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
