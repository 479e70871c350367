"""Prepared data on disk: one flat file per field, and a manifest that is swapped in last.

`docs/datasets.md` describes the format.
"""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from pointmtl_tf.data import fields
from pointmtl_tf.data.cloud import PER_SOURCE_ROW, Cloud, Manifest
from pointmtl_tf.errors import UserError

FORMAT = 2
MANIFEST = "manifest.json"
_MARKER = "pointmtl_data_format"
_LOCK = ".lock"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{12}")
_CURE = "prepare it again with `pointmtl prepare`"

# The type of one row of each array that a Cloud has by name.
_ROWS = {
    **{
        name: np.dtype((fields.get(name).dtype, (fields.get(name).width,)))
        for name in ("xyz", "rgb", "normals", "intensity", "shape_values")
    },
    "labels": np.dtype("<i2"),
    "projection": np.dtype("<i4"),
    "source_labels": np.dtype("<i2"),
}
_EXTRA_TYPES = ("|u1", "<u2", "<f4")
# These describe how the arrays came about; equal data has one fingerprint in every format.
_NOT_IDENTITY = ("merged_ids", "standard_ids", "metres", "held_out")
_NOT_INPUTS = ("xyz", "labels", "source_labels")


@dataclasses.dataclass(frozen=True)
class _Index:
    """The content of `manifest.json`. The lists run over clouds; 0 rows means no such field."""

    fingerprint: str
    arrays: str
    manifest: Manifest
    names: list[str]
    origins: list[tuple[float, float, float]]
    categories: list[int | None]
    rows: dict[str, list[int]]
    extras: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)  # Type and digest.


class Dataset:
    """Prepared data, opened by `open_dataset`.

    Attributes:
        path: Its folder.
        manifest: Its task, classes and splits.
        fingerprint: A hex digest of the arrays and of the manifest, notes and extras aside.
        fields: The optional arrays of `Cloud` that every cloud has, labels aside.
    """

    def __init__(self, path: Path, index: _Index) -> None:
        self.path = path
        self.manifest = index.manifest
        self.fingerprint = index.fingerprint
        self.fields = frozenset(
            field for field, rows in index.rows.items() if all(rows) and field not in _NOT_INPUTS
        )
        self._index = index
        self._numbers = {name: number for number, name in enumerate(index.names)}
        self._offsets = {
            field: np.cumsum([0, *rows]).tolist() for field, rows in index.rows.items()
        }
        self._arrays = {field: self._map(field) for field in index.rows}

    def fingerprint_with(self, features: Iterable[str]) -> str:
        """The digest of all that a model with these features reads."""
        known = self._index.extras
        used = [known[name][1] for name in sorted({*fields.sources(features)} & known.keys())]
        joined = "".join([self.fingerprint, *used])
        return hashlib.sha256(joined.encode()).hexdigest() if used else self.fingerprint

    def clouds(self, *splits: str) -> list[Cloud]:
        """The clouds of `splits` in manifest order; one that two of them list comes twice.

        `NAME:fifth` is every fifth cloud of a split, and `NAME:rest` the others.
        """
        return [self._cloud(name) for split in splits for name in self._names(split)]

    def _names(self, split: str) -> Sequence[str]:
        known, (whole, part) = self.manifest.splits, _whole_and_part(split)
        if whole in known and part:
            return [n for i, n in enumerate(known[whole]) if (i % 5 == 4) == (part == "fifth")]
        if split not in known:
            raise UserError(f"{self.path} has no split {split!r}; it has {', '.join(known)}.")
        return known[split]

    def _cloud(self, name: str) -> Cloud:
        number = self._numbers[name]
        arrays = {
            field: self._arrays[field][offsets[number] : offsets[number + 1]]
            for field, offsets in self._offsets.items()
            if offsets[number] < offsets[number + 1]
        }
        origin, category = self._index.origins[number], self._index.categories[number]
        return Cloud.from_arrays(name, origin, arrays, category)

    def _map(self, field: str) -> np.ndarray:
        file = self.path / self._index.arrays / f"{field}.bin"
        row = _ROWS[field] if field in _ROWS else np.dtype((self._index.extras[field][0], (1,)))
        count = self._offsets[field][-1]
        size = file.stat().st_size if file.is_file() else 0
        if size != count * row.itemsize:
            raise UserError(
                f"{file} is truncated or damaged: it has {size:,} bytes, not "
                f"{count * row.itemsize:,}. Copy the folder again, or {_CURE}."
            )
        return np.asarray(np.memmap(file, row.base, "r", shape=(count, *row.shape)))


