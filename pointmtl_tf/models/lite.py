"""Lite: a small network that learns quickly on a CPU. It is ours, and in neither paper."""

import functools

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.config.lite import LiteSettings
from pointmtl_tf.layers import FC, Head, LocalMax, LocalMaxBlock, noise
from pointmtl_tf.layers.base import serializable
from pointmtl_tf.layers.local_max import RELU
from pointmtl_tf.models.network import Network

_STRIDE = 4
# It joins a roof to the ground beside it, where no point on a wall does.
_FLATTENED = (1.0, 1.0, 0.1)
_OBJECT_SCALE = 12.0  # Brings the spacing of 1,024 points in the unit ball near to 1.


@serializable
class Lite(Network):
    """A U-Net of `LocalMaxBlock`s on levels that are each a quarter of the last.

    Only differences of position enter it. See `Network` for the arguments.
    """

    Settings = LiteSettings

    def make_layers(self) -> None:
        settings = self.settings
        widths = settings.scaled(*settings.widths)
        self.entries = [LocalMax(width) for width in widths]
        deeper = [width for width in widths[1:] for _ in range(settings.blocks)]
        self.blocks = [LocalMaxBlock(width) for width in (widths[0], *deeper)]
        self.summary_fc = None if self.task == "scene" else FC(settings.scaled(384)[0], RELU)
        if self.task == "shape":
            self.head = Head(settings.scaled(256), (0.3,), self.num_classes, RELU)
            return
        if self.task == "part":
            self.spread = FC(widths[-1], RELU)
        self.decoder = [FC(width, RELU) for width in widths[-2::-1]]
        self.refine = LocalMax(widths[0])
        self.head = Head((), (), self.num_classes, RELU)

    def input_layers(self) -> tuple[str, ...]:
        return ("entries/0",)

    def category_layers(self) -> tuple[str, ...]:
        return ("spread",)

    def call(self, inputs: dict[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        points = inputs["xyz"]
        if self.task == "scene":
            x = inputs["features"] if "features" in inputs else tf.zeros_like(points[..., :1])
            points = _repeats_apart(points, inputs["lengths"]) if "lengths" in inputs else points
        else:
            x = tf.concat([points, inputs["features"]], -1) if "features" in inputs else points
            points *= _OBJECT_SCALE
        pyramid = self._encode(x, points, training)
        x, points, _ = pyramid[-1]
        if self.summary_fc is not None:
            wide = self.summary_fc(x, training=training)
            summary = tf.concat([tf.reduce_max(wide, 1), tf.reduce_mean(wide, 1)], -1)
            if self.task == "shape":
                return self.head(
                    summary, seeds=noise.fork(inputs.get("seed"), 0), training=training
                )
            category = tf.cast(self.one_hot_category(inputs), summary.dtype)
            x = self.spread([x, tf.concat([summary, category], -1)], training=training)
        for stage, (skip, finer, _) in zip(self.decoder, pyramid[-2::-1], strict=True):
            upsample = functools.partial(_upsample, points, finer / 2)
            x, points = stage([x, skip], training=training, upsample=upsample), finer
        x += self.refine(x, points, pyramid[0][2], training=training)
        return self.head(tf.nn.relu(x), training=training)

    def _encode(
        self, x: tf.Tensor, points: tf.Tensor, training: bool | None
    ) -> list[tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
        """Each level's features, its points in a unit that doubles by level, and their graph."""
        pyramid, blocks, centers, graph = [], iter(self.blocks), points, self._graph(points)
        for level, entry in enumerate(self.entries):
            count = max(1, points.shape[1] // _STRIDE)
            if level == 1:
                rows = ops.farthest_point_sample(points, count)
                centers, graph = (tf.gather(own, rows, batch_dims=1) for own in (points, graph))
            elif level:  # The points are in the order of sampling.
                centers, graph = points[:, :count], graph[:, :count]
            x = entry(x, points, graph, centers, training=training)
            if level:
                points, graph = centers / 2, self._graph(centers)
            graphs = [graph] * (self.settings.blocks if level else 1)
            if self.settings.overhead:
                graphs[0] = self._graph(points * _FLATTENED)
            for own in graphs:
                x = next(blocks)(x, points, own, training=training)
            pyramid.append((x, points, graph))
        return pyramid

    def _graph(self, points: tf.Tensor) -> tf.Tensor:
        return ops.knn(points, points, min(self.settings.num_neighbors, points.shape[1])).indices


def _repeats_apart(points: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Sets the copies that pad a small cloud beside it, where they take no neighbour's place."""
    copy = tf.range(points.shape[1], dtype=lengths.dtype) // lengths[:, None]
    extent = tf.reduce_max(points, 1, keepdims=True) - tf.reduce_min(points, 1, keepdims=True)
    return points + tf.cast(copy, tf.float32)[..., None] * extent * [2.0, 0.0, 0.0]


def _upsample(points: tf.Tensor, queries: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return ops.interpolate_neighbors(x, ops.knn(points, queries, min(3, points.shape[1])))
