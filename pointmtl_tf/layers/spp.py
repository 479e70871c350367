"""MFNet's spatial position perceptron."""

from collections.abc import Sequence
from typing import Any

from pointmtl_tf.layers.base import serializable
from pointmtl_tf.layers.mlp import MLP


@serializable
class SpatialPositionPerceptron(MLP):
    """Encodes each point's own position, `[B, N, C]` to `[B, N, widths[-1]]` (MFNet, Eq. 10).

    The paper calls it global, but Eq. 10 returns a row for each point, so nothing is pooled.
    """

    def __init__(
        self, widths: Sequence[int] = (32, 64, 64), style: str = "gapnet", **kwargs: Any
    ) -> None:
        super().__init__(widths, style, **kwargs)
