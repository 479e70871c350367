"""LAS and LAZ, on laspy, a chunk at a time."""

import contextlib
import copy
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointmtl_tf.data.io import roles, table
from pointmtl_tf.errors import UserError

SUFFIXES = (".las", ".laz")
CHUNK_POINTS = 2_000_000
_UNIT_KEY, _FEET = 3076, (9002, 9003)  # GeoTIFF's codes.


def read(path: Path) -> roles.Columns:
    """Every dimension of every point."""
    chunks = list(read_chunks(path, CHUNK_POINTS))
    return {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in list(chunks[0])}


def read_chunks(path: Path, size: int) -> Iterator[roles.Columns]:
    """Every dimension of `size` points at a time, with coordinates scaled to float64."""
    for points in _records(path, size):
        columns = {axis: np.asarray(points[axis]) for axis in roles.XYZ}
        for name in list(points.point_format.dimension_names)[3:]:
            values = np.asarray(points[name])
            if values.ndim == 1:
                columns[name] = values
            else:
                columns.update({f"{name}_{i}": column for i, column in enumerate(values.T)})
        yield columns


def read_header(path: Path) -> Any:
    """laspy's header, with the extended records."""
    with _reader(path) as reader:
        return reader.header


def colour_peak(path: Path) -> float:
    """A colour value that shows whether the file has no colour, 8 bits of it or 16."""
    peak = 0
    if "red" in read_header(path).point_format.dimension_names:
        for points in _records(path, CHUNK_POINTS // 8):
            peak = max(peak, *(int(points[channel].max()) for channel in roles.RGB))
            if peak > 255:
                break
    return peak


def is_in_feet(path: Path) -> bool:
    """Whether the coordinate system says so."""
    header = read_header(path)
    return any(
        re.search(r'UNIT\["[^"]*f(oo|ee)t', getattr(record, "string", ""), re.IGNORECASE)
        or any(
            k.id == _UNIT_KEY and k.value_offset in _FEET for k in getattr(record, "geo_keys", ())
        )
        for record in (*header.vlrs, *(header.evlrs or ()))
    )


def write_labelled(
    source: Path, file: BinaryIO, labels: np.ndarray, confidence: np.ndarray, compress: bool
) -> None:
    """Copies the file with new classes and an extra dimension, `confidence`.

    Ids go to an extra dimension `label` if the file has one, or if the point format's
    classification cannot hold them. A COPC index is dropped, as its offsets would be stale.
    """
    import laspy

    original = read_header(source)
    for records in (original.vlrs, original.evlrs or []):
        records[:] = [record for record in records if record.user_id != "copc"]
    header = copy.deepcopy(original)
    replaced = roles.replaced_by_prediction(header.point_format.extra_dimension_names)
    largest = header.point_format.dimension_by_name("classification").max
    fits = labels.min() >= 0 and labels.max() <= largest
    field = "classification" if fits and "label" not in map(roles.plain, replaced) else "label"
    if replaced:
        header.remove_extra_dims(sorted(replaced))
    if field == "label":
        header.add_extra_dim(laspy.ExtraBytesParams("label", "i4", "Predicted class"))
    header.add_extra_dim(laspy.ExtraBytesParams("confidence", "f4", "Probability of the class"))

    start = 0
    with laspy.open(
        file, "w", closefd=False, encoding_errors="ignore", header=header, do_compress=compress
    ) as writer:
        for points in _records(source, CHUNK_POINTS):
            rows = slice(start, start := start + len(points))
            labelled = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
            for name in set(points.array.dtype.names) - replaced:
                labelled.array[name] = points.array[name]
            labelled[field] = np.asarray(labels[rows])
            labelled["confidence"] = np.asarray(confidence[rows])
            writer.write_points(labelled)
        if original.evlrs:
            writer.write_evlrs(original.evlrs)


@contextlib.contextmanager
def _reader(path: Path) -> Iterator[Any]:
    import laspy
    import lazrs

    try:
        _check_record_counts(path)
        with laspy.open(path) as reader:
            yield reader
    except (
        laspy.LaspyException,
        lazrs.LazrsError,
        ValueError,
        OverflowError,
        struct.error,
    ) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path} is truncated, damaged or not a LAS file: {error}") from error


def _check_record_counts(path: Path) -> None:
    """laspy would spend hours on a damaged header that counts billions of records."""
    with path.open("rb") as file:
        top = file.read(247)
    if not top.startswith(b"LASF"):
        return
    major, minor, records = struct.unpack_from("<BB74xI", top, 24)
    start, extended = struct.unpack_from("<QI", top, 235) if minor >= 4 else (0, 0)
    if major != 1:
        raise ValueError(f"it claims version {major}.{minor}")
    if max(54 * records, extended and start + 60 * extended) > path.stat().st_size:
        raise ValueError("its header lists more records than the file holds")


def _records(path: Path, size: int) -> Iterator[Any]:
    with _reader(path) as reader:
        header = reader.header
        if not header.point_count:
            raise UserError(f"{path} holds no points.")
        if not header.are_points_compressed:
            room = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
            table.check_count(path, min(max(room, 0), header.point_count), header.point_count)
        yield from reader.chunk_iterator(size)
