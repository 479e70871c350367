"""Prepares a folder of your own labelled clouds, with z up.

    python data_prep/folder.py --raw_dir=scans --data_dir=data/scans --classes=2:ground,6:building

  --task=scene   RAW/*.laz             a label for each point of a scan
  --task=part    RAW/CATEGORY/*.ply    a label for each point of an object
  --task=shape   RAW/CLASS/*.off       a label for each object

Files may be LAS, LAZ, PLY, PCD, OFF, OBJ, XYZ, PTS, CSV, TXT, NPY or NPZ. Point labels come from a
field such as label or classification, or from NAME.labels or NAME.seg beside the file. Folders
named train, val and test fix the split. Without val, whole files are held out, or a strip of the
only scan.
"""

import dataclasses
import functools
import hashlib
import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from pointmtl_tf import command
from pointmtl_tf.data import converter, geometry, io, parallel, store, survey
from pointmtl_tf.data.cloud import IGNORED, Cloud, Manifest, Task
from pointmtl_tf.data.io import fields, las, npy, table
from pointmtl_tf.errors import UserError

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
NOT_CLOUDS = re.compile(r"(readme|licen[cs]e|notes|classes|class_names)\.txt", re.IGNORECASE)
LABEL_FILES = (".labels", ".seg")
MAX_CLASSES = 1000
MAX_TILE_POINTS = 4_000_000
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


class Piece(NamedTuple):
    """The part of a scan that becomes one stored cloud."""

    name: str
    split: str
    box: survey.Box


def convert(
    raw_dir: Path,
    data_dir: Path,
    workers: int | None = None,
    task: Task = "scene",
    classes: Sequence[str] | None = None,
    ignore: Sequence[str | int] | None = None,
    val_fraction: float = 0.2,
    columns: Sequence[str] | None = None,
    label_field: str | None = None,
    seed: int = 0,
) -> store.Dataset:
    """Reads every cloud under `raw_dir` into `data_dir`; the flags describe the arguments."""
    if not 0 < val_fraction < 1:
        raise UserError(f"--val_fraction must be above 0 and below 1, got {val_fraction}.")
    if task == "shape" and (classes or ignore or label_field):
        raise UserError("Shapes take their classes from folder names, not from label flags.")
    names, ignored = parse_classes(classes or ()), {parse_id(i, "ignore") for i in ignore or ()}
    if both := sorted(ignored & names.keys()):
        raise UserError(f"The id {both[0]} is in both --classes and --ignore.")
    options = Options(task, columns, label_field)
    sources = find_sources(raw_dir, data_dir, task)
    with store.Writer(data_dir) as writer:
        look = functools.partial(inspect, options)
        sources = without_copies(list(parallel.track("Reading", look, sources, workers, 64)))
        manifest = assign_labels(sources, task, names, ignored)
        hold_out_files(sources, val_fraction, np.random.default_rng(seed))
        if task == "scene":
            manifest = add_scenes(writer, manifest, sources, options, val_fraction, workers)
        else:
            manifest = add_shapes(writer, manifest, sources, options, workers)
        warn_of_gaps(manifest, sources)
        return writer.commit(manifest)


def parse_id(text: str | int, flag: str) -> int:
    """A label id from a flag."""
    try:
        return int(text)
    except ValueError:
        form = "2:ground,6:building" if flag == "classes" else "0,1"
        raise UserError(f"--{flag} has {text!r} for an id; write it as --{flag}={form}.") from None


def parse_classes(entries: Sequence[str]) -> dict[int, str]:
    """Names by id. Ids that share a name are merged into one class."""
    names: dict[int, str] = {}
    for entry in entries:
        number, _, name = entry.replace("=", ":").partition(":")
        if (label_id := parse_id(number, "classes")) in names:
            raise UserError(f"--classes names the id {label_id} twice.")
        names[label_id] = name.strip() or f"class_{label_id}"
    return names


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


def assign_labels(
    sources: list[Source], task: Task, names: dict[int, str], ignored: set[int]
) -> Manifest:
    """Gives each source its category and the label of each id; returns the manifest so far."""
    groups = sorted({source.group for source in sources})
    if task != "scene":
        for source in sources:
            source.category = groups.index(source.group)
    categories: dict[str, tuple[int, ...]] = {}
    if task == "shape":
        classes, label_ids = groups, list(range(len(groups)))
    else:
        classes, label_ids = [], []
        for group in groups:
            members = [source for source in sources if source.group == group]
            labels, start = {}, len(classes)
            for label_id in used_ids(members, names, ignored):
                name = names.get(label_id, f"{'part' if group else 'class'}_{label_id}")
                name = f"{group}_{name}" if len(groups) > 1 else name
                if name not in classes[start:]:
                    classes.append(name)
                    label_ids.append(label_id)
                labels[label_id] = classes.index(name, start)
            for source in members:
                source.labels = labels
            categories.update({group: tuple(range(start, len(classes)))} if group else {})
    if len(classes) < 2:
        raise UserError(
            f"Training needs at least two classes, and the files have only {classes[0]}."
        )
    return Manifest("folder", task, tuple(classes), {}, tuple(label_ids), categories)


