"""Which reader and writer serves each suffix."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pointmtl_tf.data.io import e57, las, meshes, npy, pcd, ply, roles, text
from pointmtl_tf.data.io.reading import CHUNK_POINTS, Stream
from pointmtl_tf.data.io.units import Stated
from pointmtl_tf.errors import UserError

Names = Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Format:
    """How the files of one format are read.

    Attributes:
        stream: The columns of a file, given names for them and the rows wanted at a time.
        peek: The columns of a few rows, or of none. It raises if the file is seen to be bad.
        stated: The units that a file states apart from its columns' names.
    """

    stream: Callable[[Path, Names, int], Stream]
    peek: Callable[[Path, Names], roles.Columns]
    stated: Callable[[Path], Stated | None] = lambda path: None


def _whole(read: Callable[[Path, Names], roles.Columns]) -> Callable[[Path, Names, int], Stream]:
    return lambda path, names, _: Stream(iter([read(path, names)]))


LAS = Format(
    lambda path, _, size: las.stream(path, size), lambda path, _: las.peek(path), las.stated
)
E57 = Format(
    lambda path, _, size: e57.stream(path, size), lambda path, _: e57.peek(path), lambda _: Stated()
)
PLY = Format(
    _whole(lambda path, _: ply.read(path)), lambda path, _: ply.read(path, top=True), ply.stated
)
PCD = Format(
    _whole(lambda path, _: pcd.read(path)), lambda path, _: pcd.read(path, top=True), pcd.stated
)
OFF = Format(_whole(lambda path, _: meshes.read_off(path)), lambda path, _: meshes.peek(path))
OBJ = Format(_whole(lambda path, _: meshes.read_obj(path)), lambda path, _: meshes.peek(path))
TEXT = Format(_whole(text.read), text.peek, text.stated)
NUMPY = Format(_whole(npy.read), lambda path, names: npy.read(path, names, top=True))
BY_SUFFIX = {
    **dict.fromkeys(las.SUFFIXES, LAS), ".e57": E57, ".ply": PLY, ".pcd": PCD, ".off": OFF,
    ".obj": OBJ, **dict.fromkeys(text.DELIMITERS, TEXT), ".npy": NUMPY, ".npz": NUMPY,
}  # fmt: skip


def of(path: Path) -> Format:
    """The format of a file that exists, can be opened and is not empty."""
    with reading(path):
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name its files, as in {path / '*.laz'}.")
        if not path.is_file():
            raise UserError(f"There is no file {path}.")
        suffix = path.suffix.lower()
        if suffix not in BY_SUFFIX:
            raise UserError(f"{path}: unknown format {suffix!r}; expected {', '.join(BY_SUFFIX)}.")
        with path.open("rb") as file:
            if not file.read(1):
                raise UserError(f"{path} is empty.")
    return BY_SUFFIX[suffix]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file if the system fails to read it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


def all_columns(path: Path, names: Names) -> roles.Columns:
    """Every row of a file."""
    with reading(path):
        chunks = list(of(path).stream(path, names, 8 * CHUNK_POINTS).chunks)
    if len(chunks) == 1:
        return chunks[0]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
