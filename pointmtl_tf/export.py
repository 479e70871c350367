"""Writing a run as a SavedModel, which is reloaded and checked before it takes its place."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from pointmtl_tf import files, ops, runs
from pointmtl_tf.errors import UserError
from pointmtl_tf.models import serving
from pointmtl_tf.models.preparation import random_batch
from pointmtl_tf.predict import Predictor
from pointmtl_tf.sampling.batches import Batch

LIBRARY = "pointmtl_ops.so"
TOLERANCE = 0.02
"""The share of probability that may move on average; rounding flips a few near-tied neighbours."""


def export(
    predictor: Predictor,
    run: runs.Run,
    output: Path,
    custom_ops: bool = False,
    batch: Batch | None = None,
) -> float:
    """Exports the model of `run`.

    Args:
        predictor: Holds the model.
        run: Its card and weights are copied into the export, for `pointmtl predict`.
        output: A new or empty folder, or an older export.
        custom_ops: Keep the compiled ops, and put their library beside the model.
        batch: Raw crops on which to compare the export with the model; random ones by default.

    Returns:
        The mean share of probability on which the two differ.
    """
    ours = (output / runs.EXPORT_EXTRAS / runs.CARD).is_file()
    if output.exists() and not ours and (output.is_file() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not an export, so it is left alone.")
    library = ops.library.status().path
    if custom_ops and library is None:
        raise UserError("--custom_ops needs the compiled ops; `pointmtl doctor` says how.")
    draft = output.absolute().with_name(f".{output.absolute().name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with contextlib.nullcontext() if custom_ops else ops.builtin_only():
            module, signatures = serving.make_module(predictor.labeller, run.card)
            tf.saved_model.save(
                module,
                str(draft),
                signatures,
                tf.saved_model.SaveOptions(experimental_custom_gradients=False),
            )
        extras = draft / runs.EXPORT_EXTRAS
        shared = dataclasses.replace(run.card, data_dir="", init_from=None)  # No local paths.
        files.write(extras / runs.CARD, shared.to_json())
        shutil.copy(run.weights, extras)
        if custom_ops and library:
            shutil.copy(library, extras / LIBRARY)
        if run.card.data.sample:
            files.write(draft / "SAMPLE.txt", "Trained on generated data: not for real scans.\n")
        difference = _compare(predictor, run.card, draft, batch)
        shutil.rmtree(output, ignore_errors=True)
        draft.rename(output)
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(f"Out of disk space or memory while writing {output}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return difference


def _compare(predictor: Predictor, card: runs.Card, folder: Path, batch: Batch | None) -> float:
    batch = batch or random_batch(card.recipe, card.data.task, predictor.batch_size)
    count = 1 if card.recipe.test_points > 8192 else 2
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
