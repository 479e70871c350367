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

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

from pointmtl_tf import command
from pointmtl_tf.data import converter, parallel, store
from pointmtl_tf.data.cloud import Manifest, Task
from pointmtl_tf.data.folder.classes import assign_labels, parse_classes, parse_id
from pointmtl_tf.data.folder.sources import (
    Options,
    Source,
    find_sources,
    inspect,
    warn,
    without_copies,
)
from pointmtl_tf.data.folder.splits import hold_out_files
from pointmtl_tf.data.folder.writing import add_scenes, add_shapes
from pointmtl_tf.errors import UserError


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
