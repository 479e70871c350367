"""The learning rate, the batch-norm momentum and the class weights of a recipe."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pointmtl_tf.config import Training

WARM_UP = 0.02


class LearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """A staircase over samples, as in TF1, or a cosine with a short warm-up.

    Args:
        settings: The recipe's training section.
        total_steps: A float32 variable that holds the length of the run.
    """

    def __init__(self, settings: Training, total_steps: tf.Variable) -> None:
        self._settings = settings
        self._total_steps = total_steps

    def __call__(self, step: Any) -> tf.Tensor:
        settings = self._settings
        top, floor = settings.learning_rate, min(settings.learning_rate, settings.min_learning_rate)
        if settings.schedule == "staircase":
            stairs = _periods(step, settings.batch_size, settings.decay_samples)
            return tf.maximum(top * tf.pow(settings.decay_rate, stairs), floor)
        done = tf.minimum((tf.cast(step, tf.float32) + 0.5) / self._total_steps, 1.0)
        rate = floor + (top - floor) * (1 + tf.cos(math.pi * done)) / 2
        return rate * tf.minimum(done / WARM_UP, 1.0)


def bn_momentum(settings: Training, step: Any) -> tf.Tensor:
    """The share of its moving statistics that batch norm keeps at `step`."""
    if not settings.bn_ramp_samples:
        return tf.constant(settings.bn_momentum, tf.float32)
    halvings = _periods(step, settings.batch_size, settings.bn_ramp_samples)
    return tf.minimum(1 - 0.5 * tf.pow(0.5, halvings), settings.bn_momentum)


def class_weights(rule: str, counts: np.ndarray) -> np.ndarray:
    """Each class's weight in the loss, from its count in the training data."""
    if rule == "cube_root":
        return np.cbrt(counts.max() / np.maximum(counts, 1)).astype(np.float32)
    if rule == "inverse":
        return (1 / (counts / counts.sum() + 0.02)).astype(np.float32)
    return np.ones(len(counts), np.float32)


def _periods(step: Any, batch_size: int, period: int) -> tf.Tensor:
    return tf.cast(tf.cast(step, tf.int64) * batch_size // period, tf.float32)
