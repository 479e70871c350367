"""PointNet++ with single-scale grouping (Qi, Yi, Su and Guibas, NeurIPS 2017; its Appendix B)."""

from dataclasses import dataclass

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.config import Changes, NetworkSettings, setting
from pointmtl_tf.errors import UserError
from pointmtl_tf.layers import MLP, Head, noise
from pointmtl_tf.layers.base import serializable
from pointmtl_tf.layers.gather import append_to_points
from pointmtl_tf.models.network import Network

RELU = "gapnet"  # The style of dense layer with batch norm and ReLU.
# A network with fewer levels takes the first widths of its encoder, and the last of its decoder.
SCENE_ENCODER = ((32, 32, 64), (64, 64, 128), (128, 128, 256), (256, 256, 512))
OBJECT_ENCODER = SCENE_ENCODER[1:]
DECODER = ((256, 256), (256, 256), (256, 128), (128, 128))


@serializable
class PointNet2(Network):
    """Set abstraction at each level, then feature propagation or, for shapes, a classifier.

    On objects, a last level pools the whole cloud. See `Network` for the arguments.
    """

    PUBLISHED_AS = "PointNet++"

    @dataclass(frozen=True)
    class Settings(NetworkSettings):
        strides: tuple[int, ...] = setting((4, 4, 4, 4), "Points for each centre, by level.", 1)
        radius: float = setting(0.1, "The first level's ball; it doubles at each level.", 1e-6)
        num_neighbors: int = setting(32, "The most points that are taken from a ball.", 1, 256)

        def for_task(self, task: str) -> Changes:
            strides = {"scene": self.strides, "part": (4, 4), "shape": (2, 4)}[task]
            return {"strides": strides, "radius": self.radius if task == "scene" else 0.2}

        def for_sample(self) -> Changes:
            return super().for_sample() | {"radius": 2 * self.radius, "num_neighbors": 16}

        def check_sizes(self, num_points: int) -> None:
            if not 1 <= len(self.strides) <= 4:
                raise UserError(f"strides takes one to four values; got {self.strides}.")

        def notes(self) -> list[str]:
            return [
                "Single-scale grouping, where the published figures for parts and scenes use "
                "multi-scale grouping or another protocol. A ball keeps its nearest points.",
                "It is trained under this paper's recipe, not under its own paper's.",
            ]

    def make_layers(self) -> None:
        scaled, levels = self.settings.scaled, len(self.settings.strides)
        table = SCENE_ENCODER if self.task == "scene" else (*OBJECT_ENCODER, OBJECT_ENCODER[-1])
        self.encoder = [MLP(scaled(*widths), RELU) for widths in table[:levels]]
        self.summary_mlp = None if self.task == "scene" else MLP(scaled(256, 512, 1024), RELU)
        if self.task == "shape":
            self.head = Head(scaled(512, 256), (0.5, 0.5), self.num_classes, RELU)
            return
        self.spread_mlp = MLP(scaled(256, 256), RELU) if self.task == "part" else None
        self.decoder = [MLP(scaled(*widths), RELU) for widths in DECODER[-levels:]]
        self.head = Head(scaled(128, 128), (0, 0.5), self.num_classes, RELU)

    def input_layers(self) -> tuple[str, ...]:
        return ("encoder/0/stages/0", *self.category_layers())

    def category_layers(self) -> tuple[str, ...]:
        return (f"decoder/{len(self.encoder) - 1}/stages/0",)

    def call(self, inputs: dict[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        points = inputs["xyz"]
        x = inputs.get("features", points)
        skip = append_to_points(x, self.one_hot_category(inputs)) if self.task == "part" else x
        pyramid = []
        for level in range(len(self.encoder)):
            pyramid.append((points, x if level else skip))
            points, x = self._abstract(level, points, x, training)
        if self.summary_mlp is not None:
            whole = tf.reduce_max(self.summary_mlp(_join(points, x), training=training), 1)
            x = whole if self.task == "shape" else append_to_points(x, whole)
        if self.task != "shape":
            x = x if self.spread_mlp is None else self.spread_mlp(x, training=training)
            for stage, (finer, skip) in zip(self.decoder, reversed(pyramid), strict=True):
                x = stage(_join(_propagate(points, x, finer), skip), training=training)
                points = finer
        return self.head(x, seeds=noise.fork(inputs.get("seed"), 0), training=training)

    def _abstract(
        self, level: int, points: tf.Tensor, x: tf.Tensor, training: bool | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Samples centres, groups a ball around each, and pools a PointNet on it (Sec. 3.2)."""
        settings, count = self.settings, points.shape[1]
        kept = max(1, count // settings.strides[level])
        centers = points[:, :kept]  # After the first level, points are in the order of sampling.
        if level == 0:
            centers = tf.gather(points, ops.farthest_point_sample(points, kept), batch_dims=1)
        radius, k = settings.radius * 2**level, min(settings.num_neighbors, count)
        balls = ops.ball_query(points, centers, radius, k).indices
        offsets = ops.group(points, balls) - centers[:, :, None]
        edges = self.encoder[level](_join(offsets, ops.group(x, balls)), training=training)
        return centers, tf.reduce_max(edges, 2)


def _propagate(points: tf.Tensor, x: tf.Tensor, finer: tf.Tensor) -> tf.Tensor:
    """The three nearest, weighted by the inverse square of their distance (Eq. 2)."""
    indices, squared = ops.knn(points, finer, min(3, points.shape[1]))
    return ops.interpolate_neighbors(x, ops.Neighbors(indices, squared * squared))


def _join(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.cast(first, tf.float32), tf.cast(second, tf.float32)], -1)
