"""Training batches as a prefetched, distributed `tf.data` stream."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pointmtl_tf.config import Recipe
from pointmtl_tf.sampling.batches import Batch, training_batches
from pointmtl_tf.sampling.crop import Sampler

_PREFETCHED = 16


@contextlib.contextmanager
def distributed(
    strategy: tf.distribute.Strategy,
    sampler: Sampler,
    recipe: Recipe,
    task: str,
    first_step: int,
    total_steps: int | None,
) -> Iterator[Any]:
    """Yields an iterator that gives each replica its share of the batch of each step.

    The samples of a step are the same however many replicas and hosts share them.
    """
    each = recipe.training.batch_size // strategy.num_replicas_in_sync
    stop = threading.Event()

    def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
        size = recipe.training.batch_size // context.num_input_pipelines
        share = slice(context.input_pipeline_id * size, (context.input_pipeline_id + 1) * size)
        batches = training_batches(sampler, recipe, task, first_step, share, total_steps)
        first = next(batches)

        def for_replicas() -> Iterator[Batch]:
            batch = first
            while not stop.is_set():
                for start in range(0, size, each):
                    yield {name: array[start : start + each] for name, array in batch.items()}
                batch = next(batches)

        specs = {name: _spec(array[:each]) for name, array in first.items()}
        stream = tf.data.Dataset.from_generator(for_replicas, output_signature=specs)
        return stream.prefetch(_PREFETCHED)

    try:
        yield iter(strategy.distribute_datasets_from_function(for_host))
    finally:
        stop.set()


def _spec(array: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(array.shape, tf.as_dtype(array.dtype))
