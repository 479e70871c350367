"""Samples that are whole shapes."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from pointmtl_tf.config import WholeShapes
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.sampling.crop import Cover, Crop, Cut, draw


class ShapeSampler:
    """Each shape once an epoch. Parts of a single point are left out of the loss."""

    def __init__(self, settings: WholeShapes, clouds: Sequence[Cloud]) -> None:
        self._settings = settings
        self.clouds = clouds
        self.epoch_size = len(clouds)

    def epoch(self, rng: np.random.Generator) -> Iterator[Cut]:
        for number in rng.permutation(self.epoch_size):
            yield functools.partial(self._cut, self.clouds[number])

    def _cut(self, cloud: Cloud, rng: np.random.Generator) -> Crop:
        wanted = self._settings.num_points
        if cloud.labels is None:
            return Crop(cloud, _rows(self._settings, len(cloud), wanted, rng))
        indices = rng.integers(len(cloud), size=wanted)
        shifted = cloud.labels + 1
        return Crop(cloud, indices, np.bincount(shifted)[shifted[indices]] > 1)


class ShapeCover(Cover):
    """One crop for each vote; the points that a crop leaves out are interpolated."""

    def __init__(
        self, settings: WholeShapes, cloud: Cloud, per_point: bool, votes: int = 1
    ) -> None:
        super().__init__(cloud, len(cloud) if per_point else 1, overlapping=votes > 1)
        self._settings = settings
        self._votes = votes

    def cuts(self) -> Iterator[Cut]:
        return iter([self._cut] * self._votes)

    def _cut(self, rng: np.random.Generator) -> Crop:
        size, wanted = len(self.cloud), self._settings.test_points or self._settings.num_points
        targets = np.arange(size) if size > wanted else None
        return Crop(self.cloud, _rows(self._settings, size, wanted, rng), slice(size), targets)


def _rows(settings: WholeShapes, size: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(wanted) % size if settings.first_rows else draw(rng, size, wanted)
