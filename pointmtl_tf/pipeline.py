"""A run from start to end: train, evaluate, export and report, skipping what is done."""

import dataclasses
import gc
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pointmtl_tf import runs
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.errors import UserError
from pointmtl_tf.options import Options
from pointmtl_tf.reports import run_report


def complete(path: Path, card: runs.Card, dataset: Dataset, options: Options) -> runs.Run | None:
    """Finishes the run in `path`. Of several hosts, all but the first only train and get None."""
    print(f"Run folder: {path}", file=sys.stderr, flush=True)
    if not _is_first_host():
        if (path / runs.CARD).exists():
            runs.check_same(runs.open_run(path), card)
        _train(runs.Run(path, card), dataset, options, writer=False)
        return None
    with runs.claim(path, card) as run:
        _train(run, dataset, options, writer=True)
        if not (run.metrics.exists() and run.export.exists()):
            _evaluate_and_export(run, dataset, options)
        run_report.write(run)
    return run


def evaluate_on(
    run: runs.Run, dataset: Dataset, splits: Sequence[str] | None, options: Options
) -> runs.Run:
    """Scores a trained model. Results on other data or splits get a folder of their own."""
    trained, data = run.card, dataset.manifest
    if (data.task, data.classes, data.categories) != (
        trained.data.task,
        trained.data.classes,
        trained.data.categories,
    ):
        raise UserError(
            f"The model knows the {trained.data.task} classes {', '.join(trained.data.classes)}, "
            f"and {dataset.path} has the {data.task} classes {', '.join(data.classes)}."
        )
    recipe = trained.recipe.replace(test_splits=tuple(splits or trained.recipe.test_splits))
    runs.check_fields(recipe, dataset.fields, str(dataset.path))
    dataset.clouds(*recipe.test_splits)
    scored = run
    own_data = dataset.fingerprint == trained.fingerprint
    if not own_data or recipe != trained.recipe or run.path.name == runs.EXPORT_EXTRAS:
        reason = "It is scored on other data than it was trained with."
        other = dataclasses.replace(data, splits={}, submission={}, shortfalls={"all": (reason,)})
        card = dataclasses.replace(trained, recipe=recipe, data=trained.data if own_data else other)
        name = "-".join([data.dataset, *recipe.test_splits, dataset.fingerprint[:8]])
        parent = run.path.parent if run.path.name == runs.EXPORT_EXTRAS else run.path
        scored = runs.Run(parent / "evaluations" / name, card)
    from pointmtl_tf import evaluate, predict

    evaluate.evaluate(predict.Predictor.load(run, options), scored, dataset)
    run_report.write(scored)
    return scored


def _train(run: runs.Run, dataset: Dataset, options: Options, writer: bool) -> None:
    if not run.weights.exists():
        from pointmtl_tf.training.loop import Trainer

        Trainer(run, dataset, options, writer).train()
        gc.collect()  # Frees the optimizer's device memory.


def _evaluate_and_export(run: runs.Run, dataset: Dataset, options: Options) -> None:
    from pointmtl_tf import evaluate, export, predict

    predictor = predict.Predictor.load(run, options)
    if not run.metrics.exists():
        evaluate.evaluate(predictor, run, dataset)
    if not run.export.exists():
        print("Exporting, then checking the export against the model.", file=sys.stderr, flush=True)
        batch = predictor.first_batch(dataset.clouds(*run.card.recipe.test_splits))
        export.export(predictor, run, run.export, batch=batch)


def _is_first_host() -> bool:
    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    first = "chief" if "chief" in config.get("cluster", {}) else "worker"
    task = config.get("task", {})
    return task.get("type", first) == first and task.get("index", 0) == 0
