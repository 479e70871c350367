"""MFNet's multi-level feature extraction layer (MFEL)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from pointmtl_tf.layers.base import Layer, serializable
from pointmtl_tf.layers.gap import AggregatedGAPLayer
from pointmtl_tf.layers.gather import append_to_points
from pointmtl_tf.layers.rbf import RBFLayer
from pointmtl_tf.layers.spp import SpatialPositionPerceptron


@serializable
class MFEL(Layer):
    """Joins local attention, the RBF histogram and the position code (MFNet, Section 3.1).

    MFEL stands for multi-level feature extraction layer, and RBF for radial basis function.

    Args:
        edge_width, coordinate_width, num_heads, score_relu, style: See `AggregatedGAPLayer`.
        num_centers: Centres of the `RBFLayer`; 0 leaves it out.
        spp_widths: Layers of the `SpatialPositionPerceptron`; none leaves it out.

    Call arguments:
        features: `[B, N, C]`.
        graph: `[B, N, K]` neighbour indices, such as `ops.knn(features, features, k).indices`.
        points: Optional; see `AggregatedGAPLayer`.

    Returns:
        `[B, N, num_heads * (C1 + C2) + num_centers + spp_widths[-1]]`, and the salient edges
        `[B, N, num_heads * C1]`.
    """

    def __init__(
        self,
        edge_width: int = 16,
        coordinate_width: int = 16,
        num_heads: int = 4,
        num_centers: int = 40,
        spp_widths: Sequence[int] = (32, 64, 64),
        score_relu: bool = False,
        style: str = "gapnet",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.local = AggregatedGAPLayer(
            edge_width, coordinate_width, num_heads, score_relu=score_relu, style=style
        )
        self.rbf = RBFLayer(num_centers) if num_centers else None
        self.spp = SpatialPositionPerceptron(spp_widths, style) if spp_widths else None

    def call(
        self,
        features: tf.Tensor,
        graph: tf.Tensor,
        training: bool | None = None,
        points: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        joined, salient = self.local(features, graph, training=training, points=points)  # Eq. 1-5
        if self.rbf is not None:
            joined = append_to_points(joined, self.rbf(joined))  # Eq. 6-9
        if self.spp is not None:
            joined = tf.concat([joined, self.spp(features, training=training)], -1)  # Eq. 10
        return joined, salient