def open_dataset(path: str | Path) -> Dataset:
    """Opens prepared data as read-only memory maps."""
    from pydantic import TypeAdapter, ValidationError

    path = Path(path)
    if not path.is_dir():
        raise UserError(f"There is no folder {path}. Make the data with `pointmtl prepare`.")
    content = _read_manifest(path)
    if content is None:
        if not any(_ARRAYS.fullmatch(entry.name) for entry in path.iterdir()):
            raise UserError(
                f"{path} is not prepared data. If it holds raw files, convert them with "
                f"`pointmtl prepare DATASET --raw_dir={path} --data_dir=DATA` and use DATA."
            )
        if (path / MANIFEST).exists():
            raise UserError(f"{path / MANIFEST} is truncated or damaged; {_CURE}.")
        raise UserError(f"The preparation of {path} has not finished; wait for it, or {_CURE}.")
    if content[_MARKER] not in range(1, FORMAT + 1):
        raise UserError(
            f"{path} is in data format {content[_MARKER]}, and this version reads up to "
            f"{FORMAT}. Upgrade pointmtl_tf, or {_CURE}."
        )
    try:
        index = TypeAdapter(_Index).validate_python(content)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(f"{path / MANIFEST} is damaged at {where}; {_CURE}.") from error
    if not _is_consistent(index):
        raise UserError(f"{path / MANIFEST} lists clouds that are not stored; {_CURE}.")
    if content[_MARKER] == 1:
        index = dataclasses.replace(index, manifest=index.manifest.from_format_1())
    return Dataset(path, index)


def adopt(path: Path) -> None:
    """Lets data be written into a folder that holds other files; only `manifest.json` may go."""
    (path / f"arrays-{'0' * 12}").mkdir(parents=True, exist_ok=True)


def is_prepared(path: Path) -> bool:
    """Whether a folder holds prepared data, of any format."""
    return _read_manifest(path) is not None


def overlap(first: str, second: str) -> bool:
    """Whether two names that `Dataset.clouds` takes are one split, or a split and a part of it."""
    (whole, part), (other, other_part) = map(_whole_and_part, (first, second))
    return whole == other and (part == other_part or not (part and other_part))


def _whole_and_part(split: str) -> tuple[str, str]:
    whole, _, part = split.rpartition(":")
    return (whole, part) if part in ("fifth", "rest") and whole else (split, "")


