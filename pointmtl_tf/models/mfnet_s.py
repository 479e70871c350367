"""MFNet-S for large scenes, in RandLA-Net's frame."""

import functools

import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.config import MFNetSConfig
from pointmtl_tf.layers import FC, Head, SENet, noise
from pointmtl_tf.layers.base import serializable, sizes
from pointmtl_tf.layers.gather import largest_neighbor, rows_at
from pointmtl_tf.models.mfnet import make_mfel
from pointmtl_tf.models.network import Network

STYLE = "randlanet"
RATIO = 4


@serializable
class MFNetS(Network):
    """Residual MFEL blocks with random downsampling, then nearest-neighbour upsampling.

    The cloud is shuffled once and each level keeps its first quarter, so the input may come in
    any order. All graphs are built in xyz, on the device. See `Network` for the arguments.
    """

    Settings = MFNetSConfig
    TASKS = ("scene",)

    def make_layers(self) -> None:
        config: MFNetSConfig = self.settings
        bases = config.level_widths
        widths = config.scaled(*(2 * base for base in bases))
        self.stem = FC(8, STYLE)
        self.stem.linear.initializer = "glorot"
        self.mfels = [make_mfel(config, w // 2, w // 2, (w // 2, w, w), STYLE) for w in bases]
        self.senets = [SENet() for _ in bases if config.senet]
        self.merges = [FC(width, STYLE, activate=False) for width in widths]
        self.shortcuts = [FC(width, STYLE, activate=False) for width in widths]
        self.decoder = [FC(width, STYLE) for width in (*widths[-2::-1], widths[0])]
        self.head = Head(config.scaled(64, 32), (0, 0.5), self.num_classes, STYLE)

    def call(self, inputs: dict[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        seeds = noise.seeds_for(inputs["xyz"], inputs.get("seed"), training)
        order = noise.permutation(noise.fork(seeds, 1), sizes(inputs["xyz"])[1])
        points = rows_at(inputs["xyz"], order)
        x = self.stem(rows_at(inputs.get("features", inputs["xyz"]), order), training=training)
        pyramid = []
        for level in range(len(self.mfels)):
            graph, squared = ops.knn(points, points, self.settings.num_neighbors)
            places = _in_spacings(points, squared) if self.settings.edge_xyz else None
            encoded = self._block(level, x, graph, places, training)
            pyramid.append((x if level else encoded, points))
            kept = sizes(points)[1] // RATIO
            x, points = largest_neighbor(encoded, graph[:, :kept]), points[:, :kept]
        for stage, (skip, finer) in zip(self.decoder, reversed(pyramid), strict=True):
            nearest = ops.knn(points, finer, 1).indices[..., 0]
            upsample = functools.partial(rows_at, indices=nearest)
            x, points = stage([x, skip], training=training, upsample=upsample), finer
        logits = self.head(x, seeds=noise.fork(seeds, 0), training=training)
        return rows_at(logits, tf.argsort(order))

    def _block(
        self,
        level: int,
        x: tf.Tensor,
        graph: tf.Tensor,
        points: tf.Tensor | None,
        training: bool | None,
    ) -> tf.Tensor:
        y, _ = self.mfels[level](x, graph, training=training, points=points)
        y = self.merges[level](self.senets[level](y) if self.senets else y, training=training)
        return tf.nn.leaky_relu(y + self.shortcuts[level](x, training=training))


def _in_spacings(points: tf.Tensor, squared_distances: tf.Tensor) -> tf.Tensor:
    """Scales each cloud so that a neighbour's offset is about as large as a feature."""
    mean = tf.reduce_mean(squared_distances, [1, 2], keepdims=True)
    return points * tf.math.rsqrt(mean / 3 + 1e-12)
