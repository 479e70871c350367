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


def make_optimizer(name: str, rate: Any, variables: list[Any]) -> Any:
    """A built Adam or LAMB with TF1's epsilon and no weight decay."""
    if name == "lamb" and not KERAS_3:
        import tensorflow_addons as tfa

        optimizer = tfa.optimizers.LAMB(rate, epsilon=1e-8)
        optimizer._create_all_weights(variables)
        return optimizer
    kind = keras.optimizers.Lamb if name == "lamb" else keras.optimizers.Adam
    own_xla = {} if KERAS_3 else {"jit_compile": False}
    optimizer = kind(rate, epsilon=1e-8, **own_xla)
    optimizer.build(variables)
    return optimizer


def optimizer_moments(optimizer: Any, variables: list[Any]) -> list[tuple[Any, Any]]:
    """The first and second moment that `optimizer` keeps for each variable."""
    if hasattr(optimizer, "get_slot"):
        return [(optimizer.get_slot(v, "m"), optimizer.get_slot(v, "v")) for v in variables]
    return list(zip(optimizer._momentums, optimizer._velocities, strict=True))
