"""Cutting clouds into network inputs on the host: at random to train, covering to test."""

from collections.abc import Sequence

from pointmtl_tf.config import Columns, NearestCrops, Sampling
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.sampling.columns import ColumnCover, ColumnSampler
from pointmtl_tf.sampling.crop import Cover, Sampler
from pointmtl_tf.sampling.nearest import NearestCover, NearestSampler
from pointmtl_tf.sampling.whole import ShapeCover, ShapeSampler


def make_sampler(settings: Sampling, clouds: Sequence[Cloud], num_classes: int) -> Sampler:
    """The training sampler that `settings` describes."""
    if isinstance(settings, Columns):
        return ColumnSampler(settings, clouds)
    if isinstance(settings, NearestCrops):
        return NearestSampler(settings, clouds, num_classes)
    return ShapeSampler(settings, clouds)


def make_cover(settings: Sampling, cloud: Cloud, task: str, votes: int = 1) -> Cover:
    """The test crops of one cloud; `votes` applies to whole shapes."""
    if isinstance(settings, Columns):
        return ColumnCover(settings, cloud)
    if isinstance(settings, NearestCrops):
        return NearestCover(settings, cloud)
    return ShapeCover(settings, cloud, task == "part", votes)
