"""NumPy's NPY and NPZ files. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from pointmtl_tf.data.io import roles
from pointmtl_tf.errors import UserError

_DAMAGE = (ValueError, EOFError, NotImplementedError, TokenError, zipfile.BadZipFile, zlib.error)
_POINTS = ("xyz", "points", "coord", "coords", "pos", "vertices")
_TRIPLES = {
    **dict.fromkeys(("rgb", "color", "colors", "colour", "colours"), roles.RGB),
    **dict.fromkeys(("normal", "normals"), roles.NORMAL),
}


def read(path: Path, names: Sequence[str] | None = None) -> roles.Columns:
    """The columns of a table or record array, or of the per-point arrays of an archive."""
    arrays = _load(path)
    key = next((key for key in arrays if roles.plain(key) in _POINTS), None)
    if len(arrays) == 1:
        [key] = arrays
    x = roles.assign(arrays).get("x")
    if key is None and (x is None or arrays[x].ndim != 1):
        raise UserError(f"{path} needs an array named xyz or points; it has {', '.join(arrays)}.")
    columns = {} if key is None else _table_columns(path, arrays.pop(key), names)
    count = len(next(iter(columns.values())) if x is None or columns else arrays[x])
    for name, array in arrays.items():
        triple = _TRIPLES.get(roles.plain(name))
        if triple and array.shape in ((count, 3), (count, 4)):
            columns.update(zip(triple, array.T, strict=False))
        elif not triple and array.shape in ((count,), (count, 1)):
            columns[name] = array.reshape(count)
        elif triple or roles.assign([name]):
            raise UserError(f"{path} has {count:,} points, but its {name} has shape {array.shape}.")
    return columns


def write_labelled(
    source: Path, file: BinaryIO, columns: roles.Columns, labels: np.ndarray, confidence: np.ndarray
) -> None:
    """Adds two arrays to an archive, two fields to records, or two columns to a table."""
    arrays = _load(source)
    if source.suffix.lower() == ".npz":
        write(file, roles.with_prediction(arrays, labels, confidence))
        return
    [array] = arrays.values()
    kept = roles.with_prediction(columns, labels, confidence)
    if array.dtype.names:
        dtype = [(name, values.dtype) for name, values in kept.items()]
        np.save(file, np.rec.fromarrays(list(kept.values()), dtype))
    else:
        np.save(file, np.stack(list(kept.values()), axis=1, dtype=np.float64))


def write(file: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    """Writes an NPZ archive, under any names."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            return {"points": np.asarray(np.lib.format.open_memmap(path, "r"))}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except _DAMAGE as error:
        raise UserError(
            f"{path} is truncated, damaged or holds Python objects, which are not loaded ({error})."
        ) from error


def _table_columns(path: Path, array: np.ndarray, names: Sequence[str] | None) -> roles.Columns:
    fields = array.dtype.names
    if fields and array.ndim == 1 and all(array[name].ndim == 1 for name in fields):
        return {name: array[name] for name in fields}
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise UserError(
            f"{path} must hold numbers of shape [points, 3 or more], got {array.dtype} of shape "
            f"{list(array.shape)}."
        )
    if not len(array):
        raise UserError(f"{path} holds no points.")
    if len(array) <= 10 and array.shape[1] > 32:
        raise UserError(f"{path} has shape {list(array.shape)}; transpose it, to a point a row.")
    return roles.name_columns(path, array, names)
