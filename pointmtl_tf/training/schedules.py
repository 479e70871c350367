"""The learning rate, the batch-norm momentum and the class weights of a recipe."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pointmtl_tf.config import Training

WARM_UP = 0.02


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """What changes during a run. Calling it with a step gives the learning rate.

    Past the end the rate is 0, and batch norm keeps the mean statistics of those further steps.

    Args:
        settings: The recipe's training section.
        planned_steps: The length of the run by its epochs or its `max_steps`.

    Attributes:
        total_steps: A float32 variable with the length of the run. Under `minutes` the trainer
            sets it from the pace, and every period shrinks or grows in proportion.
    """

    def __init__(self, settings: Training, planned_steps: int) -> None:
        self._settings = settings
        self._planned_steps = planned_steps
        self.total_steps = tf.Variable(float(planned_steps), trainable=False)

    def __call__(self, step: Any) -> tf.Tensor:
        return tf.where(self._past_end(step) < 0, self._rate(step), 0.0)

    def bn_momentum(self, step: Any) -> tf.Tensor:
        """The share of its moving statistics that batch norm keeps at `step`."""
        momentum, extra = self._settings.bn_momentum, self._past_end(step)
        if period := self._settings.bn_ramp_samples:
            momentum = tf.minimum(1 - 0.5 * tf.pow(0.5, self._periods(step, period)), momentum)
        return tf.where(extra < 0, momentum, extra / (tf.abs(extra) + 1))

    def share_done(self, step: Any) -> tf.Tensor:
        """How far through the run the middle of this update is, from 0 to 1."""
        return tf.minimum((tf.cast(step, tf.float32) + 0.5) / self.total_steps, 1.0)

    def _rate(self, step: Any) -> tf.Tensor:
        """A staircase over samples, as in TF1, or a cosine with a short warm-up."""
        settings = self._settings
        top, floor = settings.learning_rate, min(settings.learning_rate, settings.min_learning_rate)
        if settings.schedule == "staircase":
            stairs = self._periods(step, settings.decay_samples)
            return tf.maximum(top * tf.pow(settings.decay_rate, stairs), floor)
        done = self.share_done(step)
        rate = floor + (top - floor) * (1 + tf.cos(math.pi * done)) / 2
        return rate * tf.minimum(done / WARM_UP, 1.0)

    def _past_end(self, step: Any) -> tf.Tensor:
        return tf.cast(step, tf.float32) - self.total_steps

    def _periods(self, step: Any, period: int) -> tf.Tensor:
        if self._settings.minutes:
            step = self.share_done(step) * self._planned_steps
        return tf.cast(tf.cast(step, tf.int64) * self._settings.batch_size // period, tf.float32)


def class_weights(rule: str, counts: np.ndarray) -> np.ndarray:
    """Each class's weight in the loss, from its count in the training data."""
    if rule == "cube_root":
        return np.cbrt(counts.max() / np.maximum(counts, 1)).astype(np.float32)
    if rule == "inverse":
        return (1 / (counts / counts.sum() + 0.02)).astype(np.float32)
    return np.ones(len(counts), np.float32)
