"""MFNet's graph attention layers."""

from typing import Any

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.layers.base import Layer, float32, serializable, sizes
from pointmtl_tf.layers.batch_norm import BatchNorm, per_channel
from pointmtl_tf.layers.gated_aggregation import softmax
from pointmtl_tf.layers.gather import join_heads, largest_neighbor, repeat_branches
from pointmtl_tf.layers.mlp import FC, MLP, STYLES, Linear, kernel_initializer

SLOPES = {"gapnet": 0.0, "randlanet": 0.2}


@serializable
class GAPLayer(Layer):
    """Multi-head attention over each point's edges (MFNet, Eq. 1-3).

    The printed Eq. 2 divides scores by their sum, which may be zero; we use a softmax. The two
    scores have no bias, since their batch norm would cancel it.

    Args:
        units: Channels of each head; `C1` in the paper.
        num_heads: Independent heads on one graph.
        score_relu: Rectify both scores, as GAPNet does.
        style: `gapnet` for ReLU, or `randlanet` for leaky ReLU; see `mlp.STYLES`.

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
        if style not in SLOPES:
            raise ValueError(f"style must be one of {tuple(SLOPES)}, got {style!r}.")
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
        slope = SLOPES[self.style]

        probe = tf.broadcast_to(per_channel(self.score_kernel, 4), sizes(ends))
        other = ops.edge_scores(ends, starts, probe, graph, slope)
        other = self.score_norm(other[..., None], training=training)[..., 0]
        own = self.own_score(self.own(heads, training=training), training=training)
        scores = tf.nn.relu(own) + tf.nn.relu(other) if self.score_relu else own + other
        pooled = ops.edge_pool(ends, starts, softmax(tf.nn.leaky_relu(scores), 3), graph, slope)
        attended = tf.nn.elu(pooled + per_channel(self.bias, 4))
        # The activation only rises, so the largest edge is that to the largest end.
        salient = tf.nn.leaky_relu(ops.largest_end(ends, graph) - starts, slope)
        return join_heads(self.lower(attended)), join_heads(self.lower(salient))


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
        return tf.concat([attended, largest_neighbor(code, graph)], -1), salient
