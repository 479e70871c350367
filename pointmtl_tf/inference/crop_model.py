"""Raw crops in, class scores out."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pointmtl_tf import compat, records
from pointmtl_tf.config import Recipe
from pointmtl_tf.data import fields, tasks
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference.preparation import Tensors, prepare
from pointmtl_tf.layers.base import float32
from pointmtl_tf.models import build_model, weights


class CropModel:
    """A network with its input preparation, which training, prediction and export all run.

    Args:
        recipe: Describes the network and its inputs; its seed fixes the initial weights.
        data: Gives the task, the classes and the part categories.
        policy: The Keras precision policy.
    """

    def __init__(self, recipe: Recipe, data: Manifest, policy: str = "float32") -> None:
        self.recipe = recipe
        self.data = data
        points = recipe.sampling.num_points
        shapes: dict[str, tuple[int, ...]] = {"xyz": (points, 3)}
        if features := recipe.inputs.features:
            shapes["features"] = (points, sum(fields.get(name).width for name in features))
        self.task = tasks.named(data.task)
        if self.task.BY_CATEGORY:
            shapes["category"] = ()
        previous = keras.mixed_precision.global_policy()
        keras.mixed_precision.set_global_policy(policy)
        try:
            with compat.seeding_initializers(recipe.training.seed):
                self.network = build_model(
                    recipe.model, data.task, len(data.classes), len(data.categories)
                )
                self._check_output(self.network.make_weights(shapes))
        finally:
            keras.mixed_precision.set_global_policy(previous)
        self.weights = weights.named(self.network)

    def _check_output(self, logits: Any) -> None:
        points = [self.recipe.sampling.num_points] * self.task.PER_POINT
        wanted, found = [*points, len(self.data.classes)], list(getattr(logits, "shape", ()))[1:]
        if len(found) != len(wanted) or any(
            f not in (None, w) for f, w in zip(found, wanted, strict=True)
        ):
            raise UserError(
                f"For {self.data.task} data, {self.recipe.model.name} must give logits of shape "
                f"{['B', *wanted]}; it gives {['B', *found]}.".replace("'", "")
            )

    @classmethod
    def load(cls, run: records.Run) -> "CropModel":
        """The float32 model of a run."""
        arrays, model = run.read_weights(), cls(run.card.recipe, run.card.data)
        weights.assign(model.weights, arrays, run.weights)
        return model

    def count_weights(self) -> int:
        """How many numbers training changes."""
        return sum(int(np.prod(weight.shape)) for weight in self.network.trainable_weights)

    def logits(self, raw: Tensors, training: bool) -> tf.Tensor:
        """The network's output for the raw arrays that `preparation.prepare` takes."""
        inputs = prepare(raw, self.recipe.inputs, self.recipe.augmentation)
        return float32(self.network(inputs, training=training))

    def probabilities(self, raw: Tensors) -> tf.Tensor:
        """Class probabilities at inference; a shape's parts are those of its category."""
        logits = self.logits(raw, training=False)
        if self.task.BY_CATEGORY:
            logits = tf.where(self.own_parts(raw), logits, -np.inf)
        return tf.nn.softmax(logits)

    def own_parts(self, raw: Tensors) -> tf.Tensor:
        """`[B, 1, num_classes]`: whether a part belongs to each shape's category."""
        numbers = np.arange(len(self.data.classes))
        table = np.array([np.isin(numbers, parts) for parts in self.data.categories.values()])
        return tf.gather(table, raw["category"])[:, None]
