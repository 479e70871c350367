"""A folder of users' clouds, from its files to prepared data."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pointmtl_tf.data import converter, io, las_classes, metrics, parallel, store, tasks
from pointmtl_tf.data import fields as input_fields
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.data.folder.classes import assign_labels, parse_classes, parse_id
from pointmtl_tf.data.folder.sources import (
    Options,
    Source,
    check,
    extras_to_store,
    find_sources,
    inspect,
    warn,
    without_copies,
)
from pointmtl_tf.data.folder.splits import earlier_splits, hold_out_files
from pointmtl_tf.data.folder.writing import add_scenes, add_shapes
from pointmtl_tf.errors import UserError

MUCH_IGNORED = 0.05


class Groups(NamedTuple):
    """For folders of objects that stand for other names: those names, and any id of each name."""

    names: dict[str, str]
    ids: dict[str, int]


def convert(
    raw_dir: Path,
    data_dir: Path,
    workers: int | None = None,
    task: str = "scene",
    classes: Sequence[str] | None = None,
    ignore: Sequence[str | int] | None = None,
    val_fraction: float = 0.2,
    columns: Sequence[str] | None = None,
    label_field: str | None = None,
    units: str | None = None,
    up: str = "z",
    seed: int = 0,
    fields: Sequence[str] | None = None,
    groups: Groups | None = None,
    skip_bad_files: bool = True,
) -> store.Dataset:
    """Reads every cloud under `raw_dir` into `data_dir`; the flags describe the arguments.

    A bad file is named and left out. The rest are prepared, and then an error is raised.
    """
    if not 0 < val_fraction < 1:
        raise UserError(f"--val_fraction must be above 0 and below 1, got {val_fraction}.")
    kind = tasks.named(task)
    if not kind.PER_POINT and (classes or ignore or label_field):
        raise UserError("Shapes take their classes from folder names, not from label flags.")
    names, ignored = parse_classes(classes or ()), {parse_id(i, "ignore") for i in ignore or ()}
    if both := sorted(ignored & names.keys()):
        raise UserError(f"The id {both[0]} is in both --classes and --ignore.")
    reading = io.Reading(columns, label_field, units, up)
    wanted = None if fields is None else dict.fromkeys(map(input_fields.feature_name, fields), "f4")
    options, rule = (
        Options(kind, reading, las_classes.NOISE - names.keys(), wanted),
        (val_fraction, seed),
    )
    found = find_sources(raw_dir, data_dir, kind)
    if groups:
        for source in found:
            source.group = groups.names.get(source.group, source.group)
    with store.Writer(data_dir) as writer:
        sources = usable([check(options, source) for source in found], skip_bad_files)
        look = functools.partial(inspect, options)
        sources = usable(
            list(parallel.track("Reading", look, sources, workers, 64)), skip_bad_files
        )
        bad = {source.name for source in found} - {source.name for source in sources}
        sources = without_copies(sources)
        manifest = assign_labels(sources, kind, names, ignored)
        if groups and groups.ids:
            ids = tuple(groups.ids[name] for name in manifest.classes)
            manifest = dataclasses.replace(manifest, label_ids=ids)
        options = options._replace(extras=extras_to_store(sources))
        if absent := sorted({*(wanted or ())} - {*(options.extras or ())}):
            raise UserError(f"--fields names {absent[0]}, which some file lacks, or is constant.")
        hold_out_files(sources, rule, earlier_splits(data_dir, rule))
        if not kind.OBJECTS:
            manifest = add_scenes(writer, manifest, sources, options, val_fraction, workers)
        else:
            manifest = add_shapes(writer, manifest, sources, options, workers)
        warn_of_gaps(manifest, sources)
        notes = [*describe_classes(manifest), *manifest.notes]
        notes += (
            [f"Other fields, for --features: {', '.join(options.extras)}."]
            if options.extras
            else []
        )
        notes += [f"Files that could not be used: {converter.some(bad)}."] if bad else []
        dataset = writer.commit(dataclasses.replace(manifest, notes=tuple(notes), held_out=rule))
    warn_of_ignored(dataset)
    if bad:
        print(converter.summary(dataset))
        raise UserError(
            f"{len(bad)} of {len(found)} files could not be used: {converter.some(bad)}. The "
            f"others are prepared in {data_dir}."
        )
    return dataset


def usable(sources: list[Source], skip: bool) -> list[Source]:
    """Names the files that have a problem, and returns the others; raises if there are none."""
    problems = [source.problem for source in sources if source.problem]
    if len(problems) == len(sources) or (problems and not skip):
        raise UserError(problems[0])
    for source in sources:
        if source.problem:
            warn("Skipped: %s", source.problem)
    return [source for source in sources if not source.problem]


def describe_classes(manifest: Manifest) -> list[str]:
    """A line with the classes of scenes and their ids."""
    if tasks.named(manifest.task).OBJECTS:
        return []
    ids: dict[int, list[str]] = {}
    for label_id, label in manifest.labels_by_id().items():
        ids.setdefault(label, []).append(str(label_id))
    named = (f"{name} ({', '.join(ids[label])})" for label, name in enumerate(manifest.classes))
    return [f"Classes: {', '.join(named)}."]


def warn_of_ignored(dataset: store.Dataset) -> None:
    """Warns if many training points have no class, since a model must still give them one."""
    if not tasks.named(dataset.manifest.task).PER_POINT or "train" not in dataset.manifest.splits:
        return
    clouds = dataset.clouds("train")
    counts = metrics.count_labels((c.labels for c in clouds), len(dataset.manifest.classes))
    if (share := 1 - counts.sum() / sum(map(len, clouds))) > MUCH_IGNORED:
        warn(
            "%.0f%% of the training points are ignored. In new scans, such points will get one of "
            "your classes; to prevent that, make them a class, as in --classes=1:other.",
            100 * share,
        )


def warn_of_gaps(manifest: Manifest, sources: list[Source]) -> None:
    """Warns of fields that only some files have, and of classes that no training file has."""
    for field in ("rgb", "normals", "intensity"):
        lacking = [source.name for source in sources if field not in source.fields]
        if 0 < len(lacking) < len(sources) and (field != "normals" or not manifest.estimated):
            names = converter.some(lacking)
            warn("There is no %s in %s, so that field cannot be a feature.", field, names)
    training = [source for source in sources if source.split == "train"]
    if not tasks.named(manifest.task).PER_POINT:
        seen = {source.category for source in training}
    else:
        seen = {source.labels.get(i) for source in training for i in source.label_ids}
    if training and (
        unseen := [name for label, name in enumerate(manifest.classes) if label not in seen]
    ):
        warn("No training file has %s.", converter.some(unseen))
