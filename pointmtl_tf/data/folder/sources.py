"""The cloud files of a folder: finding them, and reading their points and label ids."""

import contextlib
import dataclasses
import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointmtl_tf.data import converter, geometry, io, las_classes, survey
from pointmtl_tf.data import fields as input_fields
from pointmtl_tf.data.cloud import Cloud, relabel
from pointmtl_tf.data.io import fields, table
from pointmtl_tf.data.tasks import Task
from pointmtl_tf.errors import UserError

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
NOT_CLOUDS = re.compile(r"(readme|licen[cs]e|notes|classes|class_names)\.txt", re.IGNORECASE)
LABEL_FILES = (".labels", ".seg")
warn = logging.getLogger("pointmtl_tf").warning


class Options(NamedTuple):
    """How the files are read.

    Attributes:
        task: What is labelled.
        reading: What the user says of the files.
        noise_ids: The ids of LAS files that are noise.
        extras: The other fields to read, with the type in which each is stored; None for all.
    """

    task: type[Task]
    reading: io.Reading
    noise_ids: frozenset[int]
    extras: Mapping[str, str] | None = None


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
    # For each other field: its least and greatest value, and whether all are whole.
    extras: dict[str, tuple[float, float, bool]] = dataclasses.field(default_factory=dict)
    summary: io.Summary = dataclasses.field(default_factory=io.Summary)
    noise: int = 0  # Points that are withheld or classed as noise.
    problem: str = ""  # Why it cannot be used.
    scan: survey.Survey | None = None
    scale: survey.Scale | None = None
    category: int | None = None
    labels: dict[int, int] = dataclasses.field(default_factory=dict)  # By id.


def find_sources(raw_dir: Path, data_dir: Path, task: type[Task]) -> list[Source]:
    """The cloud files, with the split and group that their folders give them."""
    root, paths = raw_dir.parent, [raw_dir]
    if not (raw_dir.is_file() and raw_dir.suffix.lower() in io.SUFFIXES):
        converter.check_folder(raw_dir)
        root, paths = raw_dir, converter.files(raw_dir, "**/*")
    if data_dir.resolve() != raw_dir.resolve():  # It may lie inside, and hold scratch files.
        paths = [path for path in paths if not path.resolve().is_relative_to(data_dir.resolve())]
    sources = []
    for path in paths:
        is_cloud = path.suffix.lower() in io.SUFFIXES and path.is_file()
        if not is_cloud or NOT_CLOUDS.fullmatch(path.name):
            continue
        relative = path.relative_to(root)
        folders = relative.parts[:-1]
        split = next((SPLITS[f.lower()] for f in folders if f.lower() in SPLITS), "train")
        group = next((f for f in folders if f.lower() not in SPLITS), "")
        if not (task.PER_POINT or group):
            raise UserError(f"{path} is in no class folder; shapes go in {root}/CLASS/.")
        group = (group or "object") if task.OBJECTS else ""
        sources.append(Source(path, relative.as_posix(), split, group))
    if not sources:
        raise UserError(f"{raw_dir} holds no point clouds ({', '.join(io.SUFFIXES)}).")
    return sources


def check(options: Options, source: Source) -> Source:
    """Looks at the top of a file, which costs little and shows most faults."""
    with _noting_problem(source):
        source.summary = io.inspect(source.path, options.reading)
        if _label_file(options, source):
            source.summary = dataclasses.replace(source.summary, standard_ids=False)
    return source


def inspect(options: Options, source: Source) -> Source:
    """Reads a file for the first time, to learn its ids, fields and density."""
    with _noting_problem(source):
        if not options.task.PER_POINT:
            shape = read_whole(options, source)
            _note_extras(shape, source)
            source.digest = hashlib.sha256(geometry.to_unit_ball(shape.xyz).tobytes()).hexdigest()
            source.fields = frozenset(shape.point_arrays())
        else:
            _inspect_points(options, source)
    return source


def read_chunks(options: Options, source: Source) -> Iterator[tuple[Cloud, np.ndarray | None]]:
    """A file's points with their ids, less its noise, which is counted in `source.noise`."""
    source.noise = 0
    for chunk in _with_ids(options, source):
        noise = las_classes.is_noise(
            chunk, options.noise_ids if source.summary.standard_ids else ()
        )
        source.noise += int(noise.sum())
        if not noise.any():
            yield chunk.cloud, chunk.ids
        elif len(rows := np.flatnonzero(~noise)):
            yield chunk.cloud.take(rows), None if chunk.ids is None else chunk.ids[rows]


def read_whole(options: Options, source: Source) -> Cloud:
    """The points of a shape to classify."""
    reading, convert = _with_extras(options, source)
    return convert(io.sample_shape(source.path, reading))


