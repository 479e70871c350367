"""PCD files, on pypcd4."""

import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointmtl_tf.data.io import roles, table
from pointmtl_tf.errors import UserError

_MAX_HEADER_BYTES = 1 << 16
_BEST_LZF_RATIO = 88


def read(path: Path) -> roles.Columns:
    """The file's fields, with packed colour as red, green and blue."""
    _, columns = _load(path)
    for name in [name for name in columns if name.lower() in ("rgb", "rgba")]:
        if columns[name].itemsize == 4:
            packed = np.ascontiguousarray(columns.pop(name)).view(np.uint32)
            for channel, shift in zip(roles.RGB, (16, 8, 0), strict=True):
                columns[channel] = (packed >> shift).astype(np.uint8)
    return {name: values for name, values in columns.items() if not name.startswith("#")}  # Padding


def write_labelled(
    source: Path, file: BinaryIO, _: roles.Columns, labels: np.ndarray, confidence: np.ndarray
) -> None:
    """Keeps the fields, viewpoint and grid. Text becomes binary, as digits lose packed colour."""
    import pypcd4

    metadata, columns = _load(source)
    replaced = roles.replaced_by_prediction(columns)
    kept = [i for i, name in enumerate(metadata.fields) if name not in replaced]
    arrays = [values for name, values in columns.items() if name not in replaced]
    sizes = [
        size if count > 1 else columns[name].itemsize
        for name, size, count in zip(metadata.fields, metadata.size, metadata.count, strict=True)
    ]
    metadata = metadata.derive(
        fields=(*(metadata.fields[i] for i in kept), "label", "confidence"),
        size=(*(sizes[i] for i in kept), 4, 4),
        type=(*(metadata.type[i] for i in kept), "I" if labels.min() < 0 else "U", "F"),
        count=(*(metadata.count[i] for i in kept), 1, 1),
    )
    rows = np.rec.fromarrays([*arrays, labels, confidence], dtype=metadata.build_dtype())
    encoding = pypcd4.Encoding.BINARY if metadata.data == "ascii" else metadata.data
    pypcd4.PointCloud(metadata, rows).save(file, encoding)


def _check_sizes(path: Path, start: int, needed: int, encoding: str) -> None:
    """Refuses sizes that the file cannot hold, before memory is set aside for them."""
    stored = path.stat().st_size - start
    fits = needed <= stored
    if needed and encoding != "binary":
        packed, unpacked = np.fromfile(path, "<u4", 2, offset=start).tolist()
        fits = packed <= stored and needed <= unpacked <= packed * _BEST_LZF_RATIO
    if not fits:
        raise ValueError(f"it declares {needed:,} bytes of points in {stored:,} bytes of data")


def _load(path: Path) -> tuple[Any, roles.Columns]:
    import pypcd4

    with path.open("rb") as file:
        content = file.read(_MAX_HEADER_BYTES)
    end = re.search(rb"^[ \t]*DATA[ \t]+\w+[ \t]*\r?\n", content, re.MULTILINE)
    if end is None:
        raise UserError(f"{path} is not a PCD file, or is truncated: it has no DATA line.")
    header = [
        line.strip() for line in content[: end.end()].decode("utf-8-sig", "replace").split("\n")
    ]
    try:
        metadata = pypcd4.MetaData.parse_header(header)
        dtype = metadata.build_dtype()
        names = dtype.names or ()
        if metadata.data != "ascii":
            _check_sizes(path, end.end(), metadata.points * dtype.itemsize, metadata.data)
            rows = pypcd4.PointCloud.from_path(path).pc_data
    except (ValueError, LookupError, TypeError, RuntimeError, struct.error) as error:
        raise UserError(
            f"{path} is truncated or damaged: {' '.join(str(error).split())[:160]}"
        ) from error
    if metadata.data == "ascii":
        axes = tuple(i for i, name in enumerate(names) if name.lower() in roles.XYZ)
        lines = table.read_text(path).split("\n")[len(header) - 1 :]
        values = table.parse(
            table.Layout(path, len(names), required=axes or None), lines, len(header)
        )
        # Digits may be finer than the declared float, and map coordinates need them all.
        kinds = [
            (name, "f8" if i in axes and dtype[i].kind == "f" else dtype[i])
            for i, name in enumerate(names)
        ]
        rows = np.rec.fromarrays(list(values.T), dtype=kinds)
    table.check_count(path, len(rows), metadata.points)
    return metadata, {name: np.asarray(rows[name]) for name in names}
