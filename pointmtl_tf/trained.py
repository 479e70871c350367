"""A trained model for users' own clouds: arrays of any size in, their own label ids out."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pointmtl_tf import runs
from pointmtl_tf.config import Columns, NearestCrops, WholeShapes
from pointmtl_tf.data import geometry
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.data.io import fields, roles
from pointmtl_tf.errors import UserError
from pointmtl_tf.options import Options
from pointmtl_tf.predict import Predictor
from pointmtl_tf.sampling.tiles import TILE_POINTS, Scan

_DERIVED = {"shape_values": geometry.shape_values, "normals": geometry.estimate_normals}


class TrainedModel:
    """What `pointmtl_tf.load` returns.

    Attributes:
        task: `scene`, `part` or `shape`.
        classes: The name of each label id.
        categories: For parts, the names that `category` may take.
    """

    def __init__(self, run: runs.Run, options: Options | None = None) -> None:
        card = run.card
        if isinstance(card.recipe.sampling, WholeShapes):  # A user's file may be sorted.
            card = dataclasses.replace(card, recipe=card.recipe.replace(first_rows=False))
        self._card = card
        self._predictor = Predictor.load(runs.Run(run.path, card), options or Options())
        self.task = card.data.task
        self.classes = dict(zip(card.label_ids, card.data.classes, strict=True))
        self.categories = tuple(card.data.categories)

    def predict(self, xyz: Any, rgb: Any = None, **others: Any) -> np.ndarray:
        """The labels of `predict_with_confidence`."""
        return self.predict_with_confidence(xyz, rgb, **others)[0]

    def predict_with_confidence(
        self,
        xyz: Any,
        rgb: Any = None,
        *,
        intensity: Any = None,
        normals: Any = None,
        category: str | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels one whole cloud.

        Args:
            xyz: `[N, 3]`, z up, in the units of the training data. Map coordinates need float64.
            rgb: `[N, 3]`, from 0 to 1, 255 or 65535.
            intensity: `[N]`, as in the training files.
            normals: `[N, 3]`; estimated if the model was trained on estimated ones.
            category: For parts, the shape's category, if the model knows several.

        Returns:
            Label ids as in the training data, and the probability of each: `[N]`, or scalars
            for a model that classifies shapes.
        """
        given = {
            "xyz": (xyz, roles.XYZ),
            "rgb": (rgb, roles.RGB),
            "normals": (normals, roles.NORMAL),
            "intensity": (
                None if intensity is None else np.reshape(intensity, (-1, 1)),
                ["intensity"],
            ),
        }
        columns: roles.Columns = {}
        for name, (values, axes) in given.items():
            if values is not None:
                array = np.asarray(values)
                if array.ndim != 2 or array.shape != (len(xyz), len(axes)):
                    raise UserError(f"{name} must have shape [N, {len(axes)}], got {array.shape}.")
                columns |= dict(zip(axes, array.T, strict=True))
        cloud = fields.to_cloud(Path("the cloud"), columns)
        labels, confidence = self.label([cloud], category)
        return (labels[0], confidence[0]) if self.task == "shape" else (labels, confidence)

    def label(
        self,
        chunks: Iterable[Cloud],
        category: str | None = None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
        scratch: Path | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The label ids and confidences of a cloud that arrives in chunks; see `tiles.Scan`."""
        number = self._category(category)
        ids = np.array(self._card.label_ids, np.int32)
        limit = TILE_POINTS if self.task == "scene" else 1 << 40
        with Scan(map(self._needed, chunks), scratch, limit) as scan:
            labels, confidence = np.empty(len(scan), np.int32), np.empty(len(scan), np.float32)
            done = 0
            for tile in scan.tiles(self._halo()):
                size = len(tile.rows)

                def show(share: float, done: int = done, size: int = size) -> None:
                    on_progress(done + min(size - 1, int(share * size)), len(scan))

                cloud = self._completed(tile.cloud, number)
                (found,) = self._predictor.label([cloud], on_progress=show)
                if self.task == "shape":
                    return ids[found.labels], found.confidence
                labels[tile.rows] = ids[found.labels[tile.own]]
                confidence[tile.rows] = found.confidence[tile.own]
                done += size
                on_progress(done, len(scan))
        return labels, confidence

    def _category(self, name: str | None) -> int | None:
        if self.task != "part":
            return None
        known = [own.lower() for own in self.categories]
        if name is None and len(known) == 1:
            return 0
        if str(name).lower() not in known:
            raise UserError(f"category must be one of {', '.join(self.categories)}; got {name}.")
        return known.index(str(name).lower())

    def _needed(self, cloud: Cloud) -> Cloud:
        """The cloud with only the arrays that the model reads; raises if one is absent."""
        arrays, recipe = cloud.point_arrays(), self._card.recipe
        derivable = {"shape_values", *self._card.data.estimated}
        runs.check_fields(recipe, arrays.keys() | derivable, cloud.name)
        kept: dict[str, Any] = {k: arrays[k] for k in recipe.inputs.fields if k in arrays}
        return Cloud(cloud.name, cloud.xyz, cloud.origin, **kept)

    def _completed(self, cloud: Cloud, category: int | None) -> Cloud:
        inputs = self._card.recipe.inputs
        added: dict[str, Any] = {
            name: _DERIVED[name](cloud.xyz)
            for name in inputs.fields
            if getattr(cloud, name) is None
        }
        if inputs.frame == "scanner":
            added["xyz"] = cloud.xyz + np.array([0, 0, cloud.origin[2]], np.float32)
        return dataclasses.replace(cloud, category=category, **added)

    def _halo(self) -> float:
        sampling = self._card.recipe.sampling
        if isinstance(sampling, NearestCrops):
            return sampling.cell_size * math.sqrt(sampling.num_points) / 2
        return sampling.block_size if isinstance(sampling, Columns) else 0.0
