"""Writing a run as a SavedModel, which is reloaded and checked before it takes its place."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from pointmtl_tf import files, ops, records
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference.export import serving
from pointmtl_tf.inference.predictor import Predictor
from pointmtl_tf.inference.preparation import random_batch
from pointmtl_tf.models import weights

LIBRARY = "pointmtl_ops.so"
_GRAPH, _SAMPLE_MARK, _UNFINISHED_MARK = "saved_model.pb", "SAMPLE.txt", "UNFINISHED.txt"
TOLERANCE = 0.02
"""The share of probability that may move on average; rounding flips a few near-tied neighbours."""


def export(
    predictor: Predictor,
    run: records.Run,
    output: Path,
    custom_ops: bool = False,
    overwrite: bool = False,
    jit_compile: bool = False,
) -> float:
    """Exports the model of `run`. Of what `output` holds, only an older export's files are touched.

    Args:
        predictor: Holds the model.
        run: Its card, weights and profile are copied into the export, for `pointmtl predict`.
        output: A new or empty folder, or an older export.
        custom_ops: Keep the compiled ops, and put their library beside the model.
        overwrite: Write into any folder, and replace any file that is in the way.
        jit_compile: Mark the network for XLA, which then compiles it at the first request.

    Returns:
        The mean share of probability on which the export and the model differ.
    """
    ours = (output / records.EXPORT_EXTRAS / records.CARD).is_file()
    others = (path for path in output.rglob("*") if path.is_file() and not files.is_temporary(path))
    if output.is_file() or not (ours or overwrite or not any(others)):
        raise UserError(
            f"{output} exists and is not an export, so it is left alone. Give another --output, "
            "or --overwrite to write among a folder's files."
        )
    if custom_ops and ops.library.status().path is None:
        raise UserError("--custom_ops needs the compiled ops; `pointmtl doctor` says how.")
    with files.scratch(output.absolute().parent) as draft:
        try:
            _save(predictor, run, draft, custom_ops, jit_compile)
        except tf.errors.ResourceExhaustedError as error:
            raise UserError(f"Out of disk space or memory while writing {output}.") from error
        difference = _compare(predictor, _served(run.card), draft)
        _move_in(draft, output, overwrite, ours)
    return difference


def _served(card: records.Card) -> records.Card:
    recipe = dataclasses.replace(card.recipe, sampling=card.recipe.sampling.for_export())
    return dataclasses.replace(card, recipe=recipe)


def _save(
    predictor: Predictor, run: records.Run, folder: Path, custom_ops: bool, jit_compile: bool
) -> None:
    with contextlib.nullcontext() if custom_ops else ops.builtin_only():
        module, signatures = serving.make_module(predictor.model, _served(run.card), jit_compile)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(folder), signatures, options)
    extras = folder / records.EXPORT_EXTRAS
    shared = dataclasses.replace(run.card, data_dir="", init_from=None)  # No local paths.
    shared.write(extras / records.CARD)
    if run.is_trained:
        shutil.copy(run.weights, extras)
    else:
        records.write_arrays(
            extras / run.weights.name, weights.read_values(predictor.model.weights)
        )
        (folder / _UNFINISHED_MARK).write_text("Exported before its training had finished.\n")
    if profile := run.read_profile():
        records.write_arrays(extras / records.PROFILE, profile.to_arrays())
    if custom_ops:
        shutil.copy(str(ops.library.status().path), extras / LIBRARY)
    if run.card.data.sample:
        (folder / _SAMPLE_MARK).write_text("Trained on generated data: not for real scans.\n")


def _move_in(draft: Path, output: Path, overwrite: bool, ours: bool) -> None:
    """The card goes first and the graph last, so that half an export is ours but does not load."""
    made = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
    made.sort(key=lambda name: (name == _GRAPH, not name.endswith(records.CARD)))
    sometimes = [
        _SAMPLE_MARK,
        _UNFINISHED_MARK,
        *(f"{records.EXPORT_EXTRAS}/{name}" for name in (LIBRARY, records.PROFILE)),
    ]
    stale = [name for name in sometimes if ours and name not in made]
    for name in made + stale:
        files.check_replaceable(output / name, overwrite, ours)
    for name in [_GRAPH, *stale]:
        (output / name).unlink(missing_ok=True)
    for name in made:
        files.write(output / name, (draft / name).read_bytes(), overwrite, ours)


def _compare(predictor: Predictor, card: records.Card, folder: Path) -> float:
    batch = random_batch(card.recipe, card.data.task, predictor.batch_size)
    if (reach := card.recipe.sampling.reach()) and reach.cell:  # Not so dense as to be thinned.
        batch["xyz"] *= (
            2 * reach.cell * card.recipe.test_points ** (1 / 3) / card.recipe.inputs.unit
        )
    count = min(predictor.batch_size, 1 if card.recipe.test_points > 8192 else 2)
    expected = predictor.forward(batch).numpy()[:count]
    given = {**batch, "floor": np.zeros(count)}
    specs = serving.input_specs(card)
    loaded = tf.saved_model.load(str(folder))
    signature = loaded.signatures[
        "with_shape_values" if "shape_values" in specs else "serving_default"
    ]
    inputs = {name: tf.cast(given[name][:count], spec.dtype) for name, spec in specs.items()}
    difference = float(np.abs(signature(**inputs)["probabilities"] - expected).sum(-1).mean() / 2)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The export differs from the trained model on {difference:.1%} of the probability, "
            "so it was not kept. The run's weights are intact."
        )
    return difference