def used_ids(sources: list[Source], names: dict[int, str], ignored: set[int]) -> list[int]:
    """The ids that become classes: in the order of `--classes`, or else ascending."""
    found = set[int]().union(*(source.label_ids for source in sources)) - ignored
    for source in sources if names else ():
        if unknown := sorted(source.label_ids - ignored - names.keys()):
            raise UserError(
                f"{source.path} has label ids that are in neither --classes nor --ignore: "
                f"{', '.join(map(str, unknown[:20]))}."
            )
    if not found:
        raise UserError(
            f"{sources[0].path} and the files beside it have no label that is not ignored."
        )
    if len(found) > MAX_CLASSES:
        raise UserError(
            f"The files have {len(found):,} different labels, and at most {MAX_CLASSES:,} are "
            "taken. If those are not the classes, name the right field with --label_field."
        )
    return [i for i in names if i in found] if names else sorted(found)


def hold_out_files(sources: list[Source], fraction: float, rng: np.random.Generator) -> None:
    """Moves whole files of each group to val, sparing where it can the last one with some id."""
    if not any(source.split == "train" for source in sources):
        raise UserError("All files are in val or test folders; there is none to train on.")
    if any(source.split == "val" for source in sources):
        return
    groups = defaultdict(list)
    for source in sources:
        if source.split == "train":
            groups[source.group].append(source)
    for members in groups.values():
        left = Counter(i for source in members for i in source.label_ids & source.labels.keys())
        wanted = min(max(1, round(fraction * len(members))), len(members) - 1)
        pool = [members[i] for i in rng.permutation(len(members))]
        for _ in range(wanted):
            spare = (s for s in pool if all(left[i] != 1 for i in s.label_ids))
            chosen = next(spare, pool[0])
            chosen.split = "val"
            left.subtract(chosen.label_ids)
            pool = [source for source in pool if source is not chosen]


def to_labels(source: Source, ids: np.ndarray | None) -> np.ndarray | None:
    """Labels from a file's own ids."""
    if ids is None or not source.label_ids:
        return None
    present, inverse = np.unique(ids, return_inverse=True)
    return np.array([source.labels.get(i, IGNORED) for i in present.tolist()], np.int16)[inverse]


def add_shapes(
    writer: store.Writer,
    manifest: Manifest,
    sources: list[Source],
    options: Options,
    workers: int | None,
) -> Manifest:
    """Stores objects, for either task on them."""
    if not any(source.split == "val" for source in sources):
        raise UserError("Validation needs a second file of some class, or files in a val folder.")
    read = functools.partial(read_shape, options)
    for shape in parallel.track("Writing", read, sources, workers, backlog=64):
        writer.add(shape)
    return dataclasses.replace(manifest, splits=by_split(sources))


def read_shape(options: Options, source: Source) -> Cloud:
    """An object in the unit ball. One with part labels keeps all its points."""
    if options.task == "shape":
        shape = io.read_shape(source.path, options.columns)
    else:
        shape = geometry.as_shape(joined(source.name, list(labelled_chunks(options, source))))
    return dataclasses.replace(shape, name=source.name, category=source.category)


def labelled_chunks(options: Options, source: Source) -> Iterator[Cloud]:
    """A file's chunks with their final labels."""
    for cloud, ids in read_chunks(options, source):
        yield dataclasses.replace(cloud, labels=to_labels(source, ids))


def joined(name: str, chunks: list[Cloud]) -> Cloud:
    """Chunks of one origin as one cloud, from its own minimum corner."""
    arrays = {f: np.concatenate([getattr(c, f) for c in chunks]) for f in chunks[0].point_arrays()}
    arrays["xyz"], corner = geometry.from_corner(arrays["xyz"])
    x, y, z = np.add(chunks[0].origin, corner).tolist()
    return Cloud.from_arrays(name, (x, y, z), arrays)


def by_split(items: Sequence[Source | Piece]) -> dict[str, tuple[str, ...]]:
    """The manifest's splits."""
    splits = {s: tuple(item.name for item in items if item.split == s) for s in SPLITS.values()}
    return {split: names for split, names in splits.items() if names}


