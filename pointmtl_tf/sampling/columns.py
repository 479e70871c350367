"""Samples that are full-height columns of a scene: PointMTL's blocks."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pointmtl_tf.config import Changes, Reach, Sampling, setting
from pointmtl_tf.data.cloud import IGNORED, Cloud, Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.sampling.column_index import ColumnIndex
from pointmtl_tf.sampling.crop import SPREAD, Cover, Crop, Cut, draw
from pointmtl_tf.sampling.threads import ordered_map

CORE = 30
"""Index cells along a column's core; the papers' margins and strides are whole numbers of them."""
FEWEST_POINTS = 100
_TRIES = 10


@dataclass(frozen=True)
class Columns(Sampling):
    """Each sample is a full-height square column: a core and a margin around it."""

    kind: str = "columns"
    block_size: float = setting(1.0, "Side of a column's core, in the data's units.", 1e-3)
    margin: float = setting(0.1, "Width of the margin, as a share of block_size.", 0, 1)
    placement: Literal["tiled", "random"] = setting(
        "tiled", "Train on four offset tilings, or on one column per cloud around a random point."
    )
    mask_margin: bool = setting(False, "Leave the margin out of the loss.")
    test_overlap: int = setting(1, "Test columns per block_size, along each axis.", 1, 3)
    test_passes: int = setting(
        0, "Times that each test column is predicted in full; 0 predicts once and interpolates.", 0
    )

    def make_sampler(self, clouds: Sequence[Cloud], num_classes: int) -> "ColumnSampler":
        return ColumnSampler(self, clouds)

    def make_cover(self, cloud: Cloud, per_point: bool = True, votes: int = 1) -> Cover:
        return ColumnCover(self, cloud)

    def describe(self, per_point: bool) -> str:
        each = f"{self.num_points:,} points are predicted and {SPREAD}"
        if self.test_passes:
            each = (
                f"chunks of {self.num_points:,} points cover all points {self.test_passes} time(s)"
            )
        return (
            f"Columns of side {self.block_size:g} plus a margin, at a stride of "
            f"{self.block_size / self.test_overlap:g}. In each, {each}."
        )

    def reach(self) -> Reach:
        size = self.block_size
        return Reach(halo=size, gap=size / 16, side=size * (1 + 2 * self.margin))

    def for_modern_recipe(self, frame: str) -> Changes:
        return {"block_size": 2.5, "num_points": 16384}

    def for_own_data(self, data: Manifest) -> Changes:
        return {"block_size": data.block_size or 1.0, "num_points": 4096, "test_overlap": 1}

    def for_sample(self) -> Changes:
        return {"num_points": 512, "test_passes": min(1, self.test_passes)}


def _index(settings: Columns, cloud: Cloud) -> ColumnIndex:
    return ColumnIndex(cloud.xyz, settings.block_size / CORE)


def _margin(settings: Columns) -> int:
    return round(settings.margin * CORE)


class ColumnSampler:
    """Each column of four offset tilings once an epoch, or one random column of each cloud."""

    def __init__(self, settings: Columns, clouds: Sequence[Cloud]) -> None:
        self._settings = settings
        self._margin = _margin(settings)
        self._side = CORE + 2 * self._margin
        self._indexes = list(ordered_map(functools.partial(_index, settings), clouds))
        self.clouds = clouds
        self._cuts: list[Cut] = []
        for cloud, index in zip(clouds, self._indexes, strict=True):
            if settings.placement == "random":
                self._cuts.append(functools.partial(self._cut_anywhere, cloud, index))
                continue
            for first in index.windows(self._side // 2, 2):
                if (count := index.count(first, self._side)) >= FEWEST_POINTS:
                    self._cuts.append(functools.partial(self._cut, cloud, index, first, count))
        self.epoch_size = len(self._cuts)
        if not self._cuts:
            raise UserError(
                f"No column of side {settings.block_size:g} holds {FEWEST_POINTS} points. "
                "Raise --block_size, and check the data's units."
            )

    def epoch(self, rng: np.random.Generator) -> Iterator[Cut]:
        return (self._cuts[number] for number in rng.permutation(self.epoch_size))

    def _cut(
        self,
        cloud: Cloud,
        index: ColumnIndex,
        first: np.ndarray,
        count: int,
        rng: np.random.Generator,
    ) -> Crop:
        rows = index.rows(first, self._side, draw(rng, count, self._settings.num_points))
        masked = self._settings.mask_margin
        return Crop(cloud, rows, index.inside(rows, first + self._margin, CORE) if masked else None)

    def _cut_anywhere(self, cloud: Cloud, index: ColumnIndex, rng: np.random.Generator) -> Crop:
        for _ in range(_TRIES):
            first = index.cell_at(cloud.xyz[rng.integers(len(cloud))]) - self._side // 2
            crop = self._cut(cloud, index, first, index.count(first, self._side), rng)
            if _is_rich(crop):
                break
        return crop


def _is_rich(crop: Crop) -> bool:
    """PointConv's test: 70% labelled, and 2% of a 31 x 31 x 62 grid occupied by 8,192 points."""
    assert crop.cloud.labels is not None
    if np.mean(crop.cloud.labels.take(crop.indices) != IGNORED) < 0.7:
        return False
    axes = np.ascontiguousarray(crop.cloud.xyz.take(crop.indices, axis=0).T)
    axes -= axes.min(axis=1, keepdims=True)
    shape = np.array([[31], [31], [62]], np.float32)
    x, y, z = (axes * (0.999 * shape / (axes.max(axis=1, keepdims=True) + 1e-6))).astype(np.int32)
    occupied = np.zeros(31 * 31 * 62, bool)
    occupied[(x * 31 + y) * 62 + z] = True
    return bool(np.count_nonzero(occupied) >= 0.02 * len(occupied) * min(1, len(x) / 8192))


