"""The training loop: input, logging, checkpoints and resume."""

import contextlib
import dataclasses
import functools
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pointmtl_tf import ops, progress, records
from pointmtl_tf.config import Options
from pointmtl_tf.data import fields, metrics, strays, tasks
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import runtime
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.models import weights
from pointmtl_tf.records import checkpoints
from pointmtl_tf.sampling.batches import training_batches
from pointmtl_tf.sampling.threads import ordered_map
from pointmtl_tf.training import feed, interrupts, schedules, validation
from pointmtl_tf.training.fine_tuning import start_from
from pointmtl_tf.training.journal import Journal
from pointmtl_tf.training.length import Length
from pointmtl_tf.training.step import TERMS, Step

_LOG_POINTS = 500
_MOST_STEPS_PER_CALL = 50
_FEWEST_SETTLING_STEPS, _MOST_SETTLING_STEPS, _STEPS_PER_SETTLING_STEP = 20, 200, 50
_POINTS_PER_CALL = 2_000_000
_POINTS_WORTH_COMPILING = 2_000_000  # On a CPU it takes up to 15 s, and saves a quarter of a step.


class Trainer:
    """Trains a run to its end, from its newest checkpoint if it has one.

    Args:
        run: The folder and the card.
        dataset: The data that the card names.
        options: How to execute.
        writer: Whether this process writes; with several hosts only the first does.
    """

    def __init__(
        self, run: records.Run, dataset: Dataset, options: Options, writer: bool = True
    ) -> None:
        self._run, self._options, self._writer = run, options, writer
        self._recipe = recipe = run.card.recipe
        self._settings = settings = recipe.training
        runtime.start(options)
        self._strategy = runtime.strategy_for(settings.num_devices)
        if settings.minutes and self._strategy.cluster_resolver:
            raise UserError("--minutes works on one host; give several --max_steps or --epochs.")
        data, clouds = run.card.data, dataset.clouds(*recipe.train_splits)
        clouds = list(ordered_map(self._ready, clouds))
        self._sampler = recipe.sampling.make_sampler(clouds, len(data.classes))
        counts = metrics.count_labels(map(self._labels, self._sampler.clouds), len(data.classes))
        if not counts.any():
            raise UserError(f"No point of {', '.join(recipe.train_splits)} has a label.")
        by_epochs = settings.epochs * self._sampler.epoch_size // settings.batch_size
        planned = settings.max_steps or max(1, settings.min_steps, by_epochs)
        # From the whole run, not from what is left, so that a resumed run rounds as it began.
        points = planned * settings.batch_size * recipe.sampling.num_points
        long = settings.minutes >= 2 if settings.minutes else points >= _POINTS_WORTH_COMPILING
        self._compiled = runtime.jit_compile(options, long)
        with self._strategy.scope():
            self._model = CropModel(recipe, data, runtime.policy(settings.precision))
            loss_weights = schedules.class_weights(settings.class_weights, counts)
            self._step = Step(self._model, loss_weights, planned, self._compiled)
        alone = not self._strategy.cluster_resolver
        self._length = Length(settings, planned, self._step.schedule.total_steps, alone)
        self._interval = int(np.clip(self._total // _LOG_POINTS, 1, 1000))
        fitting = _POINTS_PER_CALL // (settings.batch_size * recipe.sampling.num_points)
        most = _MOST_STEPS_PER_CALL if runtime.gpus() else 2
        self._call_steps = max(1, min(most, fitting, self._total // 20))
        self._journal = Journal()
        self._average: records.Arrays = {}
        self._validates = writer and validation.is_possible(recipe, dataset)
        self._make_validation = functools.cache(
            lambda: validation.Validation(
                self._model, dataset, self._ready, planned, runtime.jit_compile(options)
            )
        )

    def train(self) -> None:
        """Runs the remaining updates, then writes the weights and the history."""
        self._restore()
        self._check_hosts_agree()
        journal, quiet = self._journal, not self._writer
        if journal.step < self._total and not quiet:
            work = "Compiling" if self._compiled else "Tracing"
            print(self._length.describe(), file=sys.stderr)
            print(f"{work} the step for {runtime.describe_device()}.", file=sys.stderr, flush=True)
        with (
            runtime.naming_memory_flags(),
            self._naming_lost_hosts(),
            self._batches() as batches,
            self._tensorboard(),
            progress.bar("Training", "updates", quiet) as show,
            interrupts.deferred() as interrupted,
        ):
            saved, first = time.monotonic(), journal.step
            while journal.step < self._total:
                before = journal.step
                self._advance(batches, timed=before > first)
                if self._validates and validation.is_due(before, journal.step, self._total):
                    self._validate()
                show(journal.step, self._total, self._note())
                stop = interrupted.is_set()
                due = time.monotonic() - saved >= self._options.checkpoint_seconds
                if self._writer and (due or stop or journal.step >= self._total):
                    self._save()
                    saved = time.monotonic()
                if stop:
                    raise KeyboardInterrupt(
                        f"Stopped after {journal.step:,} of {self._total:,} updates. The same "
                        f"command resumes. Until then, --run_dir={self._run.path} serves predict, "
                        "evaluate and export as it is."
                    )
        if self._average:
            weights.assign(self._model.weights, self._average, self._run.checkpoints)
        self._settle_norms()
        if self._writer:
            records.write_json(self._run.history, self._history())
            records.write_arrays(self._run.weights, self._finite(self._model.weights))

    def _settle_norms(self) -> None:
        """Measures batch norm's statistics afresh, for the final weights; see `Schedule`."""
        count = min(_MOST_SETTLING_STEPS, self._total // _STEPS_PER_SETTLING_STEP)
        if count < _FEWEST_SETTLING_STEPS or self._settings.frozen_bn:
            return
        with self._naming_lost_hosts(), self._batches() as batches:
            for done in range(0, count, self._call_steps):
                self.run_steps(batches, min(self._call_steps, count - done))

    @property
    def _total(self) -> int:
        return self._length.total

    def _note(self) -> str:
        journal, task = self._journal, self._model.task
        notes = [f"loss {point['task_loss']:.3f}" for point in journal.curve[-1:]]
        title = task.COLUMNS[task.HEADLINE]
        notes += [f"validation {title} {p[task.HEADLINE]:.1f}" for p in journal.validation[-1:]]
        return ", ".join(notes)

    def _validate(self) -> None:
        if scores := self._make_validation()():
            for name, value in scores.items():
                tf.summary.scalar(f"validation/{name}", value, self._journal.step)
            self._journal.validation.append({"step": self._journal.step, **scores})

    def _batches(self) -> contextlib.AbstractContextManager[Any]:
        """An iterator over this run's batches from the current step, for `run_steps`."""
        task, step = self._run.card.data.task, self._journal.step
        stream = functools.partial(training_batches, self._sampler, self._recipe, task, step)
        return feed.distributed(self._strategy, stream, self._settings.batch_size, self._call_steps)

    def run_steps(self, batches: Any, count: int) -> np.ndarray:
        """Makes `count` updates in one call; returns `[count, len(TERMS)]`."""
        return self._step.run(next(batches), tf.constant(count)).numpy()[:count]

    def _advance(self, batches: Any, timed: bool) -> None:
        journal = self._journal
        count = min(self._call_steps, self._total - journal.step)
        began = time.monotonic()
        terms = self.run_steps(batches, count)
        if timed:
            journal.seconds += time.monotonic() - began
            journal.timed_steps += count
        for row in terms:
            journal.step += 1
            if not np.isfinite(row).all():
                self._diverged(TERMS[int(np.isfinite(row).argmin())])
            journal.pending.append(row.tolist())
            if journal.step % self._interval == 0 or journal.step == self._total:
                self._log()
        if timed and journal.step < self._total:
            self._length.keep_time(journal, quiet=not self._writer)
        if journal.step > self._total * (1 - self._settings.average_weights):
            journal.averaged += 1
            for name, value in self._finite(self._model.weights).items():
                old = self._average.get(name, value)
                self._average[name] = old + (value - old) / journal.averaged

    def _log(self) -> None:
        journal = self._journal
        point = dict(zip(TERMS, np.mean(journal.pending, axis=0).tolist(), strict=True))
        point["learning_rate"] = float(self._step.schedule(journal.step - 1))
        for name, value in point.items():
            tf.summary.scalar(name, value, journal.step)
        journal.curve.append({"step": journal.step, **point})
        journal.pending = []

    def _diverged(self, what: str) -> None:
        raise UserError(
            f"Training diverged: {what} is not finite at update {self._journal.step}. Checkpoints "
            f"in {self._run.checkpoints} are from before that. Try a lower --learning_rate."
        )

    def _finite(self, variables: dict[str, Any]) -> records.Arrays:
        arrays = weights.read_values(variables)
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                self._diverged(name)
        return arrays

    def _save(self) -> None:
        arrays = self._finite(self._step.state)
        arrays |= {f"average/{name}": array for name, array in self._average.items()}
        journal = json.dumps(dataclasses.asdict(self._journal)).encode()
        arrays["journal"] = np.frombuffer(journal, np.uint8)
        checkpoints.save(self._run.checkpoints, self._journal.step, arrays)

    def _restore(self) -> None:
        newest = checkpoints.load_newest(self._run.checkpoints)
        if newest is None:
            if self._run.card.init_from:
                start_from(records.open_run(self._run.card.init_from), self._model)
            return
        path, arrays = newest[0], weights.migrated(newest[1], self._step.state)
        self._journal = Journal(**json.loads(arrays.pop("journal").tobytes()))
        averaged = [name for name in arrays if name.startswith("average/")]
        self._average = {name.removeprefix("average/"): arrays.pop(name) for name in averaged}
        weights.assign(self._step.state, arrays, path)
        journal = self._journal
        if journal.step in self._run.card.earlier_ends:
            self._average, journal.averaged = {}, 0
            self._length.extend(journal)
        else:
            self._length.set(int(arrays["total_steps"]))
        print(f"Resuming at update {self._journal.step:,} of {self._total:,}.", file=sys.stderr)

    def _check_hosts_agree(self) -> None:
        if self._strategy.cluster_resolver:
            own = self._strategy.run(lambda: tf.constant([self._journal.step], tf.int64))
            steps = sorted(set(self._strategy.gather(own, 0).numpy().tolist()))
            if len(steps) > 1:
                raise UserError(f"The hosts resume at updates {steps}. They must share --run_dir.")

    @contextlib.contextmanager
    def _naming_lost_hosts(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            if not self._strategy.cluster_resolver:
                raise
            raise UserError("Lost another host. Start the job again on all to resume.") from error

    @contextlib.contextmanager
    def _tensorboard(self) -> Iterator[None]:
        if not self._writer:
            yield
            return
        log = tf.summary.create_file_writer(str(self._run.path / "tensorboard"))
        with contextlib.closing(log), log.as_default():
            yield

    def _ready(self, cloud: Cloud) -> Cloud:
        """The cloud without strays, and with just the arrays that training reads."""
        inputs = self._recipe.inputs
        cloud = cloud.only([*fields.with_sources(inputs.arrays), "labels"])
        if not self._recipe.sampling.OBJECTS:
            cloud = strays.clear_scene(cloud, inputs.frame == "scanner")[0]
        return fields.completed(cloud, inputs.arrays).only([*inputs.arrays, "labels"])

    def _labels(self, cloud: Cloud) -> np.ndarray:
        labels = tasks.named(self._run.card.data.task).labels(cloud)
        if labels is None:
            raise UserError(f"{cloud.name} has no labels, so it cannot be trained on.")
        return labels

    def _history(self) -> dict[str, Any]:
        journal = self._journal
        return {
            "steps": journal.step,
            "epochs": journal.step * self._settings.batch_size / self._sampler.epoch_size,
            "step_ms": journal.pace and 1e3 * journal.pace,
            "weights": self._model.count_weights(),
            "device": runtime.describe_device(),
            "software": f"TensorFlow {tf.__version__}, Keras {keras.__version__}",
            "compiled_ops": ops.library.status().loaded,
            "xla": self._compiled,
            "curve": journal.curve,
            "validation": journal.validation,
        }