class Writer:
    """Writes prepared data one cloud at a time. Nothing changes for readers until `commit`.

    Use it as a context manager: leaving without a commit removes all that was written.

    Attributes:
        scratch: A folder for a converter's temporary files, on the same disk as the data.
    """

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._folder = self._path / f"arrays-{uuid.uuid4().hex[:12]}"
        self.scratch = self._folder / "scratch"
        self._clouds: list[tuple[str, tuple[float, float, float], int | None]] = []
        self._types = dict(_ROWS)
        self._rows: dict[str, list[int]] = {field: [] for field in _ROWS}
        self._digests: dict[str, Any] = collections.defaultdict(hashlib.sha256)
        self._files: dict[str, BinaryIO] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        import filelock

        self._check_destination()
        self._path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is preparing {self._path}; wait for it.") from None
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._remove_if_empty)
            cleanup.callback(lock.release)
            cleanup.callback(self._remove_unused_arrays)
            self._remove_unused_arrays()
            self.scratch.mkdir(parents=True)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, cloud: Cloud) -> None:
        """Appends a cloud. Each of its `extras` is stored in the type that it first came in."""
        for field, array in cloud.extras.items():
            kind = array.dtype.str if array.dtype.str in _EXTRA_TYPES else "<f4"
            self._types.setdefault(field, np.dtype((kind, (1,))))
            self._rows.setdefault(field, [0] * len(self._clouds))
        arrays = {f: getattr(cloud, f) for f in _ROWS if getattr(cloud, f) is not None}
        arrays |= cloud.extras
        for field, array in arrays.items():
            if not len(array) or (field not in PER_SOURCE_ROW and len(array) != len(cloud)):
                raise ValueError(f"{cloud.name} has {len(cloud)} points and {len(array)} {field}.")
        x, y, z = map(float, cloud.origin)
        category = None if cloud.category is None else int(cloud.category)
        self._clouds.append((cloud.name, (x, y, z), category))
        for rows in self._rows.values():
            rows.append(0)
        for field, array in arrays.items():
            self.extend(field, array)

    def extend(self, field: str, array: np.ndarray) -> None:
        """Appends rows to a field of the last cloud, for a `projection` too large to hold."""
        row = self._types[field]
        if array.shape[1:] != row.shape:
            raise ValueError(f"Rows of {field} must have shape {row.shape}, got {array.shape[1:]}.")
        if field not in self._files:
            file = (self._folder / f"{field}.bin").open("wb")
            self._files[field] = self._cleanup.enter_context(file)
        content = np.ascontiguousarray(array, row.base).data
        self._files[field].write(content)
        self._digests[field].update(content)
        self._rows[field][-1] += len(array)

    def commit(self, manifest: Manifest) -> Dataset:
        """Makes the clouds durable, then replaces any older data in one step."""
        rows = {field: counts for field, counts in self._rows.items() if any(counts)}
        described = dataclasses.asdict(dataclasses.replace(manifest, notes=()))
        described = {key: value for key, value in described.items() if key not in _NOT_IDENTITY}
        digests = {field: self._digests[field].hexdigest() for field in rows}
        own = {field: counts for field, counts in rows.items() if field in _ROWS}
        identity = json.dumps([described, self._clouds, own, [*map(digests.get, own)]]).encode()
        index = _Index(
            fingerprint=hashlib.sha256(identity).hexdigest(),
            arrays=self._folder.name,
            manifest=manifest,
            names=[name for name, _, _ in self._clouds],
            origins=[origin for _, origin, _ in self._clouds],
            categories=[category for _, _, category in self._clouds],
            rows=rows,
            extras={f: (self._types[f].base.str, digests[f]) for f in rows if f not in own},
        )
        if not _is_consistent(index):
            raise ValueError("Clouds need distinct names, and splits may list only those.")
        shutil.rmtree(self.scratch)
        draft = self._folder / MANIFEST
        with draft.open("wb") as text:
            text.write(json.dumps({_MARKER: FORMAT, **dataclasses.asdict(index)}).encode())
            for file in (*self._files.values(), text):
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self._path / MANIFEST)
        return Dataset(self._path, index)

    def _check_destination(self) -> None:
        if not self._path.exists() or is_prepared(self._path):
            return
        if self._path.is_dir():
            names = {entry.name for entry in self._path.iterdir()} - {_LOCK, "lost+found"}
            if not names or any(map(_ARRAYS.fullmatch, names)):
                return
        raise UserError(
            f"{self._path} exists and is not prepared data, so it is left alone. "
            "Give a new or empty folder as --data_dir, or --overwrite to write among its files."
        )

    def _remove_unused_arrays(self) -> None:
        in_use = (_read_manifest(self._path) or {}).get("arrays")
        for entry in self._path.iterdir():
            if _ARRAYS.fullmatch(entry.name) and entry.name != in_use:
                shutil.rmtree(entry, ignore_errors=True)

    def _remove_if_empty(self) -> None:
        if {entry.name for entry in self._path.iterdir()} <= {_LOCK}:
            with contextlib.suppress(OSError):  # A mount point cannot be removed.
                (self._path / _LOCK).unlink(missing_ok=True)
                self._path.rmdir()


def write_dataset(path: str | Path, clouds: Iterable[Cloud], manifest: Manifest) -> Dataset:
    """Stores `clouds`, where the manifest is known beforehand."""
    with Writer(path) as writer:
        for cloud in clouds:
            writer.add(cloud)
        return writer.commit(manifest)


def _read_manifest(path: Path) -> dict[str, Any] | None:
    """The folder's manifest as JSON, or None if it has none of ours."""
    try:
        content = json.loads((path / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) and _MARKER in content else None


def _is_consistent(index: _Index) -> bool:
    names = set(index.names)
    columns: list[list[Any]] = [index.names, index.origins, index.categories, *index.rows.values()]
    return (
        all(len(column) == len(names) for column in columns)
        and {"xyz"} <= index.rows.keys() <= {*_ROWS, *index.extras}
        and all(
            kind in _EXTRA_TYPES and name == fields.spelt(name)
            for name, (kind, _) in index.extras.items()
        )
        and all(names.issuperset(split) for split in index.manifest.splits.values())
    )
