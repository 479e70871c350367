"""A trained model for users' own clouds: arrays of any size in, their own label ids out."""

import dataclasses
import difflib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointmtl_tf import records
from pointmtl_tf.config import Options
from pointmtl_tf.data import fields, io, tasks
from pointmtl_tf.data.cloud import IGNORED, Cloud
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import intake
from pointmtl_tf.inference.predictor import Predictor
from pointmtl_tf.inference.tiles import TILE_POINTS, Scan
from pointmtl_tf.reports import run_report


class Labels(NamedTuple):
    """Each point's class index and its probability, and whether it was set aside as a stray."""

    classes: np.ndarray
    confidence: np.ndarray
    stray: np.ndarray


class TrainedModel:
    """What `pointmtl_tf.load` and `pointmtl_tf.train` return.

    Attributes:
        task: `scene`, `part` or `shape`.
        classes: The name of each label id.
        categories: For parts, the names that `category` may take.
    """

    def __init__(self, run: records.Run, options: Options | None = None) -> None:
        recipe = dataclasses.replace(
            run.card.recipe, sampling=run.card.recipe.sampling.for_any_order()
        )
        self.card = card = dataclasses.replace(run.card, recipe=recipe)
        self._run, self._task = run, tasks.named(card.data.task)
        self._read = fields.with_sources(recipe.inputs.arrays)
        own = records.Run(run.path, card)
        self._predictor = Predictor.load(own, options or Options(), singly=True)
        self.profile = run.read_profile()
        self.task = card.data.task
        self.classes = dict(zip(card.data.ids, card.data.classes, strict=True))
        self.categories = tuple(card.data.categories)

    @property
    def run_dir(self) -> Path:
        """The folder with its card and weights."""
        return self._run.path

    @property
    def scores(self) -> dict[str, Any]:
        """The run's `metrics.json`; empty for an export."""
        return self._run.read_metrics() if self._run.metrics.exists() else {}

    def __repr__(self) -> str:
        if self.scores:
            return run_report.summary(self._run).strip()
        return (
            f"{self.card.model_name} for {', '.join(self.card.data.classes)}, from {self.run_dir}"
        )

    def predict(self, xyz: Any, rgb: Any = None, **others: Any) -> np.ndarray:
        """The labels of `predict_with_confidence`."""
        return self.predict_with_confidence(xyz, rgb, **others)[0]

    def predict_with_confidence(
        self,
        xyz: Any,
        rgb: Any = None,
        *,
        category: str | None = None,
        units: str | None = None,
        up: str = "z",
        allow_mismatch: bool = False,
        **others: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels one whole cloud.

        Args:
            xyz: `[N, 3]`. Map coordinates need float64.
            rgb: `[N, 3]`, from 0 to 1, 255 or 65535.
            category: For parts, the shape's category, if the model knows several.
            units: That of `xyz`, such as `mm` or `ft`; by default that of the prepared data.
            up: The axis that points up.
            allow_mismatch: Label a cloud that is clearly unlike the training data.
            **others: `normals` `[N, 3]`; `intensity` and any other field of the model's, `[N]`.

        Returns:
            Label ids as in the training data, and the probability of each: `[N]`, or scalars
            for a model that classifies shapes. A point with no finite position gets -1 and 0.
        """
        self._check_spelling(others)
        cloud, placed = io.scan_arrays(xyz, io.Reading(units=units, up=up), rgb=rgb, **others)
        cloud = fields.renamed(cloud, fields.in_file(cloud.extras))
        found = self.label([cloud], category, allow_mismatch, in_metres=units is not None)
        ids = np.array(self.card.data.ids, np.int32)[found.classes]
        if not self._task.PER_POINT:
            return ids[0], found.confidence[0]
        labels, confidence = (
            np.full(len(placed), IGNORED, np.int32),
            np.zeros(len(placed), np.float32),
        )
        labels[placed], confidence[placed] = ids, found.confidence
        return labels, confidence

    def _check_spelling(self, given: Collection[str]) -> None:
        """Fields that the model does not read are passed over, which would hide a typing error."""
        known = {*self._read, "category", "units", "allow_mismatch"}
        absent = known - {*given, *map(fields.feature_name, given)}
        for name in (name for name in given if not known & {name, fields.feature_name(name)}):
            for meant in difflib.get_close_matches(name, absent, 1, cutoff=0.85):
                raise UserError(f"The model takes no {name}; did you mean {meant}?")

    def label(
        self,
        chunks: Iterable[Cloud],
        category: str | None = None,
        allow_mismatch: bool = False,
        in_metres: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
        scratch: Path | None = None,
    ) -> Labels:
        """Labels a cloud that arrives in chunks; see `tiles.Scan`.

        Args:
            chunks: The points in order, with one origin.
            category, allow_mismatch: See `predict_with_confidence`.
            in_metres: Their unit is known to be the metre; else it is taken for the model's.
            on_progress: Told how many points are done, and how many there are.
            scratch: Where points wait that do not fit in memory.
        """
        number = self.card.category_number(category)
        fit = intake.Intake(self.card, self.profile, allow_mismatch)
        factor = 1 / self.card.data.metres if in_metres else 1.0
        reach = self.card.recipe.sampling.reach()
        needed = (intake.in_units(chunk.only(self._read), factor) for chunk in chunks)
        with Scan(needed, scratch, TILE_POINTS if reach else 1 << 40) as scan:
            result = Labels(*(np.empty(len(scan), kind) for kind in (np.int16, np.float32, bool)))
            done = 0
            for tile in scan.tiles(reach.halo_at if reach else lambda density: 0.0):
                size = len(tile.rows)

                def show(share: float, done: int = done, size: int = size) -> None:
                    on_progress(done + min(size - 1, int(share * size)), len(scan))

                cloud = dataclasses.replace(tile.cloud, category=number)
                (found,) = self._predictor.label([cloud], on_progress=show, fit=fit, raw=True)
                parts = (found.labels, found.confidence, found.stray)
                if not self._task.PER_POINT:
                    return Labels(*parts)
                for whole, part in zip(result, parts, strict=True):
                    whole[tile.rows] = part[tile.own]
                done += size
                on_progress(done, len(scan))
        return result
