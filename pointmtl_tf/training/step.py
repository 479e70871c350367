"""Updates: the loss, its gradients and the optimizer, on one replica or several."""

import threading
from typing import Any

import numpy as np
import tensorflow as tf

from pointmtl_tf import compat
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.inference.preparation import Tensors
from pointmtl_tf.layers import BatchNorm
from pointmtl_tf.layers.base import float32, sizes
from pointmtl_tf.models import weights
from pointmtl_tf.training import optimizers, schedules

TERMS = ("task_loss", "sic_loss", "accuracy")
"""What a step measures. `sic_loss` includes lambda, and `accuracy` is a share of the batch."""
_BARRED = -1e4  # A logit that is finite, since its target of 0 multiplies it.


class Step:
    """Trains a `CropModel`. Create it in the scope of the strategy that will run it.

    Args:
        model: The model, whose recipe gives every setting.
        class_weights: `[num_classes]` weights in the loss.
        planned_steps: The length of the run; see `Schedule`.
        jit_compile: Compile with XLA: the whole step, or with several replicas or accumulation
            the gradients alone.

    Attributes:
        run: `run(batches, count)` makes `count` updates, from batches stacked on a first axis of
            length `L`, and returns `[L, len(TERMS)]`.
        schedule: The learning rate, and the length of the run.
        state: Every variable that a resumed run needs, by name.
    """

    def __init__(
        self, model: CropModel, class_weights: np.ndarray, planned_steps: int, jit_compile: bool
    ) -> None:
        self._model = model
        self._settings = settings = model.recipe.training
        self._class_weights = class_weights
        trained = {name: w for name, w in model.weights.items() if w.trainable}
        self._variables = {name: compat.tf_variable(w) for name, w in trained.items()}
        self.schedule = schedules.Schedule(settings, planned_steps)
        kind = optimizers.KINDS[settings.optimizer]
        self._optimizer = kind(list(trained.values()), self.schedule)
        self._count = self._optimizer.count
        # Half-precision gradients underflow unless the loss is scaled up.
        half = model.network.compute_dtype == "float16"
        self._loss_scale = tf.Variable(2.0**15, trainable=False) if half else None
        self._norms = threading.local()  # Each replica is traced in a thread of its own.
        for _, layer in weights.walk(model.network):
            if isinstance(layer, BatchNorm):
                layer.schedule = lambda: self._norms.momentum
                layer.frozen = (lambda: self._norms.frozen) if settings.frozen_bn else None
                layer.synchronized = settings.sync_bn and settings.num_devices > 1

        self.state = {f"weights/{name}": w for name, w in model.weights.items()}
        for name, moments in zip(trained, self._optimizer.moments, strict=True):
            orders = zip(("first", "second"), moments, strict=False)
            self.state |= {f"{order}_moment/{name}": moment for order, moment in orders}
        self.state |= {"step": self._count, "total_steps": self.schedule.total_steps}
        self.state |= {f"random/{k}": v for k, v in weights.random_states(model.network).items()}
        if half:
            self.state["loss_scale"] = self._loss_scale

        def compiled(function: Any, wanted: bool) -> Any:
            return tf.function(function, jit_compile=jit_compile and wanted, autograph=False)

        whole = settings.num_devices == settings.accumulate == 1
        self.run = compiled(self._run, whole)
        self._strategy = tf.distribute.get_strategy()
        self._gradients = self._compute_gradients
        if not (whole or (settings.sync_bn and settings.num_devices > 1)):
            self._gradients = compiled(self._compute_gradients, True)

    def _run(self, batches: Any, count: tf.Tensor) -> tf.Tensor:
        """Launching a program with 500 variables takes the host 3 ms, so the loop is inside."""

        def update(own: Tensors, number: tf.Tensor) -> tf.Tensor:
            return self._update({name: tf.gather(array, number) for name, array in own.items()})

        def one(number: tf.Tensor, terms: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shares = self._strategy.run(update, (batches, number))
            row = self._strategy.reduce("SUM", shares, None)
            return number + 1, tf.where(tf.range(length)[:, None] == number, row, terms)

        length = sizes(self._strategy.experimental_local_results(batches["seed"])[0])[0]
        start = (0, tf.zeros([length, len(TERMS)]))
        return tf.while_loop(lambda number, _: number < count, one, start)[1]

    def _update(self, batch: Tensors) -> tf.Tensor:
        """Takes this replica's share of a batch; returns its share of each of `TERMS`."""
        settings = self._settings
        plain_epochs = self._model.recipe.augmentation.plain_epochs
        if plain_epochs and "augment" in batch:
            early = self.schedule.share_done(self._count) < 1 - plain_epochs / settings.epochs
            batch = {**batch, "augment": batch["augment"] & early}
        labelled = tf.maximum(self._total(tf.reduce_sum(float32(batch["labels"] >= 0))), 1.0)
        if settings.accumulate == 1:
            gradients, terms = self._gradients(batch, labelled)
        else:
            gradients, terms = self._accumulated(batch, labelled)
        gradients = self._total(gradients)
        if self._loss_scale is None:
            self._apply(gradients)
        else:
            self._apply_unless_overflown(gradients, self._loss_scale)
        return terms

    def _apply(self, gradients: list[Any]) -> None:
        settings = self._settings
        if settings.clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, settings.clip_norm)
        if settings.weight_decay:
            kept = 1 - settings.weight_decay * self.schedule(self._count)
            for name, variable in self._variables.items():
                if name.endswith("kernel"):
                    variable.assign(variable * kept)
        self._optimizer.apply(gradients)

    def _apply_unless_overflown(self, gradients: list[Any], scale: tf.Variable) -> None:
        """Undoes the loss scale. An overflow changes no weight or moment, and halves the scale.

        The update is made and taken back, since replicas cannot meet inside a conditional.
        """
        gradients = [gradient / scale for gradient in gradients]
        finite = tf.math.is_finite(tf.linalg.global_norm(gradients))
        scale.assign(scale * tf.where(finite, 2 ** (1 / 2000), 0.5))
        moments = [compat.tf_variable(own) for pair in self._optimizer.moments for own in pair]
        before = [(own, tf.identity(own)) for own in (*self._variables.values(), *moments)]
        self._apply([tf.where(finite, gradient, 0.0) for gradient in gradients])
        for variable, old in before:
            variable.assign(tf.where(finite, variable, old))

    def _total(self, values: Any) -> Any:
        if self._settings.num_devices == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values)

    def _accumulated(self, batch: Tensors, labelled: tf.Tensor) -> tuple[list[Any], tf.Tensor]:
        """Sums `_gradients` over parts of the batch, one after another."""
        count = self._settings.accumulate
        parts = {name: tf.split(values, count) for name, values in batch.items()}
        total = None
        for number in range(count):
            with tf.control_dependencies([] if total is None else tf.nest.flatten(total)):
                new = self._gradients({name: parts[name][number] for name in parts}, labelled)
            total = new if total is None else tf.nest.map_structure(tf.add, total, new)
        assert total is not None
        return total

    def _compute_gradients(
        self, batch: Tensors, labelled: tf.Tensor
    ) -> tuple[list[Any], tf.Tensor]:
        settings = self._settings
        labels = tf.cast(batch["labels"], tf.int32)
        variables = list(self._variables.values())
        self._norms.momentum = self.schedule.bn_momentum(self._count)
        self._norms.frozen = self.schedule.share_done(self._count) > 1 - settings.frozen_bn
        with tf.GradientTape() as tape:
            logits = self._model.logits(batch, training=True)
            truth = tf.one_hot(labels, logits.shape[-1])  # All zeros where the label is ignored.
            smoothing, even = settings.label_smoothing, 1 / logits.shape[-1]
            if settings.within_category and self._model.task.BY_CATEGORY:
                own_parts = self._model.own_parts(batch)
                logits = tf.where(own_parts, logits, _BARRED)
                even = tf.linalg.normalize(float32(own_parts), 1, -1)[0]
            targets = truth * (1 - smoothing) + smoothing * even
            errors = -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)
            task = tf.reduce_sum(errors * tf.reduce_sum(truth * self._class_weights, -1)) / labelled
            # Replicas that wait for each other's batch statistics share Keras 3's list of losses.
            own = [term for term in self._model.network.losses if term.device == logits.device]
            sic = sum(own, tf.zeros([]))
            sic /= settings.num_devices * settings.accumulate
            loss = (task + sic) * (1.0 if self._loss_scale is None else self._loss_scale)
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        hits = tf.reduce_sum(float32(tf.argmax(logits, -1, tf.int32) == labels))
        return gradients, tf.stack([task, sic, hits / labelled])
