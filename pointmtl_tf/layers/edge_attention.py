"""The work on edges in PointMTL's attention."""

import tensorflow as tf

from pointmtl_tf.layers.gated_aggregation import softmax
from pointmtl_tf.layers.gather import neighbors_of
from pointmtl_tf.layers.mlp import project


def edge_moments(
    ends: tf.Tensor, centers: tf.Tensor, graph: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and mean square `[J, H]` of `ends[graph] - centers` in each branch."""
    edges = neighbors_of(ends, graph) - centers[..., None, :]
    return tf.reduce_mean(edges, [1, 2, 3]), tf.reduce_mean(edges * edges, [1, 2, 3])


def attend(
    ends: tf.Tensor,
    centers: tf.Tensor,
    scale: tf.Tensor,
    offset: tf.Tensor,
    kernel: tf.Tensor,
    values: tf.Tensor,
    graph: tf.Tensor,
) -> tf.Tensor:
    """Pools `values[graph]` under the softmax over neighbours of a small network on each edge."""
    edges = neighbors_of(ends, graph) - centers[..., None, :]
    hidden = tf.nn.elu(edges * scale[:, None, None, None] + offset[:, None, None, None])
    return tf.reduce_sum(softmax(project(hidden, kernel), 3) * neighbors_of(values, graph), 3)
