"""PLY vertices, at the precision they were written in.

trimesh reads faces for us, but it drops the header's comments, which hold the coordinate system,
and accepts truncated text; so the vertex table is read and written here.
"""

import dataclasses
import re
import shutil
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointmtl_tf.data.io import roles, table
from pointmtl_tf.errors import UserError

_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4",
    "float": "f4", "double": "f8",
}  # fmt: skip
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAX_HEADER_BYTES = 1 << 20


@dataclasses.dataclass
class Element:
    """A table in a PLY file: its rows, its scalar properties and the least size of its lists."""

    count: int
    fields: list[tuple[str, np.dtype]] = dataclasses.field(default_factory=list)
    list_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class Header:
    """A PLY header: its lines, its size in bytes, its encoding and its tables."""

    lines: list[str]
    size: int
    encoding: str
    elements: dict[str, Element]


def read_header(path: Path) -> Header:
    """Parses the header, whose first table must be the vertices."""
    with path.open("rb") as file:
        top = file.read(_MAX_HEADER_BYTES)
    end = re.search(rb"^[ \t]*end_header[ \t]*\r?\n", top, re.MULTILINE)
    lines = top[: end.end() if end else 0].decode("utf-8-sig", "surrogateescape").splitlines()
    if end is None or next(line for line in lines if line.strip()).strip().lower() != "ply":
        raise UserError(f"{path} is not a PLY file, or is truncated: it has no complete header.")
    encoding, order, elements = "", "", dict[str, Element]()
    for number, line in enumerate(lines, 1):
        try:
            match line.split():
                case ["format", encoding, _]:
                    order = _BYTE_ORDERS[encoding]
                case ["element", name, count] if count.isdecimal():
                    elements[name] = Element(int(count))
                case ["property", "list", length, item, name]:
                    corners = 3 if name.startswith("vertex_ind") else 0
                    size = _type(length).itemsize + corners * _type(item).itemsize
                    [*elements.values()][-1].list_bytes += size
                case ["property", kind, name]:
                    [*elements.values()][-1].fields.append((name, _type(kind, order)))
                case ["format" | "element" | "property", *_]:
                    raise ValueError
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{path}, line {number}: {line[:60]!r} is not valid PLY.") from None
    if not encoding:
        raise UserError(f"{path} is not valid PLY: its header has no format line.")
    vertex = elements.get("vertex")
    if vertex is None or not vertex.count or not vertex.fields:
        raise UserError(f"{path} holds no points.")
    if vertex.list_bytes or next(e for e in elements.values() if e.count) is not vertex:
        raise UserError(f"{path}: the vertices must come first and have no list properties.")
    return Header(lines, end.end(), encoding, elements)


def has_faces(path: Path) -> bool:
    """Whether the file is a mesh."""
    return read_header(path).elements.get("face", Element(0)).count > 0


def read(path: Path) -> roles.Columns:
    """The vertex properties."""
    header = read_header(path)
    vertex = header.elements["vertex"]
    names = roles.distinct(path, [name for name, _ in vertex.fields])
    kinds = [kind for _, kind in vertex.fields]
    if header.encoding == "ascii":
        lines, _ = _text_rows(path, header)
        axes = tuple(i for i, name in enumerate(names) if roles.plain(name) in roles.XYZ)
        layout = table.Layout(path, len(names), required=axes or None)
        values = table.parse(layout, lines, len(header.lines) + 1)
        return {n: _narrow(v, kind) for n, v, kind in zip(names, values.T, kinds, strict=True)}
    least = header.size + sum(
        e.count * (e.list_bytes + sum(kind.itemsize for _, kind in e.fields))
        for e in header.elements.values()
    )
    if (size := path.stat().st_size) < least:
        raise UserError(f"{path} is truncated: it has {size:,} bytes and needs {least:,}.")
    rows = np.fromfile(path, list(zip(names, kinds, strict=True)), vertex.count, offset=header.size)
    return {name: rows[name] for name in names}


def write_labelled(
    source: Path, file: BinaryIO, columns: roles.Columns, labels: np.ndarray, confidence: np.ndarray
) -> None:
    """Copies the file, its encoding, comments and faces included, with two more properties."""
    header = read_header(source)
    replaced = roles.replaced_by_prediction(columns)
    kept = [i for i, name in enumerate(columns) if name not in replaced]
    words = [line.split()[:2] for line in header.lines]
    start = words.index(["element", "vertex"])
    properties = [i for i, w in enumerate(words) if i > start and w[:1] == ["property"]]
    properties = properties[: len(columns)]
    dropped = set(properties) - {properties[i] for i in kept}
    lines = [None if i in dropped else line for i, line in enumerate(header.lines)]
    lines.insert(properties[-1] + 1, "property int label\nproperty float confidence")
    text = "".join(f"{line}\n" for line in lines if line is not None)
    file.write(text.encode(errors="surrogateescape"))
    if header.encoding == "ascii":
        vertices, rest = _text_rows(source, header)
        rows = filter(None, map(str.split, vertices))
        for cells, label, score in zip(rows, labels, confidence, strict=True):
            file.write(f"{' '.join(cells[i] for i in kept)} {label} {score:.4f}\n".encode())
        file.write("\n".join(rest).encode(errors="surrogateescape"))
        return
    order = _BYTE_ORDERS[header.encoding]
    arrays = [values for name, values in columns.items() if name not in replaced]
    arrays += [labels.astype(f"{order}i4"), confidence.astype(f"{order}f4")]
    file.write(np.rec.fromarrays(arrays).data)
    with source.open("rb") as original:
        original.seek(header.size + sum(values.nbytes for values in columns.values()))
        shutil.copyfileobj(original, file)


def write(file: BinaryIO, columns: roles.Columns) -> None:
    """Writes columns as binary vertices; a type that PLY lacks becomes double."""
    type_names = {code: name for name, code in _TYPES.items()}
    codes = [v.dtype.str[1:] if v.dtype.str[1:] in type_names else "f8" for v in columns.values()]
    rows = np.rec.fromarrays(list(columns.values()), formats=[f"<{code}" for code in codes])
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    for name, code in zip(columns, codes, strict=True):
        lines.append(f"property {type_names[code]} {'_'.join(name.split())}")
    file.write("\n".join([*lines, "end_header\n"]).encode(errors="surrogateescape"))
    file.write(rows.data)


def _type(name: str, order: str = "=") -> np.dtype:
    if name not in _TYPES and not re.fullmatch(r"(u?int|float)\d+", name):
        raise ValueError(name)
    return np.dtype(order + np.dtype(_TYPES.get(name, name)).str[1:])


def _narrow(values: np.ndarray, kind: np.dtype) -> np.ndarray:
    """Text values in their declared type, where that changes none of them."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(kind)
    return narrow if np.array_equal(narrow, values) else values


def _text_rows(path: Path, header: Header) -> tuple[list[str], list[str]]:
    """The lines of the vertices, and those after them."""
    lines = table.read_text(path).split("\n")[len(header.lines) :]
    filled = np.flatnonzero([bool(line.strip()) for line in lines])
    table.check_count(path, len(filled), sum(e.count for e in header.elements.values()), "rows")
    end = filled[header.elements["vertex"].count - 1] + 1
    return lines[:end], lines[end:]
