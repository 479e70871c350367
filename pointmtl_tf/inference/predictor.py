"""Labelling whole clouds: covering crops in, one label for each point or shape out."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pointmtl_tf import records
from pointmtl_tf.config import Options
from pointmtl_tf.data import fields, geometry, strays
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.inference import runtime
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.sampling import batches
from pointmtl_tf.sampling.crop import Cover, Crop, Cut
from pointmtl_tf.sampling.threads import ordered_map

_Job = tuple[Cover, int, Cut]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The class index and its probability, for each point of `cloud` or, for a shape, one.

    A point that was set aside as a `stray` has its nearest neighbour's class, and probability 0.
    """

    cloud: Cloud
    labels: np.ndarray
    confidence: np.ndarray
    stray: np.ndarray


class Predictor:
    """Runs a model over clouds in batches of one fixed shape, so that it compiles once.

    A cloud's result does not depend on the other clouds or on the batch size.

    Args:
        model: What labels a crop.
        options: How to execute.
        singly: Clouds come one to a call, so a batch need hold no more than the crops of one.
    """

    def __init__(self, model: CropModel, options: Options, singly: bool = False) -> None:
        self.model = model
        recipe = model.recipe
        larger = max(1, recipe.test_points // recipe.sampling.num_points)
        fitting = max(1, recipe.training.part_size // larger)
        most = recipe.sampling.most_crops(model.task.PER_POINT) if singly else None
        self.batch_size = min(fitting, most or fitting)
        self.forward = tf.function(
            model.probabilities, jit_compile=runtime.jit_compile(options), autograph=False
        )

    @classmethod
    def load(cls, run: records.Run, options: Options, singly: bool = False) -> "Predictor":
        """The predictor of a run."""
        runtime.start(options)
        return cls(CropModel.load(run), options, singly)

    def label(
        self,
        clouds: Iterable[Cloud],
        votes: int = 0,
        on_progress: Callable[[float], None] = lambda share: None,
        fit: Callable[[Cloud], Cloud] = lambda cloud: cloud,
        raw: bool = False,
    ) -> Iterator[Prediction]:
        """Labels each cloud in turn.

        Args:
            clouds: With the arrays that the model's features need.
            votes: For whole shapes, the augmented passes to sum; 0 for one plain pass.
            on_progress: Told after each batch what share of the current cloud is done.
            fit: Completes a cloud, once it is rid of its strays.
            raw: The clouds are not prepared data, so objects may have strays as scenes do.
        """
        needed = self.model.recipe.inputs.arrays
        waiting: collections.deque[tuple[Cloud, np.ndarray]] = collections.deque()

        def cleared() -> Iterator[Cloud]:
            for cloud in clouds:
                kept, stray = self._clear(cloud.only(fields.with_sources(needed)), raw)
                waiting.append((cloud, stray))
                yield fields.completed(fit(kept), needed).only(needed)

        augment = bool(votes) or self.model.recipe.augmentation.augment_votes
        groups = batches.in_groups(self._jobs(cleared(), max(1, votes)), self.batch_size)
        cut = ordered_map(lambda jobs: self._cut(jobs, augment), groups, most_threads=4)
        scored = ((covers, crops, self.forward(batch).numpy()) for covers, crops, batch in cut)
        current: Cover | None = None
        with runtime.naming_memory_flags():
            for located in ordered_map(_locate, scored):
                for cover, rows, scores in located:
                    if current is not None and cover is not current:
                        yield self._finish(current, *waiting.popleft())
                    current = cover
                    cover.add(rows, scores)
                on_progress(cover.share_done)
        if current is not None:
            yield self._finish(current, *waiting.popleft())

    def _clear(self, cloud: Cloud, raw: bool) -> tuple[Cloud, np.ndarray]:
        if not self.model.task.OBJECTS:
            return strays.clear_scene(cloud, self.model.recipe.inputs.frame == "scanner")
        return strays.clear_shape(cloud) if raw else (cloud, np.zeros(len(cloud), bool))

    def _finish(self, cover: Cover, cloud: Cloud, stray: np.ndarray) -> Prediction:
        labels, confidence = cover.result()
        if stray.any() and self.model.task.PER_POINT:
            rows = np.cumsum(~stray) - 1
            rows[stray] = geometry.nearest_to_few(cloud.xyz[~stray], cloud.xyz[stray])
            labels, confidence = labels[rows], confidence[rows] * ~stray
        return Prediction(cloud, labels, confidence, stray)

    def first_batch(
        self, clouds: Iterable[Cloud], fit: Callable[[Cloud], Cloud] = lambda cloud: cloud
    ) -> batches.Batch:
        """The raw arrays of the first crops of `clouds`, without augmentation or seeds."""
        needed = self.model.recipe.inputs.arrays
        ready = (fields.completed(fit(self._clear(cloud, False)[0]), needed) for cloud in clouds)
        jobs = next(batches.in_groups(self._jobs(ready, 1), self.batch_size))
        return self._cut(jobs, augment=False)[2]

    def _jobs(self, clouds: Iterable[Cloud], votes: int) -> Iterator[_Job]:
        for cloud in clouds:
            cover = self.model.recipe.sampling.make_cover(cloud, self.model.task.PER_POINT, votes)
            yield from ((cover, number, cut) for number, cut in enumerate(cover.cuts()))

    def _cut(self, jobs: list[_Job], augment: bool) -> tuple[list[Cover], list[Crop], Any]:
        crops = [cut(np.random.default_rng(number)) for _, number, cut in jobs]
        padded = crops + crops[-1:] * (self.batch_size - len(crops))
        batch = batches.stack(padded, self.model.recipe.inputs.arrays, self.model.data.task)
        if augment:
            batch["seed"] = np.resize(np.array([job[1] for job in jobs], np.int64), len(padded))
            batch["augment"] = np.ones(len(padded), bool)
        return [cover for cover, _, _ in jobs], crops, batch


def _locate(scored: tuple[list[Cover], list[Crop], np.ndarray]) -> list[Any]:
    """Drops the padding, and takes each crop's scores to the rows of its cloud."""
    return [(cover, *cover.locate(crop, own)) for cover, crop, own in zip(*scored, strict=False)]
