"""Runs a twin over a few rows at a time, so that it never holds an N x N matrix."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pointmtl_tf.ops.shapes import Size, larger, smaller

CHUNK_ELEMENTS = 1 << 24


def map_rows(
    function: Callable[[tf.Tensor], tuple[tf.Tensor, ...]],
    num_rows: Size,
    elements_per_row: Size,
    dtypes: tuple[tf.DType, ...],
) -> tuple[tf.Tensor, ...]:
    """Calls `function` on runs of row numbers, one run after another, and joins its results.

    Args:
        function: Maps int32 row numbers `[R]` to tensors of shape `[X, R, ...]`.
        num_rows: How many rows there are.
        elements_per_row: The size of the largest tensor that `function` makes, per row.
        dtypes: The types of the results.

    Returns:
        Tensors of shape `[X, num_rows, ...]`.
    """
    most = larger(1, CHUNK_ELEMENTS // larger(1, elements_per_row))
    num_chunks = larger(1, (num_rows + most - 1) // most)
    if isinstance(num_chunks, int) and num_chunks == 1:
        return function(tf.range(num_rows))
    # Chunks are of one size, as XLA needs; the last row repeats to fill the last.
    chunk = (num_rows + num_chunks - 1) // num_chunks
    rows = tf.reshape(smaller(tf.range(num_chunks * chunk), num_rows - 1), [num_chunks, chunk])
    results = tf.map_fn(function, rows, fn_output_signature=dtypes, parallel_iterations=1)

    def join(chunks: tf.Tensor) -> Any:
        chunks = tf.transpose(chunks, [1, 0, *range(2, chunks.shape.rank)])
        shape = tf.unstack(tf.shape(chunks))
        return tf.reshape(chunks, [shape[0], num_chunks * chunk, *shape[3:]])[:, :num_rows]

    return tuple(join(chunks) for chunks in results)
