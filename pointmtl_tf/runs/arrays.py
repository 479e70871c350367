"""A run on clouds that are in memory: what `pointmtl_tf.train` does."""

import dataclasses
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pointmtl_tf import files, paths, records
from pointmtl_tf.config import Options, catalogue
from pointmtl_tf.data import store, tasks
from pointmtl_tf.data.folder import conversion
from pointmtl_tf.data.io import npy
from pointmtl_tf.errors import UserError
from pointmtl_tf.recipes.choice import Choice
from pointmtl_tf.runs import pipeline

Clouds = Iterable[Mapping[str, Any]]
_PREPARING = ("task", "classes", "ignore", "val_fraction", "units", "up")


def train(
    clouds: Clouds, val: Clouds | None, run_dir: Path | None, flags: dict[str, Any]
) -> tuple[records.Run, Options]:
    """Prepares the clouds into the run's own folder and completes it; see `pointmtl_tf.train`."""
    preparing = {name: flags.pop(name) for name in _PREPARING if name in flags}
    options = Options(**{name: flags.pop(name) for name in Options().values().keys() & flags})
    model, recipe, start = (flags.pop(name, None) for name in ("model", "recipe", "init_from"))
    start = records.folder_of(start, flags.pop("pretrained", None), "init_from")
    validate = flags.pop("validate", False)
    choice = Choice(model and catalogue.introduce(model), recipe, start, flags, validate)
    splits = {"train": _as_list(clouds), "val": _as_list(val or [])}
    with files.scratch((run_dir or paths.home() / "runs" / "new").absolute().parent) as scratch:
        dataset = _prepared(splits, scratch, preparing)
        card = pipeline.card_for(choice, dataset, stored=records.stored_in(run_dir))
        path = pipeline.folder_for(card, run_dir)
        card = dataclasses.replace(card, data_dir=str((path / "data").resolve()))
        if not (path / "data").exists():
            with records.claim(path, card, options.overwrite):
                shutil.move(dataset.path, path / "data")
    run = pipeline.complete(path, card, store.open_dataset(path / "data"), options)
    return run or records.open_run(path), options


def _as_list(clouds: Clouds | Mapping[str, Any]) -> list[Mapping[str, Any]]:
    listed = [clouds] if isinstance(clouds, Mapping) else list(clouds)
    for number, cloud in enumerate(listed):
        if not isinstance(cloud, Mapping) or "xyz" not in cloud:
            raise UserError(f"Cloud {number} must be a dict with 'xyz' and its labels.")
    return listed


def _prepared(
    splits: dict[str, list[Mapping[str, Any]]], scratch: Path, flags: dict[str, Any]
) -> store.Dataset:
    """The arrays go through files, so that they are treated exactly as files are."""
    if not splits["train"]:
        raise UserError("There are no clouds to train on.")
    first = splits["train"][0]
    whole = np.ndim(first.get("labels", first.get("label"))) == 0 and {"label", "labels"} & set(
        first
    )
    task = tasks.named(
        flags.pop("task", "shape" if whole else "part" if "category" in first else "scene")
    )
    classes = flags.pop("classes", None)
    names = dict(classes.items() if isinstance(classes, Mapping) else enumerate(classes or ()))
    groups: dict[Any, int] = {}
    for split, clouds in splits.items():
        for number, cloud in enumerate(clouds):
            arrays = {name: np.asarray(array) for name, array in cloud.items() if array is not None}
            group = arrays.pop("category", np.array("object")).item()
            if not task.PER_POINT:
                group = _label_of(arrays, f"Cloud {number} of {split}")
            folder = f"{groups.setdefault(group, len(groups))}" * task.OBJECTS
            path = scratch / "raw" / split / folder / f"cloud_{number:06}.npz"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                npy.write(file, arrays)
    if task.PER_POINT:
        flags["classes"] = [f"{label_id}:{name}" for label_id, name in names.items()]
    named = {
        str(number): names.get(key, key) if not task.PER_POINT else key
        for key, number in groups.items()
    }
    ids = {
        str(named[str(n)]): key
        for key, n in groups.items()
        if isinstance(key, int) and not task.PER_POINT
    }
    try:
        return conversion.convert(
            scratch / "raw",
            scratch / "data",
            1,
            task.NAME,
            **flags,
            groups=conversion.Groups({key: str(name) for key, name in named.items()}, ids),
            skip_bad_files=False,
        )
    except UserError as error:
        raise UserError(str(error).replace(f"{scratch}/raw/", "").replace(".npz", "")) from error


def _label_of(arrays: dict[str, np.ndarray], name: str) -> int | str:
    label = arrays.pop("labels", arrays.pop("label", None))
    if label is None or label.size != 1:
        raise UserError(f"{name} needs one 'label', a class's number or name.")
    return label.item()
