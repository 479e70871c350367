"""PointMTL for scenes, parts and shapes."""

import functools
import math

import numpy as np
import tensorflow as tf

from pointmtl_tf import ops
from pointmtl_tf.config import PointMTLConfig
from pointmtl_tf.layers import FC, MLP, Head, LocalMax, MTLUnit, noise
from pointmtl_tf.layers.base import serializable
from pointmtl_tf.layers.gather import append_to_points, rows_at
from pointmtl_tf.models.network import Network, View

# A network with fewer levels takes the last entries. Decoder stages run from coarse to fine.
ENCODER_WIDTHS = ((32, 32, 64), (64, 64, 128), (128, 128, 256), (256, 256, 512))
DECODER_WIDTHS = {
    "scene": ((256, 256), (256, 256), (128, 128), (128, 128)),
    "part": ((256, 256), (256, 256), (256, 128), (128, 128)),
}


@serializable
class PointMTL(Network):
    """A pyramid of encoding layers (Fig. 3), then a decoder or, for shapes, pooling of each level.

    An encoding layer pools each centre's neighbours by maximum, and has an MTL unit added to it.
    In training, `losses` holds the SIC term of Eq. 15. See `Network` for the arguments.
    """

    Settings = PointMTLConfig
    TASKS = ("scene", "part", "shape")

    def make_layers(self) -> None:
        config: PointMTLConfig = self.settings
        levels = len(config.level_sizes)
        stem_width, attention_width = config.scaled(32, 64)
        self.stem = FC(stem_width)
        self.units = [
            MTLUnit(
                size,
                config.scaled(*ENCODER_WIDTHS[level - levels]),
                num_transforms=config.num_transforms,
                num_neighbors=config.num_neighbors,
                attention_width=attention_width,
                sampler="first" if level else config.sampler,
                aggregation=config.aggregation,
                gsf=config.gsf,
                sic=config.sic,
                sic_points=config.sic_points,
                lambda_sic=config.lambda_sic / levels,  # Eq. 12 averages over levels.
                geometry_values=config.geometry_values,
            )
            for level, size in enumerate(config.level_sizes)
        ]
        self.pools = [LocalMax(config.scaled(w[-1])[0]) for w in ENCODER_WIDTHS[-levels:]]
        dropout = config.head_dropout
        if self.task == "shape":
            self.head = Head(config.scaled(512, 256), (dropout, dropout), self.num_classes)
        else:
            self.decoder = [MLP(config.scaled(*w)) for w in DECODER_WIDTHS[self.task][-levels:]]
            self.head = Head(config.scaled(128), (dropout,), self.num_classes)

    def category_layers(self) -> tuple[str, ...]:
        return (f"decoder/{len(self.units) - 1}/stages/0",)

    def call(self, inputs: dict[str, tf.Tensor], training: bool | None = None) -> tf.Tensor:
        points, seeds = inputs["xyz"], inputs.get("seed")
        x = self.stem(inputs.get("features", points), training=training)
        skip = append_to_points(x, self.one_hot_category(inputs)) if self.task == "part" else x
        pyramid = [(skip, points)]
        for level, unit in enumerate(self.units, 1):
            learned, centers = unit(x, points, seeds=noise.fork(seeds, level), training=training)
            x, points = learned + self._pool(level - 1, x, points, centers, training), centers
            pyramid.append((x, points))
        if self.task == "shape":
            x = tf.concat([tf.reduce_max(features, 1) for features, _ in pyramid[1:]], -1)
        else:
            for stage, (skip, finer) in zip(self.decoder, pyramid[-2::-1], strict=True):
                upsample = functools.partial(ops.interpolate, points, queries=finer)
                x, points = stage([x, skip], training=training, upsample=upsample), finer
        return self.head(x, seeds=noise.fork(seeds, 0), training=training)

    def _pool(
        self, level: int, x: tf.Tensor, points: tf.Tensor, centers: tf.Tensor, training: bool | None
    ) -> tf.Tensor:
        """The layer's own maximum. Its offsets are scaled to be about as large as its features."""
        sizes = self.settings.level_sizes
        scale = math.sqrt(sizes[level - 1] if level else 4 * sizes[0]) / 4
        graph = ops.knn(points, centers, self.settings.num_neighbors).indices
        pooled = self.pools[level](x, points * scale, graph, centers * scale, training=training)
        return tf.nn.elu(pooled)

    def views(self, inputs: dict[str, tf.Tensor]) -> list[View]:
        """The first unit's transformed clouds, one centre's neighbours in each, and the gates."""
        unit, points = self.units[0], inputs["xyz"][:1]
        centers = ops.farthest_point_sample(points, unit.num_centers)
        recoded, moved = unit.transform(self.stem(inputs.get("features", points)[:1]), points)
        clouds, k = moved[:, 0], self.settings.num_neighbors
        graphs = ops.knn(clouds, rows_at(moved, centers)[:, 0], k).indices.numpy()
        # The centre is a typical one: the median by how many neighbours its graphs have in all.
        spread = [len(np.unique(graphs[:, center])) for center in range(unit.num_centers)]
        marked = graphs[:, np.argsort(spread)[len(spread) // 2]]
        names = ["Input", *(f"Transform {number}" for number in range(1, len(marked)))]
        first = "The transformed clouds (Eq. 1), and one point's neighbours in each"
        views = [View(first, *own) for own in zip(names, clouds, [None] * 7, marked, strict=False)]
        for name, rows in zip(names, marked, strict=True):
            views.append(View("Those neighbours in the input", name, points[0], None, rows))
        if hasattr(unit.aggregate, "gate"):
            branches = unit.encoder(recoded, moved, centers=centers)
            if unit.gsf is not None:
                fused = unit.gsf(rows_at(tf.concat([moved, recoded], -1), centers))
                branches = tf.concat([branches, fused[None]], 0)
            gates = tf.reduce_mean(ops.softmax(unit.aggregate.gate(branches), 0)[:, 0], -1)
            last, places = "The gates (Eq. 6), as means over channels", rows_at(points, centers)[0]
            views += [
                View(last, n, places, g) for n, g in zip([*names, "GSF"], gates, strict=False)
            ]
        return views
