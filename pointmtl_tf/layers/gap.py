"""MFNet's graph attention layers."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.layers.base import Layer, float32, serializable
from pointmtl_tf.layers.batch_norm import BatchNorm, per_channel
from pointmtl_tf.layers.gated_aggregation import softmax
from pointmtl_tf.layers.gather import join_heads, neighbors_of, repeat_branches
from pointmtl_tf.layers.mlp import FC, MLP, STYLES, Linear, kernel_initializer


@serializable
class GAPLayer(Layer):
    """Multi-head attention over each point's edges (MFNet, Eq. 1-3).

    The printed Eq. 2 divides scores by their sum, which may be zero; we use a softmax. The two
    scores have no bias, since their batch norm would cancel it.

    Args:
        units: Channels of each head; `C1` in the paper.
        num_heads: Independent heads on one graph.
        score_relu: Rectify both scores, as GAPNet does.
        style: A key of `mlp.STYLES`.

    Call arguments:
        features: `[B, N, C]`.
        graph: `[B, N, K]` neighbour indices.

    Returns:
        The attended edges and the salient ones (their maximum), both `[B, N, num_heads * units]`.
    """

    def __init__(
        self,
        units: int = 16,
        num_heads: int = 4,
        score_relu: bool = False,
        style: str = "gapnet",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.num_heads = num_heads
        self.score_relu = score_relu
        self.style = style
        self.edge = Linear(units, True, False, STYLES[style].initializer)
        self.edge_norm = BatchNorm(True, STYLES[style].epsilon)
        self.own = FC(units, style, stacked=True)
        self.own_score = FC(1, style, stacked=True, activate=False)
        self.score_norm = BatchNorm(True, STYLES[style].epsilon)

    def build(self, input_shape: Any) -> None:
        shape = (self.num_heads, self.units)
        start = kernel_initializer(STYLES[self.style].initializer, self.units, 1)
        self.score_kernel = self.weight("score_kernel", shape, start)
        self.bias = self.weight("bias", shape, "zeros")
        self.edge_norm.build(shape)

    def call(
        self, features: tf.Tensor, graph: tf.Tensor, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        heads, graph = (repeat_branches(x, self.num_heads) for x in (features, graph))
        # A dense layer on an edge's difference is the difference of that layer on its two ends.
        # The sign is turned because Eq. 1 takes the neighbour from the centre.
        ends = -float32(self.edge(heads))
        scale, offset = self.edge_norm.affine(lambda: ops.edge_moments(ends, ends, graph), training)
        ends *= per_channel(scale, 4)
        starts = ends - per_channel(offset, 4)

        def edges(ends: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
            return STYLES[self.style].activation(neighbors_of(ends, graph) - starts[..., None, :])

        def score(ends: tf.Tensor, starts: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(edges(ends, starts) * kernel, -1, keepdims=True)

        def pool(ends: tf.Tensor, starts: tf.Tensor, weights: tf.Tensor) -> list[tf.Tensor]:
            values = edges(ends, starts)
            return [tf.reduce_sum(weights * values, 3), tf.reduce_max(values, 3)]

        own = self.own_score(self.own(heads, training=training), training=training)[..., None, :]
        other = _forgetful(score, training)(ends, starts, per_channel(self.score_kernel, 5))
        other = self.score_norm(other, training=training)
        scores = tf.nn.relu(own) + tf.nn.relu(other) if self.score_relu else own + other
        weights = softmax(tf.nn.leaky_relu(scores), 3)
        pooled, salient = _forgetful(pool, training)(ends, starts, weights)
        attended = tf.nn.elu(pooled + per_channel(self.bias, 4))
        return join_heads(self.lower(attended)), join_heads(self.lower(salient))


def _forgetful(function: Callable[..., Any], training: bool | None) -> Callable[..., Any]:
    """In training, computes a function's edge tensors again for its gradient and stores none."""
    return tf.recompute_grad(function) if training else function


@serializable
class AggregatedGAPLayer(Layer):
    """A `GAPLayer` joined with the coordinate channel (MFNet, Eq. 4-5).

    Args:
        edge_width: `C1`.
        coordinate_width: `C2`. Each head's channel is an MLP of `C2 / 2, C2, C2`, pooled over the
            neighbours by maximum. With 0 this is a plain `GAPLayer`.
        num_heads, score_relu, style: See `GAPLayer`, which also gives the call arguments.

    Returns:
        `[B, N, num_heads * (C1 + C2)]`, and the salient edges `[B, N, num_heads * C1]`.
    """

    def __init__(
        self,
        edge_width: int = 16,
        coordinate_width: int = 16,
        num_heads: int = 4,
        score_relu: bool = False,
        style: str = "gapnet",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.attention = GAPLayer(edge_width, num_heads, score_relu, style)
        widths = (max(1, coordinate_width // 2), coordinate_width, coordinate_width)
        self.coordinates = MLP(widths, style, stacked=True) if coordinate_width else None

    def call(
        self, features: tf.Tensor, graph: tf.Tensor, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        attended, salient = self.attention(features, graph, training=training)
        if self.coordinates is None:
            return attended, salient
        heads = repeat_branches(features, self.attention.num_heads)
        code = join_heads(self.coordinates(heads, training=training))
        largest = _forgetful(lambda rows: tf.reduce_max(neighbors_of(rows, graph), 2), training)
        return tf.concat([attended, largest(code)], -1), salient
