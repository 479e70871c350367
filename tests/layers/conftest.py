import keras
import pytest
import tensorflow as tf


@pytest.fixture(autouse=True)
def seeded_and_in_full_precision():
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(True)
