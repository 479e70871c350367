"""From a file's named columns to a `Cloud`: precision, colour ranges and checks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointmtl_tf.data import geometry
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.data.io import roles
from pointmtl_tf.errors import UserError

_MAX_COORDINATE = 1e15


def to_cloud(
    path: Path,
    columns: roles.Columns,
    origin: tuple[float, float, float] | None = None,
    colour_peak: float | None = None,
) -> Cloud:
    """The cloud in `columns`, without labels.

    Args:
        path: The file, which gives the cloud its name.
        columns: Its columns.
        origin: What to subtract; the minimum corner by default.
        colour_peak: For one chunk of a file, a colour value that shows the whole file's range.
    """
    named = roles.assign(columns)

    def stack(wanted: Sequence[str]) -> np.ndarray | None:
        if not all(role in named for role in wanted):
            return None
        return np.stack([_finite(path, named[r], columns[named[r]]) for r in wanted], axis=1)

    xyz, rgb, normals, intensity = map(stack, (roles.XYZ, roles.RGB, roles.NORMAL, ["intensity"]))
    if xyz is None:
        raise UserError(
            f"{path} has no columns x, y and z, only {', '.join(columns)}. Rename them or, for "
            "text and NumPy files, name them all with --columns."
        )
    if not len(xyz):
        raise UserError(f"{path} holds no points.")
    if max(-float(xyz.min()), float(xyz.max())) > _MAX_COORDINATE:
        raise UserError(f"{path} has coordinates beyond {_MAX_COORDINATE:g}: it is damaged.")
    if origin is None:
        xyz, origin = geometry.from_corner(xyz)
    else:
        xyz = (xyz - np.array(origin)).astype(np.float32)
    return Cloud(
        path.stem,
        xyz,
        origin,
        rgb=None if rgb is None else colour_bytes(path, rgb, colour_peak),
        normals=None if normals is None or not normals.any() else geometry.unit_length(normals),
        intensity=None if intensity is None else _unit_intensity(path, intensity),
    )


def label_ids(path: Path, columns: roles.Columns, field: str | None = None) -> np.ndarray | None:
    """The file's own label ids as int64: those in `field`, or else in its usual label column."""
    if field is None:
        name = roles.assign(columns).get("label")
    else:
        name = next((name for name in columns if roles.plain(name) == roles.plain(field)), None)
        if name is None:
            raise UserError(f"{path} has no field {field!r}, only {', '.join(columns)}.")
    return None if name is None else whole_ids(path, name, columns[name])


def whole_ids(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    """Label ids as int64."""
    ids = _finite(path, name, values)
    wrong = np.flatnonzero((ids != ids.round()) | (np.abs(ids) >= 2**31))
    if len(wrong):
        raise UserError(
            f"{path}, point {wrong[0] + 1}: {name} must be a whole number of 32 bits, got "
            f"{ids[wrong[0]]:g}."
        )
    return ids.astype(np.int64)


def colour_bytes(path: Path, rgb: np.ndarray, peak: float | None = None) -> np.ndarray | None:
    """Colours of range 0-1, 0-255 or 0-65535 as uint8; None if all are 0, as for no camera."""
    peak = float(rgb.max()) if peak is None else peak
    if rgb.min() < 0 or peak > 65535:
        raise UserError(
            f"{path} has colours from {rgb.min():g} to {peak:g}; expected a range of 0 to 1, "
            "255 or 65535."
        )
    if peak == 0:
        return None
    if peak > 255:
        return (rgb.astype(np.uint16) >> 8).astype(np.uint8)
    if rgb.dtype.kind == "f":
        rgb = (rgb * 255 if peak <= 1 else rgb).round()
    return rgb.astype(np.uint8)


def _unit_intensity(path: Path, values: np.ndarray) -> np.ndarray:
    """Counts go on one fixed log scale: scanners use 8 to 16 bits, and files do not say which."""
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and low >= 0 and high <= 1:
        scaled = values
    elif low < 0 or path.suffix.lower() == ".pts":
        scaled = (values.astype(np.float32) + 2048) / 4095
    else:
        scaled = np.log1p(values.astype(np.float32)) / np.log(65536)
    return scaled.clip(0, 1).astype(np.float32)


def _finite(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "fiub":
        raise UserError(f"{path}: {name} must hold numbers, got {values.dtype}.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = np.flatnonzero(~np.isfinite(values))[0]
        raise UserError(f"{path}, point {row + 1}: {name} is {values[row]}. Remove such points.")
    return values
