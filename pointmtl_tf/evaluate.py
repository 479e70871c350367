"""Scoring a model on every point of a split, and writing benchmark submissions."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointmtl_tf import files, metrics, progress, protocol, runs
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.errors import UserError
from pointmtl_tf.predict import Prediction, Predictor

_PREVIEWS = {"scene": 3, "part": 6, "shape": 0}
_PREVIEW_POINTS = 80_000
_CHUNK = 1 << 22


def evaluate(predictor: Predictor, run: runs.Run, dataset: Dataset) -> None:
    """Writes the run's `metrics.json`, its previews, and a submission if the data has one."""
    recipe, data = run.card.recipe, dataset.manifest
    clouds = dataset.clouds(*recipe.test_splits)
    previews: runs.Arrays = {}
    result = _score(
        _predict(predictor, clouds, "Evaluating"), data, _to_show(clouds, data), previews
    )
    if votes := getattr(recipe.sampling, "test_votes", 0):
        voted = _score(_predict(predictor, clouds, "Voting", votes), data, [], {})
        result["voted"] = {k: v for k, v in voted.items() if isinstance(v, float)}
    if hidden := [cloud for cloud in dataset.clouds(*data.splits) if cloud.name in data.submission]:
        predictions = _predict(predictor, hidden, "Labelling the hidden test set")
        _write_submission(run.path / "submission.zip", predictions, data)
        result["submission"] = "submission.zip"
    runs.write_arrays(run.previews, previews)
    runs.write_json(run.metrics, {**protocol.describe(run.card), "clouds": len(clouds), **result})


def _predict(
    predictor: Predictor, clouds: Sequence[Cloud], title: str, votes: int = 0
) -> Iterator[Prediction]:
    with progress.bar(title, "clouds") as show:
        for done, prediction in enumerate(predictor.label(clouds, votes), 1):
            show(done, len(clouds))
            yield prediction


def _score(
    predictions: Iterator[Prediction], data: Manifest, shown: list[str], previews: runs.Arrays
) -> dict[str, Any]:
    size, names = len(data.classes), list(data.categories)
    total = np.zeros((size, size), np.int64)
    shapes: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for prediction in predictions:
        cloud = prediction.cloud
        truth = cloud.labels if cloud.projection is None else cloud.source_labels
        if data.task == "shape" and cloud.category is not None:
            truth = np.array([cloud.category])
        if truth is None:
            raise UserError(f"{cloud.name} has no labels, so it cannot be scored.")
        matrix = metrics.confusion(truth, _source_rows(prediction), size)
        total += matrix
        if data.task == "part" and matrix.any():
            name = names[cloud.category or 0]
            shapes[name].append(metrics.shape_scores(matrix, data.categories[name]))
        if cloud.name in shown:
            previews |= _preview(prediction, shown.index(cloud.name))
    if not total.any():
        raise UserError("No point of the test split has a label.")
    result = metrics.scores(total, data.classes)
    if data.task == "part":
        del result["miou_present"]
        result |= metrics.part_scores(shapes)
    return {**result, "scored": int(total.sum()), "confusion": total.tolist()}


def _source_rows(prediction: Prediction) -> np.ndarray:
    """The labels of the rows of the source file, where the cloud is stored on a grid."""
    projection = prediction.cloud.projection
    return prediction.labels if projection is None else prediction.labels[projection]


def _to_show(clouds: Sequence[Cloud], data: Manifest) -> list[str]:
    """Clouds spread evenly over the split or its categories, whatever they score."""
    if data.task == "part":
        clouds = list({cloud.category: cloud for cloud in clouds}.values())
    count = min(_PREVIEWS[data.task], len(clouds))
    return [clouds[(2 * i + 1) * len(clouds) // (2 * count)].name for i in range(count)]


def _preview(prediction: Prediction, number: int) -> runs.Arrays:
    cloud = prediction.cloud
    rows = np.random.default_rng(0).choice(len(cloud), min(len(cloud), _PREVIEW_POINTS), False)
    arrays = {"xyz": cloud.xyz, "rgb": cloud.rgb, "truth": cloud.labels}
    arrays["predicted"] = prediction.labels
    kept = {f"{number}/{name}": array[rows] for name, array in arrays.items() if array is not None}
    return {**kept, f"{number}/name": np.array(cloud.name)}


def _write_submission(path: Path, predictions: Iterator[Prediction], data: Manifest) -> None:
    """One text file for each cloud, with the benchmark's id of each source row on a line."""
    lines = np.array([b"%d\n" % label for label in data.label_ids])
    with files.replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for prediction in predictions:
            labels = _source_rows(prediction)
            with archive.open(data.submission[prediction.cloud.name], "w") as member:
                for start in range(0, len(labels), _CHUNK):
                    member.write(
                        lines[labels[start : start + _CHUNK]].tobytes().replace(b"\0", b"")
                    )