def extras_to_store(sources: list[Source]) -> dict[str, str]:
    """The other fields that all files have and that vary, with the smallest type for each."""
    kinds = {}
    for name in (name for name in sources[0].extras if all(name in s.extras for s in sources)):
        lows, highs, whole = zip(*(source.extras[name] for source in sources), strict=True)
        if min(lows) < max(highs):
            counts = all(whole) and min(lows) >= 0 and max(highs) < 1 << 16
            kinds[name] = ("u1" if max(highs) < 1 << 8 else "u2") if counts else "f4"
    return kinds


def _with_extras(options: Options, source: Source) -> tuple[io.Reading, Callable[[Cloud], Cloud]]:
    """How to read a file with its other fields, and what gives those their names and types."""
    names, kinds = input_fields.in_file(source.summary.extras, options.extras), options.extras or {}

    def convert(cloud: Cloud) -> Cloud:
        extras = input_fields.renamed(cloud, names).extras
        typed = {
            name: own.astype(kinds.get(name, "f4"), copy=False) for name, own in extras.items()
        }
        return dataclasses.replace(cloud, extras=typed)

    return dataclasses.replace(options.reading, extras=[*names.values()]), convert


def _note_extras(cloud: Cloud, source: Source) -> None:
    for name, values in cloud.extras.items():
        low, high, whole = source.extras.get(name, (np.inf, -np.inf, True))
        whole = whole and bool((values == np.rint(values)).all())
        source.extras[name] = (min(low, values.min()), max(high, values.max()), whole)


def _label_file(options: Options, source: Source) -> Path | None:
    beside = (path for path in map(source.path.with_suffix, LABEL_FILES) if path.is_file())
    return None if options.reading.label_field else next(beside, None)


def _with_ids(options: Options, source: Source) -> Iterator[io.Chunk]:
    """A file's chunks, with the ids of a label file beside it if there is one."""
    path, beside = source.path, _label_file(options, source)
    reading, convert = _with_extras(options, source)
    chunks = (chunk._replace(cloud=convert(chunk.cloud)) for chunk in io.scan(path, reading))
    if beside is None:
        yield from chunks
        return
    ids = fields.whole_ids(beside, "the label", table.read(beside, width=1)[:, 0])
    start = 0
    for chunk in chunks:
        start += len(chunk.cloud)
        if start <= len(ids):
            yield chunk._replace(ids=ids[start - len(chunk.cloud) : start])
    if start != len(ids):
        raise UserError(f"{beside} has {len(ids):,} labels for the {start:,} points of {path}.")


@contextlib.contextmanager
def _noting_problem(source: Source) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        source.problem = str(error)
    except MemoryError:
        source.problem = f"{source.path} does not fit in memory; only LAS and LAZ are streamed."


def _inspect_points(options: Options, source: Source) -> None:
    digest, origins, labelled = hashlib.sha256(), [], True

    def chunks() -> Iterator[tuple[Cloud, np.ndarray]]:
        nonlocal labelled
        for cloud, ids in read_chunks(options, source):
            if ids is None and source.split != "test":
                raise UserError(
                    f"{source.path} has no labels. Name their field with --label_field, or a "
                    "table's columns with --columns=x,y,z,label; or move the file into test/."
                )
            labelled = ids is not None
            origins.append(cloud.origin)
            digest.update(cloud.xyz.tobytes() + repr(cloud.origin).encode())
            source.fields = frozenset(cloud.point_arrays())
            _note_extras(cloud, source)
            yield cloud, np.zeros(len(cloud), np.int64) if ids is None else ids
        if not origins:
            raise UserError(f"All points of {source.path} are withheld or classed as noise.")

    scan = survey.take(chunks())
    source.digest = digest.hexdigest()
    if source.summary.standard_ids and scan.label_ids == {0}:
        if source.split != "test":
            raise UserError(f"{source.path} was never classified. Move it into test/, or away.")
    elif labelled:
        source.label_ids = scan.label_ids - {io.NO_LABEL}
    if not options.task.OBJECTS:
        if survey.is_in_degrees(scan, origins[0]):
            raise UserError(
                f"{source.path} seems to be in degrees, and states no coordinate system by which "
                "to convert them. Project it to metres."
            )
        source.scan, source.scale = survey.thinned(scan), survey.measure(scan)


def without_copies(sources: list[Source]) -> list[Source]:
    """Drops files that repeat another's points, since one could land on each side of the split."""
    first: dict[str, Source] = {}
    # The shorter name is the original of `scan.labelled.laz` or `scan (1).laz`.
    for source in sorted(sources, key=lambda source: (source.split != "train", len(source.name))):
        if (kept := first.setdefault(source.digest, source)) is not source:
            warn("%s has the same points as %s, and is left out.", source.path, kept.path)
    return [source for source in sources if first[source.digest] is source]


def labelled_chunks(options: Options, source: Source) -> Iterator[Cloud]:
    """A file's chunks with their final labels."""
    for cloud, ids in read_chunks(options, source):
        labels = relabel(ids, source.labels) if ids is not None and source.label_ids else None
        yield dataclasses.replace(cloud, labels=labels)
