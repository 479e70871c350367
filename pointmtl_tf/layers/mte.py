"""PointMTL's multi-transform encoder: the transforms, and attention over each one's graph."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.layers.base import Layer, float32, serializable
from pointmtl_tf.layers.batch_norm import BatchNorm
from pointmtl_tf.layers.gather import (
    merge_branches,
    repeat_branches,
    rows_at,
    split_branches,
)
from pointmtl_tf.layers.mlp import FC, MLP, Linear, kernel_initializer, project


@serializable
class MultiTransform(Layer):
    """Makes `M` learned copies of a cloud (PointMTL, Eq. 1).

    A copy's coordinates are linear in the input, and start close to the original ones so that
    neighbourhoods begin as spatial ones. Its features pass through one `FC`.

    Args:
        num_transforms: `M`; with 0 the cloud is returned as the only branch.

    Call arguments:
        features: `[B, N, F]`.
        points: `[B, N, 3]` float32.

    Returns:
        Features `[M + 1, B, N, F]` and coordinates `[M + 1, B, N, 3]`; branch 0 is the input.
    """

    def __init__(self, num_transforms: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_transforms = num_transforms

    def build(self, input_shape: Any) -> None:
        if self.num_transforms:
            self.displace = Linear(3, stacked=True, initializer="small")
            self.recode = FC(input_shape[-1], stacked=True)

    def call(
        self, features: tf.Tensor, points: tf.Tensor, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.lower(features)
        if not self.num_transforms:
            return features[None], points[None]
        clouds = repeat_branches(tf.concat([self.lower(points), features], -1), self.num_transforms)
        moved = points[None] + float32(self.displace(clouds))
        recoded = self.recode(clouds, training=training)
        return tf.concat([features[None], recoded], 0), tf.concat([points[None], moved], 0)


@serializable
class MultiTransformEncoder(Layer):
    """Pools each centre's neighbours by attention, in every branch (PointMTL, Eq. 2-5).

    Each branch searches its own coordinates. The softmax of Eq. 4 runs over neighbours,
    separately for each channel, so a bias in front of it would cancel and there is none.

    Args:
        widths: The layers of `MLP_s`; the last is `S`.
        num_neighbors: `K`, the centre included.
        attention_width: The hidden layer of `MLP_w`.
        geometry_values: Beyond the paper: measure offsets in units of their root mean square,
            and add a linear code of them to the features that are pooled.

    Call arguments:
        features: `[J, B, N, F]`.
        points: `[J, B, N, 3]` float32.
        centers: `[B, M]` indices, shared by the branches, or a number for the first `M` rows.

    Returns:
        `[J, B, M, S]`.
    """

    def __init__(
        self,
        widths: Sequence[int],
        num_neighbors: int = 21,
        attention_width: int = 64,
        geometry_values: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_neighbors = num_neighbors
        self.geometry_values = geometry_values
        self._widths = (attention_width, widths[-1])
        self.embed = MLP(widths, stacked=True)
        self.edge_norm = BatchNorm(stacked=True)
        if geometry_values:
            self.position = Linear(widths[-1], stacked=True, use_bias=False)

    def build(self, input_shape: Any) -> None:
        branches, (hidden, units) = input_shape[0], self._widths

        def kernel(name: str, *shape: int) -> Any:
            return self.weight(name, (branches, *shape), kernel_initializer("glorot", *shape))

        self.edge_kernel = kernel("edge_kernel", 3 + units, hidden)
        self.score_kernel = kernel("score_kernel", hidden, units)
        self.edge_norm.build((branches, hidden))

    def call(
        self,
        features: tf.Tensor,
        points: tf.Tensor,
        centers: tf.Tensor | int,
        training: bool | None = None,
    ) -> tf.Tensor:
        found = ops.knn(
            merge_branches(points), merge_branches(rows_at(points, centers)), self.num_neighbors
        )
        graph = split_branches(found.indices, points.shape[0])
        embedded = self.embed(features, training=training)
        values, origins = float32(embedded), 0.0
        if self.geometry_values:
            distances = split_branches(found.squared_distances, points.shape[0])
            points *= tf.math.rsqrt(tf.reduce_mean(distances, [2, 3], keepdims=True) + 1e-8)
            code = self.position(points)
            values, origins = values + code, rows_at(code, centers)
        # A dense layer on an edge's differences is the difference of that layer on its two ends.
        kernel = tf.convert_to_tensor(self.edge_kernel)
        ends = project(points, kernel[:, :3])
        ends += float32(project(embedded, kernel[:, 3:], self.compute_dtype))
        starts = rows_at(ends, centers)
        scale, offset = self.edge_norm.affine(
            lambda: ops.edge_moments(ends, starts, graph), training
        )
        pooled = ops.attend(ends, starts, scale, offset, self.score_kernel, values, graph)
        return self.lower(pooled - origins)