class ColumnCover(Cover):
    """Slides a column over the cloud, and keeps the scores of its core."""

    def __init__(self, settings: Columns, cloud: Cloud) -> None:
        super().__init__(cloud, len(cloud), settings.test_overlap > 1 or settings.test_passes > 1)
        self._settings = settings
        self._index = _index(settings, cloud)
        self._margin = _margin(settings)
        self._side = CORE + 2 * self._margin

    def cuts(self) -> Iterator[Cut]:
        overlap, wanted = self._settings.test_overlap, self._settings.num_points
        rng = np.random.default_rng(0)
        cores = self._index.windows(CORE // overlap, overlap)
        for number, core in enumerate(cores):
            self.share_done = number / len(cores)
            if not self._settings.test_passes:
                yield functools.partial(self._cut_once, core)
            for _ in range(self._settings.test_passes):
                rows = rng.permutation(self._index.rows(core - self._margin, self._side))
                for start in range(0, len(rows), wanted):
                    yield functools.partial(self._cut_chunk, core, rows, start)

    def _cut_once(self, core: np.ndarray, rng: np.random.Generator) -> Crop:
        first = core - self._margin
        count = self._index.count(first, self._side)
        rows = self._index.rows(first, self._side, draw(rng, count, self._settings.num_points))
        if count <= len(rows):
            return self._crop(core, rows, count)
        return Crop(self.cloud, rows, slice(None), self._index.rows(core, CORE))

    def _cut_chunk(
        self, core: np.ndarray, rows: np.ndarray, start: int, _: np.random.Generator
    ) -> Crop:
        chunk = rows.take(np.arange(start, start + self._settings.num_points), mode="wrap")
        return self._crop(core, chunk, len(rows) - start)

    def _crop(self, core: np.ndarray, rows: np.ndarray, fresh: int) -> Crop:
        """A crop that scores those of its first `fresh` rows that lie in the core."""
        return Crop(self.cloud, rows, np.flatnonzero(self._index.inside(rows[:fresh], core, CORE)))
