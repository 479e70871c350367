"""Training batches as a prefetched, distributed `tf.data` stream."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pointmtl_tf.sampling.batches import Batch, in_groups


@contextlib.contextmanager
def distributed(
    strategy: tf.distribute.Strategy,
    stream: Callable[[slice], Iterator[Batch]],
    batch_size: int,
    steps: int,
) -> Iterator[Any]:
    """Yields an iterator that gives each replica its share of `steps` batches, stacked.

    Args:
        strategy: Spreads the samples, which are the same however many replicas share them.
        stream: Makes the endless batches, or one host's slice of each.
        batch_size: Samples in a whole batch.
        steps: Batches in each element.
    """
    each = batch_size // strategy.num_replicas_in_sync
    stop = threading.Event()

    def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
        size, host = batch_size // context.num_input_pipelines, context.input_pipeline_id
        shares = (
            {name: np.stack([b[name][at : at + each] for b in group]) for name in group[0]}
            for group in in_groups(stream(slice(host * size, (host + 1) * size)), steps)
            for at in range(0, size, each)
        )
        first = next(shares)

        def until_stopped() -> Iterator[Batch]:
            yield first
            while not stop.is_set():
                yield next(shares)

        specs = {name: tf.TensorSpec(a.shape, tf.as_dtype(a.dtype)) for name, a in first.items()}
        dataset = tf.data.Dataset.from_generator(until_stopped, output_signature=specs)
        options = tf.data.Options()
        # There is nothing to tune, and closing the iterator waits out the tuner's minute of sleep.
        options.autotune.enabled = False
        return dataset.prefetch(2 * size // each).with_options(options)

    try:
        yield iter(strategy.distribute_datasets_from_function(for_host))
    finally:
        stop.set()
