"""A network's size and forward time: PointMTL's Table 6."""

import statistics
import time
from typing import Any

import tensorflow as tf

from pointmtl_tf import runtime
from pointmtl_tf.config import Recipe
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.models.labeller import Labeller
from pointmtl_tf.models.preparation import random_batch
from pointmtl_tf.options import Options

_SECONDS = 2.0


def profile(recipe: Recipe, data: Manifest, options: Options) -> dict[str, Any]:
    """Counts the trainable weights, and takes the median forward time on random points."""
    runtime.start(options)
    labeller = Labeller(recipe, data, runtime.policy(recipe.training.precision))
    size = recipe.training.batch_size
    batch = {k: tf.identity(v) for k, v in random_batch(recipe, data.task, size).items()}
    forward = tf.function(
        lambda raw: tf.reduce_max(labeller.probabilities(raw)),
        jit_compile=runtime.jit_compile(options),
        autograph=False,
    )
    forward(batch).numpy()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        began = time.perf_counter()
        forward(batch).numpy()
        times.append(time.perf_counter() - began)
    milliseconds = 1e3 * statistics.median(times)
    return {
        "params_millions": labeller.count_weights() / 1e6,
        "batch_size": size,
        "points": recipe.test_points,
        "forward_ms_per_batch": milliseconds,
        "forward_ms_per_sample": milliseconds / size,
        "device": runtime.describe_device(),
    }
