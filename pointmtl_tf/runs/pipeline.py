"""One run from start to end: train, evaluate, export and report, skipping what is done."""

import dataclasses
import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

from pointmtl_tf import paths, records
from pointmtl_tf.config import Options, Recipe, catalogue
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import loading
from pointmtl_tf.recipes.choice import Choice, resolve
from pointmtl_tf.reports import run_report
from pointmtl_tf.runs import extension


def card_for(
    choice: Choice, dataset: Dataset, base: Recipe | None = None, stored: records.Run | None = None
) -> records.Card:
    """The run that `choice` asks for.

    Args:
        choice: What was asked for.
        dataset: The data.
        base: The recipe of a table's row.
        stored: A run to resume. Its settings stand whatever the defaults have become, and those of
            `choice` must agree with them, but for a greater length once it has finished.
    """
    if stored:
        return _resumed(stored, choice, dataset)
    start = records.card_folder(Path(choice.init_from)) if choice.init_from else None
    return records.Card.of(recipe_for(choice, dataset, base), dataset, start)


def recipe_for(choice: Choice, dataset: Dataset, base: Recipe | None = None) -> Recipe:
    """The recipe of a new run; see `card_for`."""
    source = records.open_run(choice.init_from).card.recipe if choice.init_from else None
    if source and not choice.model:
        catalogue.require(source.model.kind)
    return resolve(choice, dataset.manifest, dataset.fields, base, source)


def folder_for(card: records.Card, run_dir: str | Path | None) -> Path:
    """`run_dir` or, by default, the folder under `runs` that holds the run or is to hold it."""
    return Path(run_dir or records.locate(paths.home() / "runs", [card])[0])


def complete(
    path: Path, card: records.Card, dataset: Dataset, options: Options
) -> records.Run | None:
    """Finishes the run in `path`. Of several hosts, all but the first only train and get None."""
    print(f"Run folder: {path}", file=sys.stderr, flush=True)
    if not _is_first_host():
        run = records.Run(path, records.same_as(records.stored_in(path), card))
        _train(run, dataset, options, writer=False)
        return None
    old = records.stored_in(path) if card.earlier_ends else None
    if old and old.card.earlier_ends == card.earlier_ends[:-1]:
        extension.reopen(old, card)
    with records.claim(path, card, options.overwrite) as run:
        run.read_profile(dataset)
        _train(run, dataset, options, writer=True)
        scored = run.metrics.exists()
        if not (scored and run.is_exported):
            _evaluate_and_export(run, dataset, options)
        if options.overwrite or not (scored and run.report.exists()):
            run_report.write(run, options.overwrite)
    return run


def _resumed(stored: records.Run, choice: Choice, dataset: Dataset) -> records.Card:
    card = stored.card
    catalogue.require(choice.model or card.recipe.model.kind)
    start = choice.init_from and str(records.card_folder(Path(choice.init_from)).resolve())
    for name, asked, own in (
        ("model", choice.model, card.model_name),
        ("recipe", choice.recipe, card.recipe.name),
        ("init_from", start, card.init_from),
    ):
        if asked not in (None, own):
            raise UserError(
                f"{stored.path} holds another run: the {name} was {own}, not {asked}. Give "
                "another --run_dir."
            )
    recipe = choice.applied_to(card.recipe, dataset.manifest)
    if extension.is_longer(stored, recipe) and not _cluster():
        stored = records.Run(stored.path, extension.extended(stored, recipe))
    else:
        extension.check_length(stored, recipe)
    asked_for = dataclasses.replace(
        card,
        recipe=recipe,
        fingerprint=dataset.fingerprint_with(card.recipe.inputs.arrays),
        data_dir=str(dataset.path.resolve()),
    )
    return records.same_as(stored, asked_for)


def _train(run: records.Run, dataset: Dataset, options: Options, writer: bool) -> None:
    if not run.is_trained:
        loading.load_tensorflow()
        from pointmtl_tf.training.loop import Trainer

        Trainer(run, dataset, options, writer).train()
        gc.collect()  # Frees the optimizer's device memory.


def _evaluate_and_export(run: records.Run, dataset: Dataset, options: Options) -> None:
    loading.load_tensorflow()
    from pointmtl_tf.inference import scoring
    from pointmtl_tf.inference.export import saving
    from pointmtl_tf.inference.predictor import Predictor

    predictor = Predictor.load(run, options)
    if not run.metrics.exists():
        scoring.evaluate(predictor, run, dataset)
    if not run.is_exported:
        print("Exporting, then checking the export against the model.", file=sys.stderr, flush=True)
        saving.export(predictor, run, run.export, overwrite=options.overwrite)


def _cluster() -> dict[str, Any]:
    return json.loads(os.environ.get("TF_CONFIG", "{}"))


def _is_first_host() -> bool:
    first = "chief" if "chief" in _cluster().get("cluster", {}) else "worker"
    task = _cluster().get("task", {})
    return task.get("type", first) == first and task.get("index", 0) == 0
