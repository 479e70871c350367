"""Batch norm with stacked branches and a momentum that can follow a schedule."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pointmtl_tf.layers.base import Layer, float32, serializable


def per_channel(weight: Any, rank: int) -> tf.Tensor:
    """Lines up a `[C]` or `[J, C]` weight with a `[B, ..., C]` or `[B, J, ..., C]` tensor."""
    weight = tf.convert_to_tensor(weight)
    if weight.shape.rank == 1:
        return weight
    return tf.reshape(weight, [weight.shape[0], *[1] * (rank - 3), weight.shape[1]])


@serializable
class BatchNorm(Layer):
    """Normalises each channel over all other axes, with float32 statistics.

    Args:
        stacked: Axis 1 holds branches, each with its own statistics, scale and offset.
        epsilon: Added to the variance.
        momentum: Share of the moving statistics that an update keeps; TF1's `decay`.

    Attributes:
        schedule: If set, gives the momentum as a tensor at each training call.
        synchronized: Average the batch statistics over `tf.distribute` replicas.
    """

    def __init__(
        self, stacked: bool = False, epsilon: float = 1e-3, momentum: float = 0.9, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.stacked = stacked
        self.epsilon = epsilon
        self.momentum = momentum
        self.schedule: Callable[[], tf.Tensor] | None = None
        self.synchronized = False

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[1], input_shape[-1]) if self.stacked else (input_shape[-1],)
        moving = {"trainable": False, "aggregation": "mean"}
        self.gamma = self.weight("gamma", shape, "ones")
        self.beta = self.weight("beta", shape, "zeros")
        self.moving_mean = self.weight("moving_mean", shape, "zeros", **moving)
        self.moving_variance = self.weight("moving_variance", shape, "ones", **moving)

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        rank = x.shape.rank
        x = float32(x)
        if training and self.trainable:
            mean, variance = self._moments(x)
            self._track(mean, variance)
        else:
            mean, variance = self.moving_mean, tf.convert_to_tensor(self.moving_variance)
        scale = tf.math.rsqrt(variance + self.epsilon) * self.gamma
        offset = self.beta - scale * mean
        return self.lower(x * per_channel(scale, rank) + per_channel(offset, rank))

    def _moments(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Mean and variance, from one pass over `x`."""
        axes = [axis for axis in range(x.shape.rank - 1) if not (self.stacked and axis == 1)]
        mean, square = tf.reduce_mean(x, axes), tf.reduce_mean(x * x, axes)
        if self.synchronized:
            replica = tf.distribute.get_replica_context()
            mean, square = tf.unstack(replica.all_reduce("MEAN", tf.stack([mean, square])))
        return mean, tf.maximum(square - mean * mean, 0.0)

    def _track(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        keep = self.schedule() if self.schedule else self.momentum
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(keep * tf.convert_to_tensor(moving) + (1 - keep) * batch)
