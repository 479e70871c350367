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


def make_lamb(weights: list[Any], rate: Any, epsilon: float) -> tuple[Any, list[tuple[Any, ...]]]:
    """A built LAMB optimizer without weight decay, and its two moments of each weight."""
    if KERAS_3:
        optimizer = keras.optimizers.Lamb(rate, epsilon=epsilon)
        optimizer.build(weights)
        return optimizer, list(zip(optimizer._momentums, optimizer._velocities, strict=True))
    import tensorflow_addons as tfa

    optimizer = tfa.optimizers.LAMB(rate, epsilon=epsilon)
    optimizer._create_all_weights(weights)
    return optimizer, [(optimizer.get_slot(w, "m"), optimizer.get_slot(w, "v")) for w in weights]
