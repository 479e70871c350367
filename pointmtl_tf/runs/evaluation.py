"""Scoring a trained run again, on its own data or on other data."""

import dataclasses
from collections.abc import Sequence

from pointmtl_tf import paths, records
from pointmtl_tf.config import Options
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.inference import intake, loading, truth
from pointmtl_tf.reports import run_report


def evaluate_on(
    run: records.Run, dataset: Dataset, splits: Sequence[str] | None, options: Options
) -> records.Run:
    """Scores a trained model. Results on other data or splits get a folder of their own."""
    card, data = run.card, dataset.manifest
    truth.check_overlap(data, card.data, str(dataset.path))
    splits = tuple(splits or _default_splits(card, dataset))
    clouds, own_data = dataset.clouds(*splits), card.is_of(dataset)
    as_trained = own_data and splits == card.recipe.test_splits
    is_export = run.path.name == records.EXPORT_EXTRAS
    loading.load_tensorflow()
    from pointmtl_tf.inference import scoring
    from pointmtl_tf.inference.predictor import Predictor

    predictor = Predictor.load(run, options)
    if as_trained and run.is_trained and not (is_export or run.is_pretrained):
        scoring.evaluate(predictor, run, dataset)
        run_report.write(run, options.overwrite)
        return run

    trained = run.read_profile(dataset if own_data else None)
    if not own_data:
        reasons = ["It is scored on other data than its run was given."]
        reasons += [] if trained else ["Its training data is gone, and may have held these clouds."]
        factor = data.metres / card.data.metres
        clouds = [intake.in_units(c, factor) for c in truth.translated(clouds, data, card.data)]
        described = dataclasses.replace(
            card.data, dataset=data.dataset, notes=data.notes, shortfalls={"all": (*reasons,)}
        )
        card = dataclasses.replace(card, data=described)
    name = "-".join([data.dataset, *splits, dataset.fingerprint[:8]])
    if not run.is_trained:
        name += "-unfinished"
        shortfalls = card.data.shortfalls.get("all", ())
        stopped = {"all": (*shortfalls, "Its training was stopped before the end.")}
        described = dataclasses.replace(card.data, shortfalls=card.data.shortfalls | stopped)
        card = dataclasses.replace(card, data=described)
    parent = run.path.parent if is_export else run.path
    if run.is_pretrained:
        parent = paths.home() / "runs" / f"pretrained-{run.path.name}"
    scored = records.Run(
        parent / "evaluations" / name,
        dataclasses.replace(card, recipe=card.recipe.replace(test_splits=splits)),
    )
    known = truth.class_table(data, card.data)
    extra = {"unknown_classes": [n for label, n in enumerate(data.classes) if label not in known]}

    def fit(cloud: Cloud) -> Cloud:
        return (
            cloud if own_data else intake.Intake(run.card, trained, options.allow_mismatch)(cloud)
        )

    # The official lists of a benchmark stand, even where they overlap.
    scoring.score(predictor, scored, clouds, None if as_trained else trained, extra, fit)
    run_report.write(scored, options.overwrite)
    return scored


def _default_splits(card: records.Card, dataset: Dataset) -> Sequence[str]:
    """The run's own test splits or, in data that lacks them, all that there are."""
    present = [split for split, names in dataset.manifest.splits.items() if names]
    own = card.recipe.test_splits
    return own if {split.partition(":")[0] for split in own} <= set(present) else present
