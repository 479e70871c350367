"""All that differs between Keras 3 and the M40 stack (TensorFlow 2.15, Keras 2, Addons)."""

from typing import Any

import keras
import tensorflow as tf

KERAS_3 = int(keras.__version__.split(".")[0]) >= 3

FULL_PRECISION = {"autocast" if KERAS_3 else "experimental_autocast": False}
"""Arguments of `add_weight` that keep a weight in float32 under mixed precision."""


def tf_variable(weight: Any) -> tf.Variable:
    """The TensorFlow variable behind a Keras weight."""
    return weight if isinstance(weight, tf.Variable) else weight.value
