"""The cloud files of a folder: finding them, and reading their points and label ids."""

import dataclasses
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointmtl_tf.data import converter, io, survey
from pointmtl_tf.data.cloud import IGNORED, Cloud, Task
from pointmtl_tf.data.io import fields, las, table
from pointmtl_tf.errors import UserError

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
NOT_CLOUDS = re.compile(r"(readme|licen[cs]e|notes|classes|class_names)\.txt", re.IGNORECASE)
LABEL_FILES = (".labels", ".seg")
warn = logging.getLogger("pointmtl_tf").warning


class Options(NamedTuple):
    """How the files are read."""

    task: Task
    columns: Sequence[str] | None
    label_field: str | None


@dataclasses.dataclass
class Source:
    """A file, what a first reading found in it, and what is decided about it."""

    path: Path
    name: str
    split: str
    group: str  # The class of a shape, or the category of a part.
    digest: str = ""
    fields: frozenset[str] = frozenset()
    label_ids: frozenset[int] = frozenset()
    scan: survey.Survey | None = None
    scale: survey.Scale | None = None
    category: int | None = None
    labels: dict[int, int] = dataclasses.field(default_factory=dict)  # By id.


def find_sources(raw_dir: Path, data_dir: Path, task: Task) -> list[Source]:
    """The cloud files, with the split and group that their folders give them."""
    root, paths = raw_dir.parent, [raw_dir]
    if not (raw_dir.is_file() and raw_dir.suffix.lower() in io.SUFFIXES):
        converter.check_folder(raw_dir)
        root, paths = raw_dir, converter.files(raw_dir, "**/*")
    if data_dir.resolve() != raw_dir.resolve():  # It may lie inside, and hold scratch files.
        paths = [path for path in paths if not path.resolve().is_relative_to(data_dir.resolve())]
    sources = []
    for path in paths:
        is_cloud = path.suffix.lower() in (*io.SUFFIXES, ".e57") and path.is_file()
        if not is_cloud or NOT_CLOUDS.fullmatch(path.name):
            continue
        relative = path.relative_to(root)
        folders = relative.parts[:-1]
        split = next((SPLITS[f.lower()] for f in folders if f.lower() in SPLITS), "train")
        group = next((f for f in folders if f.lower() not in SPLITS), "")
        if task == "shape" and not group:
            raise UserError(f"{path} is in no class folder; shapes go in {root}/CLASS/.")
        group = "" if task == "scene" else group or "object"
        sources.append(Source(path, relative.as_posix(), split, group))
    if not sources:
        raise UserError(f"{raw_dir} holds no point clouds ({', '.join(io.SUFFIXES)}).")
    return sources


def read_chunks(options: Options, source: Source) -> Iterator[tuple[Cloud, np.ndarray | None]]:
    """A file's points with their ids, from a label file beside it if there is one."""
    path = source.path
    beside = next((p for p in map(path.with_suffix, LABEL_FILES) if p.is_file()), None)
    if beside is None or options.label_field:
        yield from io.read_labelled_chunks(path, options.columns, options.label_field)
        return
    ids = fields.whole_ids(beside, "the label", table.read(beside, width=1)[:, 0])
    start = 0
    for cloud in io.read_chunks(path, options.columns):
        start += len(cloud)
        if start <= len(ids):
            yield cloud, ids[start - len(cloud) : start]
    if start != len(ids):
        raise UserError(f"{beside} has {len(ids):,} labels for the {start:,} points of {path}.")


def inspect(options: Options, source: Source) -> Source:
    """Reads a file for the first time, to learn its ids, fields and density."""
    digest, found, labelled = hashlib.sha256(), set[str](), True

    def chunks() -> Iterator[tuple[Cloud, np.ndarray]]:
        nonlocal labelled
        for cloud, ids in read_chunks(options, source):
            if ids is None and source.split != "test":
                raise UserError(
                    f"{source.path} has no labels. Name their field with --label_field, or a "
                    "table's columns with --columns=x,y,z,label; or move the file into test/."
                )
            labelled = ids is not None
            digest.update(cloud.xyz.tobytes() + repr(cloud.origin).encode())
            found.update(cloud.point_arrays())
            yield cloud, np.zeros(len(cloud), np.int64) if ids is None else ids

    if options.task == "shape":
        shape = io.read_shape(source.path, options.columns)
        source.digest = hashlib.sha256(shape.xyz.tobytes()).hexdigest()
        source.fields = frozenset(shape.point_arrays())
        return source
    scan = survey.take(chunks())
    source.digest, source.fields = digest.hexdigest(), frozenset(found)
    never_classified = scan.label_ids == {0} and source.path.suffix.lower() in las.SUFFIXES
    if labelled and not (never_classified and source.split == "test"):
        source.label_ids = scan.label_ids
    if options.task == "scene":
        source.scan, source.scale = survey.thinned(scan), survey.measure(scan)
    return source


def without_copies(sources: list[Source]) -> list[Source]:
    """Drops files that repeat another's points, since one could land on each side of the split."""
    first: dict[str, Source] = {}
    # The shorter name is the original of `scan.labelled.laz` or `scan (1).laz`.
    for source in sorted(sources, key=lambda source: (source.split != "train", len(source.name))):
        if (kept := first.setdefault(source.digest, source)) is not source:
            warn("%s has the same points as %s, and is left out.", source.path, kept.path)
    return [source for source in sources if first[source.digest] is source]


def to_labels(source: Source, ids: np.ndarray | None) -> np.ndarray | None:
    """Labels from a file's own ids."""
    if ids is None or not source.label_ids:
        return None
    present, inverse = np.unique(ids, return_inverse=True)
    return np.array([source.labels.get(i, IGNORED) for i in present.tolist()], np.int16)[inverse]


def labelled_chunks(options: Options, source: Source) -> Iterator[Cloud]:
    """A file's chunks with their final labels."""
    for cloud, ids in read_chunks(options, source):
        yield dataclasses.replace(cloud, labels=to_labels(source, ids))
