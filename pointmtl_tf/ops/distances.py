"""The distance rule of `tf_ops/common/distance.h`, in plain TensorFlow for the twins."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from pointmtl_tf.ops import library

COORDINATE_LIMIT = 1e15


def bounded(points: tf.Tensor) -> tf.Tensor:
    """Clamps to the coordinate limit, NaN to its upper end, so that distances are finite."""
    return tf.where(
        points < COORDINATE_LIMIT, tf.maximum(points, -COORDINATE_LIMIT), COORDINATE_LIMIT
    )


def squared_distance(first: Sequence[tf.Tensor], second: Sequence[tf.Tensor]) -> tf.Tensor:
    """Sums squared differences in channel order, rounding every step to float32.

    Args:
        first: One tensor per channel.
        second: One tensor per channel, which broadcasts against `first`.
    """
    squares = [tf.math.squared_difference(a, b) for a, b in zip(first, second, strict=True)]
    if library.is_tracing_for_xla():
        # Changes no value, but keeps XLA from fusing each product into the sum unrounded.
        squares = [tf.minimum(square, tf.float32.max) for square in squares]
    # Subtracted, because the graph optimiser would reorder a chain of additions.
    return -functools.reduce(tf.subtract, squares[1:], -squares[0])
