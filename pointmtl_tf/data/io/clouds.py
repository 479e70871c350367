"""Clouds from users' files and arrays."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointmtl_tf.data import geometry, strays
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.data.io import fields, formats, frames, ids, las_copy, meshes, roles, units
from pointmtl_tf.data.io.reading import CHUNK_POINTS, Chunk, Reading, Stream, Summary, as_reading
from pointmtl_tf.errors import UserError

SHAPE_POINTS = 2048
_SMALL_FILE = 1 << 16
_PLAIN = Reading()


def read(path: str | Path, columns: Sequence[str] | None = None) -> Cloud:
    """The points that have a position (a mesh's vertices) in file order and units, unlabelled."""
    return _read(Path(path), Reading(columns, units="m"), labelled=False).cloud


def read_labelled(
    path: str | Path, columns: Sequence[str] | None = None, label_field: str | None = None
) -> tuple[Cloud, np.ndarray | None]:
    """As `read`, and the file's own label ids as in a `Chunk`."""
    return _read(Path(path), Reading(columns, label_field, units="m"))[:2]


def scan(path: str | Path, reading: Reading = _PLAIN, size: int = CHUNK_POINTS) -> Iterator[Chunk]:
    """The points that have a position, in file order and at most `size` at a time.

    They are in metres with z up. All chunks have one origin and the same fields; none is empty.
    """
    path = Path(path)
    form = formats.of(path)
    with formats.reading(path):
        for whole in _decoded(
            path, form, form.stream(path, reading.columns or None, size), reading
        ):
            for start in range(0, len(whole.cloud), size):
                rows = slice(start, start + size)
                own, withheld = (None if values is None else values[rows] for values in whole[1:])
                yield Chunk(whole.cloud.take(rows), own, withheld)


def scan_arrays(
    xyz: Any,
    reading: Reading = _PLAIN,
    *,
    rgb: Any = None,
    normals: Any = None,
    intensity: Any = None,
    **extras: Any,
) -> tuple[Cloud, np.ndarray]:
    """As `scan`, for arrays. Also returns the `[N]` mask of the rows that have a position.

    `xyz`, `rgb` and `normals` are `[N, 3]`; `intensity` and each of the `extras` is `[N]`.
    """
    path, extras = Path("the cloud"), {k: v for k, v in extras.items() if v is not None}
    given = {"xyz": xyz, "rgb": rgb, "normals": normals, "intensity": intensity, **extras}
    arrays = {}
    for name, values in given.items():
        width = len(roles.GROUPS.get(name, [name]))
        if values is None and name != "xyz":
            continue
        wanted = f"{name} must have shape {'[N]' if width == 1 else f'[N, {width}]'}"
        try:
            array = np.reshape(values, (-1, 1)) if width == 1 else np.asarray(values)
        except ValueError:
            raise UserError(f"{wanted}, got rows of several sizes.") from None
        arrays[name] = array
        if array.ndim != 2 or array.shape != (len(arrays["xyz"]), width):
            raise UserError(f"{wanted}, got {np.shape(values)}.")
    columns = {
        role: values
        for name, array in arrays.items()
        for role, values in zip(roles.GROUPS.get(name, [name]), array.T, strict=True)
    }
    reading = dataclasses.replace(reading, extras=reading.extras or tuple(extras))
    (chunk,) = _decoded(path, None, Stream(iter([columns])), reading, labelled=False)
    placed = fields.positions(path, columns)[1]
    return chunk.cloud, np.ones(len(chunk.cloud), bool) if placed is None else placed


def inspect(path: str | Path, reading: Reading = _PLAIN) -> Summary:
    """What a file's header, size and first or last rows show. Raises if they show it to be bad."""
    path = Path(path)
    form = formats.of(path)
    with formats.reading(path):
        is_small = form is not formats.LAS and path.stat().st_size <= _SMALL_FILE
        top = (formats.all_columns if is_small else form.peek)(path, reading.columns or None)
        axes, placed = fields.positions(path, top)
        try:
            stated = _stated(path, form, top)
        except UserError:
            if not reading.units:
                raise
            stated = None
        if form is formats.LAS:
            las_copy.check(path)
    if is_small:
        fields.check_any(path, axes, placed)
    # The rows that other formats give are from the top, which can mislead.
    if (is_small or form is formats.LAS) and len(axes[0]) and not reading.units:
        stated = frames.evident(path, stated, axes, form is formats.LAS)
    label = ids.field(path, top, reading.label_field)
    return Summary(
        standard_ids=form is formats.LAS and label == las_copy.STANDARD,
        stated_units=str(stated) if stated else None,
        converted=frames.fit(stated, reading, axes).converts,
        extras=fields.extras(top, label),
    )


def read_shape(path: str | Path, reading: Reading | Sequence[str] | None = None) -> Cloud:
    """A shape to classify: at most 2,048 points in random order, in the unit ball, with normals."""
    return geometry.as_shape(sample_shape(path, reading))


def sample_shape(path: str | Path, reading: Reading | Sequence[str] | None = None) -> Cloud:
    """A mesh sampled by area, or a fixed draw of another file's points, but for far strays."""
    path, reading = Path(path), as_reading(reading)
    formats.of(path)
    with formats.reading(path):
        sampled = meshes.sample_faces(path, SHAPE_POINTS)
    if sampled:
        turn = frames.Frame(up=reading.up).directions
        return Cloud(path.stem, turn(sampled[0]), normals=turn(sampled[1]))
    cloud = _read(path, reading, labelled=False).cloud
    rows = np.flatnonzero(~strays.outside_shape(cloud.xyz))
    draw = np.random.default_rng(0).permutation(len(rows))[:SHAPE_POINTS]
    return cloud.take(rows[draw])


def _read(path: Path, reading: Reading, labelled: bool = True) -> Chunk:
    columns = formats.all_columns(path, reading.columns or None)
    (chunk,) = _decoded(path, formats.of(path), Stream(iter([columns])), reading, labelled)
    return chunk


def _stated(path: Path, form: formats.Format | None, columns: roles.Columns) -> units.Stated | None:
    return units.in_names(list(columns)) or (form.stated(path) if form else None)


def _decoded(
    path: Path, form: formats.Format | None, stream: Stream, reading: Reading, labelled: bool = True
) -> Iterator[Chunk]:
    decode = None
    for columns in stream.chunks:
        found = fields.positions(path, columns)
        if decode is None:
            sample = columns if stream.sample is None else stream.sample
            axes, placed = found if sample is columns else fields.positions(path, sample)
            stated = None
            if not reading.units and len(axes[0]):
                stated = frames.evident(
                    path, _stated(path, form, sample), axes, form is formats.LAS
                )
            frame = frames.fit(stated, reading, axes)
            decode = fields.Decoder(
                path, sample, axes, placed, frame, reading, labelled, stream.bounds
            )
        yield decode(columns, *found)