def add_scenes(
    writer: store.Writer,
    manifest: Manifest,
    sources: list[Source],
    options: Options,
    val_fraction: float,
    workers: int | None,
) -> Manifest:
    """Stores scans. Each passes through scratch files, so that a large one is never held whole."""
    scale = survey.typical([source.scale for source in sources if source.scale])
    block, cell = survey.propose_sizes(scale)
    doubts = survey.doubts(scale)
    if any(s.path.suffix.lower() in las.SUFFIXES and las.is_in_feet(s.path) for s in sources):
        doubts.append("The scans are in feet. So are the sizes, and so must be the scans to label.")
    extent = " x ".join(f"{length:,.4g}" for length in scale.extent)
    notes = [f"A typical scan spans {extent}. Proposed sizes: blocks {block:g}, cells {cell:g}."]

    has_val = any(source.split == "val" for source in sources)
    plans = [plan(s, None if has_val or s.split != "train" else val_fraction) for s in sources]
    notes += [] if has_val else ["Validation is a strip along one side of the only training scan."]
    pieces = list(itertools.chain(*plans))
    folders = {piece.name: writer.scratch / str(i) for i, piece in enumerate(pieces)}
    jobs = [
        (dataclasses.replace(source, scan=None), [(p.box, folders[p.name]) for p in its_pieces])
        for source, its_pieces in zip(sources, plans, strict=True)
    ]
    origins = list(parallel.track("Cutting", functools.partial(cut, options), jobs, workers))
    parts = [(p.name, o, folders[p.name]) for ps, o in zip(plans, origins, strict=True) for p in ps]
    for cloud in parallel.track("Writing", finish_piece, parts, workers, backlog=2):
        writer.add(cloud)
    return dataclasses.replace(
        manifest,
        splits=by_split(pieces),
        notes=(*notes, *(f"Warning: {doubt}" for doubt in doubts)),
        block_size=block,
        cell_size=cell,
    )


def plan(source: Source, val_fraction: float | None) -> list[Piece]:
    """The pieces of a scan: a strip for validation if asked, and tiles if it is large."""
    scan = source.scan
    assert scan is not None
    boxes = {source.split: survey.EVERYWHERE}
    if val_fraction is not None:
        halves = survey.hold_out(scan, val_fraction)
        if halves is None:
            raise UserError(f"{source.path} is too small to cut for validation; add another scan.")
        boxes = dict(zip(("train", "val"), halves, strict=True))
    tiles = [
        (s, tile) for s, box in boxes.items() for tile in survey.tiles(scan, box, MAX_TILE_POINTS)
    ]
    if len(tiles) == 1:
        return [Piece(source.name, *tiles[0])]
    return [Piece(f"{source.name}/piece_{i}", *tile) for i, tile in enumerate(tiles, 1)]


def cut(
    options: Options, job: tuple[Source, list[tuple[survey.Box, Path]]]
) -> tuple[float, float, float]:
    """Deals a scan's points into a folder for each box; returns their origin."""
    source, boxes = job
    for number, chunk in enumerate(labelled_chunks(options, source)):
        for box, folder in boxes:
            folder.mkdir(exist_ok=True)
            part = chunk.take(survey.inside(chunk.xyz, box))
            with (folder / f"{number:08d}.npz").open("wb") as file:
                npy.write(file, part.point_arrays())
    return chunk.origin


def finish_piece(job: tuple[str, tuple[float, float, float], Path]) -> Cloud:
    """One stored cloud, from its scratch folder."""
    name, origin, folder = job
    chunks = []
    for path in sorted(folder.iterdir()):
        with np.load(path) as archive:
            chunks.append(Cloud.from_arrays(name, origin, dict(archive)))
        path.unlink()
    return joined(name, chunks)


def warn_of_gaps(manifest: Manifest, sources: list[Source]) -> None:
    """Warns of fields that only some files have, and of classes that no training file has."""
    for field in ("rgb", "normals", "intensity"):
        lacking = [source.name for source in sources if field not in source.fields]
        if 0 < len(lacking) < len(sources) and (field != "normals" or manifest.task == "scene"):
            warn("There is no %s in %s, so it cannot be used.", field, converter.some(lacking))
    training = [source for source in sources if source.split == "train"]
    if manifest.task == "shape":
        seen = {source.category for source in training}
    else:
        seen = {source.labels.get(i) for source in training for i in source.label_ids}
    if unseen := [name for label, name in enumerate(manifest.classes) if label not in seen]:
        warn("No training file has %s.", converter.some(unseen))


def main(argv: list[str] | None = None) -> None:
    """The command; `argv` starts with the program's name."""
    module = command.MODULE
    options: list[flags.FlagHolder] = [
        flags.DEFINE_enum(
            "task", "scene", ["scene", "part", "shape"], "What is labelled.", module_name=module
        ),
        flags.DEFINE_list(
            "classes",
            None,
            "Label ids and their names, as 2:ground,6:building. Ids with one name are merged. "
            "By default each id found is a class.",
            module_name=module,
        ),
        flags.DEFINE_list(
            "ignore",
            None,
            "Label ids whose points are neither trained on nor scored.",
            module_name=module,
        ),
        flags.DEFINE_float(
            "val_fraction", 0.2, "The share held out for validation.", module_name=module
        ),
        flags.DEFINE_list(
            "columns",
            None,
            "Names for the columns of text and NumPy tables, as x,y,z,r,g,b,label.",
            module_name=module,
        ),
        flags.DEFINE_string(
            "label_field",
            None,
            "The field that holds the labels, if it has an unusual name.",
            module_name=module,
        ),
        flags.DEFINE_integer("seed", 0, "Decides which files are held out.", 0, module_name=module),
    ]
    converter.run("folder", convert, __doc__, argv, options)


if __name__ == "__main__":
    main()
