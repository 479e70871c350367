"""Samples that are whole shapes."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pointmtl_tf.config import Changes, Sampling, setting
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.sampling.crop import SPREAD, Cover, Crop, Cut, draw


@dataclass(frozen=True)
class WholeShapes(Sampling):
    """Each sample is one shape."""

    OBJECTS = True

    kind: str = "whole"
    first_rows: bool = setting(False, "Take a shape's first rows instead of random ones.")
    test_points: int | None = setting(None, "Points seen at test time, if not num_points.", 4)
    balance: float = setting(
        0.0, "Draw a shape in proportion to its category's size to the power of minus this.", 0, 1
    )
    test_draws: int = setting(1, "For parts, the draws of points whose scores are summed.", 1, 100)
    test_votes: int = setting(0, "Also report the vote of this many augmented passes.", 0, 100)

    def make_sampler(self, clouds: Sequence[Cloud], num_classes: int) -> "ShapeSampler":
        return ShapeSampler(self, clouds)

    def make_cover(self, cloud: Cloud, per_point: bool = True, votes: int = 1) -> Cover:
        return ShapeCover(self, cloud, per_point, votes)

    def describe(self, per_point: bool) -> str:
        rest = f" among the category's parts; {SPREAD}" * per_point
        draws = self.most_crops(per_point)
        passes = f"{draws} passes, each" if draws > 1 else "One pass"
        return f"{passes} on {self.points_in_test:,} points{rest}."

    def most_crops(self, per_point: bool) -> int:
        return self.test_draws if per_point else 1

    def for_modern_recipe(self, frame: str) -> Changes:
        return {"balance": 0.25, "test_draws": 4, "test_votes": 10}

    def for_own_data(self, data: Manifest) -> Changes:
        return {"first_rows": False, "test_points": None}

    def for_sample(self) -> Changes:
        return {"num_points": 256, "test_points": None}

    def for_any_order(self) -> Self:
        return self.changed(first_rows=False)

    @property
    def points_in_test(self) -> int:
        return self.test_points or self.num_points

    @property
    def votes(self) -> int:
        return self.test_votes


class ShapeSampler:
    """Each shape once an epoch. Parts of a single point are left out of the loss."""

    def __init__(self, settings: WholeShapes, clouds: Sequence[Cloud]) -> None:
        self._settings = settings
        self.clouds = clouds
        self.epoch_size = len(clouds)

    def epoch(self, rng: np.random.Generator) -> Iterator[Cut]:
        order = rng.permutation(self.epoch_size)
        if self._settings.balance:  # Even steps along the shares give each shape its due, to one.
            categories = np.array([cloud.category or 0 for cloud in self.clouds])[order]
            ends = np.cumsum(np.bincount(categories)[categories] ** -self._settings.balance)
            places = (rng.permutation(len(order)) + 0.5) / len(order)
            order = order[np.searchsorted(ends, places * ends[-1])]
        for number in order:
            yield functools.partial(self._cut, self.clouds[number])

    def _cut(self, cloud: Cloud, rng: np.random.Generator) -> Crop:
        settings, wanted = self._settings, self._settings.num_points
        indices = draw(rng, min(len(cloud), wanted) if settings.first_rows else len(cloud), wanted)
        if cloud.labels is None:
            return Crop(cloud, indices)
        shifted = cloud.labels + 1
        return Crop(cloud, indices, np.bincount(shifted)[shifted[indices]] > 1)


class ShapeCover(Cover):
    """One crop for each vote or draw; the points that a crop leaves out are interpolated."""

    def __init__(
        self, settings: WholeShapes, cloud: Cloud, per_point: bool, votes: int = 1
    ) -> None:
        draws = settings.most_crops(per_point) if len(cloud) > settings.points_in_test else 1
        self._settings, self._passes = settings, max(votes, draws)
        super().__init__(cloud, len(cloud) if per_point else 1, overlapping=self._passes > 1)

    def cuts(self) -> Iterator[Cut]:
        return iter([self._cut] * self._passes)

    def _cut(self, rng: np.random.Generator) -> Crop:
        size, wanted = len(self.cloud), self._settings.points_in_test
        targets = np.arange(size) if size > wanted else None
        return Crop(self.cloud, _rows(self._settings, size, wanted, rng), slice(size), targets)


def _rows(settings: WholeShapes, size: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(wanted) % size if settings.first_rows else draw(rng, size, wanted)
