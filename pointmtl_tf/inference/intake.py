"""Bringing a new cloud's fields to what a model was trained on, or refusing it with evidence."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np

from pointmtl_tf import records
from pointmtl_tf.data import fields, geometry, profile
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import mismatch

Change = Callable[[Cloud], np.ndarray]
_say = logging.getLogger("pointmtl_tf").warning


class Intake:
    """Fits one scan to a model. It judges the first part that it gets, and treats all parts alike.

    Args:
        card: Describes the model.
        trained: Its training data, if that is known.
        allow_mismatch: Name a clear mismatch and go on, instead of raising.
    """

    def __init__(
        self, card: records.Card, trained: profile.Profile | None, allow_mismatch: bool = False
    ) -> None:
        self._card, self._trained, self._allowed = card, trained, allow_mismatch
        self._changes: dict[str, Change | None] | None = None
        self._dropped: set[str] = set()

    def __call__(self, cloud: Cloud) -> Cloud:
        """The cloud with every field that the model reads."""
        if self._changes is None:
            self._check_geometry(cloud)
            self._changes = {f: self._plan(cloud, f) for f in self._card.recipe.inputs.arrays}
            for row in map(fields.get, self._card.recipe.inputs.arrays):
                if row.drop_group in self._dropped:
                    self._changes[row.name] = functools.partial(_filled, np.zeros(row.width))
        return cloud.with_arrays({f: new(cloud) for f, new in self._changes.items() if new})

    def _check_geometry(self, cloud: Cloud) -> None:
        trained = self._trained
        if trained and len(trained.spacings) and len(cloud) >= profile.FEWEST_POINTS:
            look = profile.look_at(cloud.xyz)
            if look.spacing:
                self._refuse(
                    cloud, mismatch.of_scale(look, trained) or mismatch.of_up_axis(look, trained)
                )
            if self._card.recipe.inputs.frame == "scanner":
                self._refuse(cloud, mismatch.of_origin(profile.height_of(cloud), trained))

    def _plan(self, cloud: Cloud, field: str) -> Change | None:
        """How to make the field, or None if it is good as it is."""
        row, trained = fields.get(field), self._trained.values.get(field) if self._trained else None
        present = field in fields.available(cloud.point_arrays())
        if not present and field in self._card.data.estimated:
            return lambda part: geometry.estimate_normals(part.xyz)
        judge = {"rgb": self._judge_colour, "intensity": self._judge_intensity}.get(field)
        if judge and trained is not None and not np.ptp(trained, axis=0).any():
            return functools.partial(_filled, trained[0])  # It never saw any other value.
        if not present:
            return self._without(cloud, field, trained)
        if trained is None or len(cloud) < profile.FEWEST_POINTS:
            return None
        expected = field in self._card.recipe.optional_fields and not row.is_filler(trained)
        if expected and row.is_filler(fields.completed(cloud, [field]).point_arrays()[field]):
            return self._without(cloud, field, trained)
        if not (judge or row.ranged):
            return None
        values = profile.quantiles([cloud], field)
        if judge:
            return judge(cloud, values, trained)
        self._refuse(cloud, mismatch.of_range(field, values, trained))
        return None

    def _judge_colour(self, cloud: Cloud, values: np.ndarray, trained: np.ndarray) -> Change | None:
        unusable = self._refuse(cloud, mismatch.of_colour(values, trained))
        return self._without(cloud, "rgb", trained) if unusable else None

    def _judge_intensity(
        self, cloud: Cloud, values: np.ndarray, trained: np.ndarray
    ) -> Change | None:
        if not np.ptp(values):
            return self._without(cloud, "intensity", trained)
        rescale = _to_scale(values[:, 0], trained[:, 0])
        if rescale is None:
            # Where training mixed several scales, one at their edge is not told from a dark scene.
            low, high = np.quantile(trained, [0.25, 0.75])
            doubtful = values.max() < low or values.min() > high
            optional = "intensity" in self._card.recipe.optional_fields
            return self._without(cloud, "intensity", trained) if doubtful and optional else None
        _say("%s: its intensity is on another scale, and is brought to the model's.", cloud.name)
        return lambda part: rescale(part.point_arrays()["intensity"])

    def _without(self, cloud: Cloud, field: str, trained: np.ndarray | None) -> Change:
        recipe = self._card.recipe
        value = np.zeros(fields.get(field).width, np.float32)
        if field in recipe.optional_fields:
            _say("%s has no usable %s, and is labelled without.", cloud.name, field)
            self._dropped.add(fields.get(field).drop_group)
        else:
            self._refuse(
                cloud,
                f"the model needs {field}, which it lacks. Supply that, or train with "
                "--drop_features or with --features that leave it out",
            )
            value = value if trained is None else np.median(trained, axis=0)
        return functools.partial(_filled, value)

    def _refuse(self, cloud: Cloud, evidence: str | None) -> bool:
        """Raises if there is evidence, unless that is allowed; returns whether there was."""
        if evidence and not self._allowed:
            raise UserError(
                f"{cloud.name} is unlike the training data: {evidence}. To label it as it is, give "
                "--allow_mismatch."
            )
        if evidence:
            _say("%s is unlike the training data: %s.", cloud.name, evidence)
        return bool(evidence)


def _filled(value: np.ndarray, cloud: Cloud) -> np.ndarray:
    return np.tile(value.astype(np.float32), (len(cloud), 1))


def _to_scale(values: np.ndarray, trained: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """From quantiles of intensity, a map onto the training's range; None if they lie within it.

    A gain or an offset stretches the range, and counts are stored on a log scale and shares on a
    linear one. Of the three curves that these give, the one that fits best is taken.
    """
    slack = 0.1 * np.ptp(trained)
    outside = (values < trained[0] - slack) | (values > trained[-1] + slack)
    if outside.mean() <= 0.1 and trained[1] <= np.median(values) <= trained[-2]:
        return None

    def stretched(curve: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        inner = 2 if values[-3] > values[2] else 0
        (low, high), (start, end) = curve(values[[inner, ~inner]]), trained[[inner, ~inner]]
        return (start + (curve(x) - low) * ((end - start) / (high - low))).astype(np.float32)

    curves = (np.positive, lambda x: 65536.0**x, lambda x: np.log(x + values[-1] / 1000))
    maps = [functools.partial(stretched, curve) for curve in curves]
    misfits = [np.abs(own(values) - trained).mean() for own in maps]
    return maps[int(np.argmin(np.multiply(misfits, [1, 2, 2])))]  # A curve must fit much better.


def in_units(cloud: Cloud, factor: float) -> Cloud:
    """The cloud with its coordinates multiplied by `factor`."""
    if factor == 1:
        return cloud
    x, y, z = (factor * value for value in cloud.origin)
    return dataclasses.replace(cloud, xyz=cloud.xyz * np.float32(factor), origin=(x, y, z))
