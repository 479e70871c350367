"""MFNet's graph attention layers."""

from typing import Any

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.layers.base import Layer, float32, serializable, sizes
from pointmtl_tf.layers.batch_norm import BatchNorm
from pointmtl_tf.layers.gather import join_heads, largest_neighbor, neighbors_of, repeat_branches
from pointmtl_tf.layers.mlp import FC, MLP, STYLES, Linear, kernel_initializer
from pointmtl_tf.ops.stacks import per_channel

SLOPES = {"gapnet": 0.0, "randlanet": 0.2}


@serializable
class GAPLayer(Layer):
    """Multi-head attention over each point's edges (MFNet, Eq. 1-3).

    GAP stands for graph attention. In each head, for a point `i` and its neighbours `k`:

        edge[i, k]  = activation(edge_norm((x[i] - x[k]) @ edge.kernel))             Eq. 1
        score[i, k] = point_score(point_code(x[i])) + score_norm(edge[i, k] @ score_kernel)
        weight[i]   = softmax over k of leaky_relu(score[i, k])                      Eq. 2
        attended[i] = elu(sum over k of weight[i, k] * edge[i, k] + bias)            Eq. 3
        salient[i]  = maximum over k of edge[i, k]

    The printed Eq. 2 divides scores by their sum, which may be zero; we use a softmax. The two
    scores have no bias, since their batch norm would cancel it.

    By default fused ops compute this without storing the edges. Override `encode_edges`, or
    replace `edge` or `edge_norm`, and `attend_unfused` runs instead, in plain TensorFlow.
    `attention_weights` and the other sub-layers serve both forms.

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
        initializer, epsilon = STYLES[style].initializer, STYLES[style].epsilon
        self.edge = Linear(units, stacked=True, use_bias=False, initializer=initializer)
        self.edge_norm = BatchNorm(stacked=True, epsilon=epsilon)
        self.point_code = FC(units, style, stacked=True)
        self.point_score = FC(1, style, stacked=True, activate=False)
        self.score_norm = BatchNorm(stacked=True, epsilon=epsilon)

    def build(self, input_shape: Any) -> None:
        shape = (self.num_heads, self.units)
        initializer = kernel_initializer(STYLES[self.style].initializer, self.units, 1)
        self.score_kernel = self.weight("score_kernel", shape, initializer)
        self.bias = self.weight("bias", shape, "zeros")
        if self.is_fused():
            self.edge_norm.build(shape)

    def call(
        self, features: tf.Tensor, graph: tf.Tensor, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        heads, graph = (repeat_branches(x, self.num_heads) for x in (features, graph))
        attend = self._attend_fused if self.is_fused() else self.attend_unfused
        pooled, salient = attend(heads, graph, training)
        attended = ops.activate(pooled, tf.ones(self.bias.shape), self.bias, "elu")  # Eq. 3
        return tuple(join_heads(self.to_compute_dtype(x)) for x in (attended, salient))

    def encode_edges(self, differences: tf.Tensor, training: bool | None) -> tf.Tensor:
        """Turns `[J, B, N, K, C]` differences into `[J, B, N, K, units]` edges (Eq. 1)."""
        edges = self.edge_norm(self.edge(differences), training=training)
        return tf.nn.leaky_relu(float32(edges), SLOPES[self.style])

    def attention_weights(self, scores: tf.Tensor) -> tf.Tensor:
        """Turns `[J, B, N, K]` scores into weights of the same shape (Eq. 2)."""
        return ops.softmax(tf.nn.leaky_relu(scores), axis=3)

    def is_fused(self) -> bool:
        """Whether the fused ops compute what this layer's methods and sub-layers say."""
        stock = type(self.edge) is Linear and type(self.edge_norm) is BatchNorm
        changed = self.overrides(GAPLayer, "encode_edges", "attend_unfused")
        return stock and not self.edge.use_bias and not changed

    def attend_unfused(
        self, heads: tf.Tensor, graph: tf.Tensor, training: bool | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The weighted sum and the maximum of each point's edges, both `[J, B, N, units]`."""
        edges = self.encode_edges(heads[..., None, :] - neighbors_of(heads, graph), training)
        edge_scores = tf.reduce_sum(edges * per_channel(self.score_kernel, 5), 4)
        weights = self.attention_weights(self._scores(heads, edge_scores, training))
        return tf.reduce_sum(weights[..., None] * edges, 3), tf.reduce_max(edges, 3)

    def _attend_fused(
        self, heads: tf.Tensor, graph: tf.Tensor, training: bool | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`attend_unfused`, with edge `[i, k]` as `activation(as_neighbor[k] - as_center[i])`."""
        # A dense layer on a difference is the difference of that layer on the two points.
        projected = float32(self.edge(heads))

        def edge_moments() -> tuple[tf.Tensor, tf.Tensor]:
            mean, square = ops.edge_moments(projected, projected, graph)
            return -mean, square  # The ops take the centre from the neighbour; Eq. 1 the reverse.

        scale, offset = self.edge_norm.affine(edge_moments, training)
        as_neighbor = ops.activate(projected, -scale, tf.zeros_like(offset))
        as_center = ops.activate(projected, -scale, -offset)
        slope = SLOPES[self.style]

        score_kernel = tf.broadcast_to(per_channel(self.score_kernel, 4), sizes(as_center))
        edge_scores = ops.edge_scores(as_neighbor, as_center, score_kernel, graph, slope)  # Eq. 1
        weights = self.attention_weights(self._scores(heads, edge_scores, training))  # Eq. 2
        pooled = ops.edge_pool(as_neighbor, as_center, weights, graph, slope)  # Eq. 3
        # The activation only rises, so the largest edge is that to the largest neighbour.
        return pooled, tf.nn.leaky_relu(ops.largest_end(as_neighbor, graph) - as_center, slope)

    def _scores(self, heads: tf.Tensor, edge_scores: tf.Tensor, training: bool | None) -> tf.Tensor:
        """Adds each point's score to those of its edges, `[J, B, N, K]`."""
        of_edges = self.score_norm(edge_scores[..., None], training=training)[..., 0]
        of_points = self.point_score(self.point_code(heads, training=training), training=training)
        if self.score_relu:
            return tf.nn.relu(of_points) + tf.nn.relu(of_edges)
        return of_points + of_edges


@serializable
class AggregatedGAPLayer(Layer):
    """A `GAPLayer` joined with the coordinate channel (MFNet, Eq. 4-5).

    Args:
        edge_width: `C1`.
        coordinate_width: `C2`. Each head's channel is an MLP of `C2 / 2, C2, C2`, pooled over the
            neighbours by maximum. With 0 this is a plain `GAPLayer`.
        num_heads, score_relu, style: See `GAPLayer`.

    Call arguments:
        features, graph: See `GAPLayer`.
        points: `[B, N, 3]`. If given, their differences join those of the features in Eq. 1.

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
        self.attention = GAPLayer(edge_width, num_heads, score_relu=score_relu, style=style)
        widths = (max(1, coordinate_width // 2), coordinate_width, coordinate_width)
        self.coordinates = MLP(widths, style, stacked=True) if coordinate_width else None

    def call(
        self,
        features: tf.Tensor,
        graph: tf.Tensor,
        training: bool | None = None,
        points: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        ends = features if points is None else tf.concat([float32(features), float32(points)], -1)
        attended, salient = self.attention(ends, graph, training=training)
        if self.coordinates is None:
            return attended, salient
        heads = repeat_branches(features, self.attention.num_heads)
        code = join_heads(self.coordinates(heads, training=training))
        coordinate_channel = largest_neighbor(code, graph)  # Eq. 4
        return tf.concat([attended, coordinate_channel], -1), salient  # Eq. 5
