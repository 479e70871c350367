"""What the columns of a file mean: by their names, or by their values where they have none."""

import functools
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pointmtl_tf.errors import UserError

Columns = dict[str, np.ndarray]
XYZ = ("x", "y", "z")
RGB = ("red", "green", "blue")
NORMAL = ("nx", "ny", "nz")

# Each role's spellings, best first, without case, punctuation or a unit in brackets.
_SPELLINGS = {
    "x": ("x", "xcoord", "xcoordinate", "posx", "easting", "east"),
    "y": ("y", "ycoord", "ycoordinate", "posy", "northing", "north"),
    "z": ("z", "zcoord", "zcoordinate", "posz", "elevation", "altitude", "height"),
    "red": ("red", "r", "diffusered"),
    "green": ("green", "g", "diffusegreen"),
    "blue": ("blue", "b", "diffuseblue"),
    "nx": ("nx", "normalx"),
    "ny": ("ny", "normaly"),
    "nz": ("nz", "normalz"),
    "intensity": ("intensity", "reflectance", "remission", "i"),
    "label": ("label", "labels", "classification", "class", "classid", "labelid", "segment", "seg"),
    "confidence": ("confidence",),
}


def plain(name: str) -> str:
    """A column's name without case, punctuation, unit or CloudCompare's `scalar_` prefix."""
    return re.sub(r"^scalar_|[(\[].*|[\W_]", "", name.strip().lower())


def assign(names: Iterable[str]) -> dict[str, str]:
    """For each role that one of `names` plays, that name."""
    spelt = {plain(name): name for name in reversed(list(names))}
    return {
        role: spelt[best]
        for role, spellings in _SPELLINGS.items()
        if (best := next((spelling for spelling in spellings if spelling in spelt), None))
    }


def replaced_by_prediction(names: Iterable[str]) -> set[str]:
    """The columns that a labelled copy leaves out, since it has its own."""
    return {name for name in names if plain(name) in ("label", "confidence")}


def with_prediction(columns: Columns, labels: np.ndarray, confidence: np.ndarray) -> Columns:
    """`columns`, ending in a new `label` and `confidence`."""
    replaced = replaced_by_prediction(columns)
    kept = {name: values for name, values in columns.items() if name not in replaced}
    return {**kept, "label": labels, "confidence": confidence}


def portable(columns: Columns) -> Columns:
    """The columns that hold numbers, renamed where two names would read as one."""
    result: Columns = {}
    for number, (name, values) in enumerate(columns.items(), 1):
        if values.dtype.kind in "fiub":
            unique = f"{name}_{number}" if plain(name) in map(plain, result) else name
            result[unique] = values.view(np.uint8) if values.dtype.kind == "b" else values
    return result


def distinct(path: Path, names: Sequence[str]) -> list[str]:
    """`names`, with blank ones and repeats numbered. A repeat that has a role is ambiguous."""
    result: list[str] = []
    for number, name in enumerate(names, 1):
        repeated = plain(name) in map(plain, result)
        if repeated and assign([name]):
            raise UserError(f"{path} has two columns named {name!r}; rename one.")
        result.append(name if plain(name) and name not in result else f"column_{number}")
    return result


def name_columns(path: Path, values: np.ndarray, names: Sequence[str] | None) -> Columns:
    """The columns of an `[N, C]` table under `names`, or under the names that their values show."""
    width = values.shape[1]
    if names is None:
        names = _evident_names(path, values)
        if len(names) < width:
            _warn_of_unnamed(path, len(names) + 1)
        names = [*names, *[""] * width][:width]
    if len(names) != width:
        raise UserError(f"{path} has {width} columns, but {len(names)} names: {','.join(names)}.")
    return dict(zip(distinct(path, names), values.T, strict=True))


@functools.cache  # Once a file, however often it is read.
def _warn_of_unnamed(path: Path, first: int) -> None:
    logging.getLogger(__name__).warning(
        "%s: from column %d on, the values have no names and could mean several things, so they "
        "are not used. Name them in a header, or as in --columns=x,y,z,r,g,b,label.",
        path,
        first,
    )


def _evident_names(path: Path, values: np.ndarray) -> tuple[str, ...]:
    rest = values[:, 3:]
    width = rest.shape[1]
    leica = path.suffix.lower() == ".pts"

    def is_normal(start: int) -> bool:
        triple = rest[:, start : start + 3]
        unit = np.abs(np.linalg.norm(triple.clip(-2, 2), axis=1) - 1) < 0.02
        return start + 3 <= width and bool((unit | ~triple.any(axis=1)).all() and unit.any())

    def is_whole(column: int) -> bool:
        return bool((rest[:, column] == rest[:, column].round()).all())

    def is_byte(column: int) -> bool:
        return is_whole(column) and rest[:, column].min() >= 0 and rest[:, column].max() <= 255

    if width == 1 and (leica or not is_whole(0)):
        return (*XYZ, "intensity")
    if width == 6 and is_normal(0) != is_normal(3):
        return (*XYZ, *NORMAL, *RGB) if is_normal(0) else (*XYZ, *RGB, *NORMAL)
    if is_normal(0):
        return (*XYZ, *NORMAL)
    if width == 3 and (rest >= 0).all() and (rest.max() <= 1 or all(map(is_whole, range(3)))):
        return (*XYZ, *RGB)
    if width == 4 and all(map(is_byte, (1, 2, 3))) and (leica or not is_byte(0)):
        return (*XYZ, "intensity", *RGB)
    return XYZ
