import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from pointmtl_tf import recipes, records, tables
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.inference.preparation import random_batch
from pointmtl_tf.models import weights
from pointmtl_tf.training.step import Step
from tests import tiny

PARTS = {str(number): (number, number + 16) for number in range(16)}
DATA = {
    "s3dis": Manifest("", "scene", ("",) * 13, {}),
    "scannet": Manifest("", "scene", ("",) * 20, {}),
    "semantic3d": Manifest("", "scene", ("",) * 8, {}),
    "shapenet_part": Manifest("", "part", ("",) * 50, {}, categories=PARTS),
    "modelnet40": Manifest("", "shape", ("",) * 40, {}),
}


def batch_for(recipe, task):
    """Random points, labelled by the half of the cloud that they are in or by their cloud."""
    batch = random_batch(recipe, task, 4)
    halves = (batch["xyz"][..., 2] > 0.5).astype(np.int64)
    labels = np.arange(4) if task == "shape" else halves
    return {k: tf.constant(v) for k, v in {**batch, "labels": labels, "seed": np.arange(4)}.items()}


@pytest.mark.parametrize(
    ("dataset", "model", "millions"),
    [
        ("s3dis", "pointmtl", 5.53),
        ("shapenet_part", "pointmtl", 5.32),
        ("modelnet40", "pointmtl", 5.46),
        ("modelnet40", "mfnet", 1.95),
        ("shapenet_part", "mfnet", 2.93),
        ("s3dis", "mfnet", 1.53),
    ],
)
def test_each_network_has_its_documented_size_and_overfits_a_batch(dataset, model, millions):
    recipe, data = recipes.PAPER[dataset, model], DATA[dataset]
    assert round(CropModel(recipe, data).count_weights() / 1e6, 2) == millions
    levels = {"pointmtl": {"level_sizes": (24, 8)}, "mfnet_s": {"level_widths": (16, 32)}}
    changes = {"num_points": 64, "num_neighbors": 6, "width_multiplier": 0.2, "learning_rate": 0.01}
    if recipe.model.kind == "mfnet_s":
        changes["width_multiplier"] = 1.0  # Its last layer has only 32 channels, under dropout.
    recipe = tiny.shrink(recipe, **changes, **levels.get(recipe.model.kind, {}), label_smoothing=0)
    step = Step(CropModel(recipe, data), np.ones(len(data.classes), np.float32), 150, False)
    batch = batch_for(recipe, data.task)
    terms = updates(step, batch, 150)
    assert terms[-1][0] < terms[0][0] / 10 and terms[-1][2] > 0.97


def updates(step, batch, count=1):
    """The terms of `count` updates on one batch."""
    stacked = {name: tf.stack([array] * count) for name, array in batch.items()}
    return step.run(stacked, tf.constant(count)).numpy()


def outcome(recipe, data):
    """The logits and the side loss, with weights that depend only on their names and shapes."""
    model = CropModel(recipe, data)
    for name, weight in model.weights.items():
        rng = np.random.default_rng(list(name.encode()))
        weight.assign(rng.normal(0, 0.5, weight.shape).astype(np.float32))
    with tf.GradientTape() as tape:
        logits = model.logits(batch_for(recipe, data.task), training=True)
        side = sum(model.network.losses, tf.zeros([]))
        loss = tf.reduce_mean(logits**2) + side
    gradients = tape.gradient(loss, model.network.trainable_variables)
    assert all(np.isfinite(tf.convert_to_tensor(gradient)).all() for gradient in gradients)
    return logits.numpy().tobytes(), float(side), float(tf.linalg.global_norm(gradients))


@pytest.mark.parametrize(
    "table", [t for _, t in tables.all_tables() if t.ablation and t.dataset], ids=lambda t: t.title
)
def test_every_ablation_row_computes_something_else(table):
    variants = {row.recipe for row in table.rows}
    found = {outcome(tiny.shrink(recipe), DATA[table.dataset])[:2] for recipe in variants}
    assert len(found) == len(variants) >= len(table.rows) - 1


@pytest.mark.parametrize(
    ("pair", "switches"),
    [
        (
            ("s3dis", "pointmtl"),
            [{"geometry_values": True}, {"sic_points": 0}, {"head_dropout": 0.1}],
        ),
        (("modelnet40", "pointmtl"), [{"head_dropout": 0.1}]),
        (("s3dis", "mfnet"), [{k: v} for k, v in recipes.GAPNET.items()]),
    ],
    ids=["pointmtl", "pointmtl_shapes", "mfnet_s"],
)
def test_every_other_switch_changes_the_computation(pair, switches):
    recipe = tiny.shrink(recipes.PAPER[pair], num_points=64)
    found = {outcome(recipe.replace(**switch), DATA[pair[0]])[:2] for switch in [{}, *switches]}
    assert len(found) == len(switches) + 1


def test_lambda_zero_removes_the_term_and_another_changes_the_gradients():
    recipe = tiny.shrink(recipes.POINTMTL_S3DIS)
    off, on = (outcome(recipe.replace(lambda_sic=value), DATA["s3dis"]) for value in (0.0, 60.0))
    assert off[0] == on[0] and off[1] == 0 < on[1] and off[2] != on[2]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("model", ["pointmtl", "mfnet"])
def test_mixed_precision_trains_close_to_float32(model, policy):
    recipe, data = tiny.shrink(recipes.PAPER["s3dis", model], num_points=64), DATA["s3dis"]
    batch, model = batch_for(recipe, "scene"), CropModel(recipe, data, policy)
    logits = model.logits(batch, training=False)
    assert logits.dtype == tf.float32 and model.network.stem.compute_dtype != "float32"
    np.testing.assert_allclose(logits, CropModel(recipe, data).logits(batch, False), atol=0.05)
    step = Step(model, np.ones(13, np.float32), 30, False)
    losses = updates(step, batch, 30)[:, 0]
    assert losses[-1] < losses[0]


def test_parts_are_chosen_within_the_category():
    recipe = tiny.shrink(recipes.POINTMTL_SHAPENET)
    batch = {**random_batch(recipe, "part", 2), "category": np.array([3, 9])}
    scores = CropModel(recipe, DATA["shapenet_part"]).probabilities(
        tf.nest.map_structure(tf.constant, batch)
    )
    assert [np.flatnonzero(own.sum(0)).tolist() for own in scores.numpy()] == [[3, 19], [9, 25]]


def test_a_batch_without_labels_gives_finite_weights():
    recipe = tiny.shrink(recipes.POINTMTL_S3DIS)
    model, batch = CropModel(recipe, DATA["s3dis"]), batch_for(recipe, "scene")
    step = Step(model, np.ones(13, np.float32), 1, False)
    assert updates(step, {**batch, "labels": batch["labels"] * 0 - 1})[0, 0] == 0
    assert all(np.isfinite(own).all() for own in weights.read_values(model.weights).values())


def test_weights_load_strictly(tmp_path):
    recipe, data, path = tiny.shrink(recipes.POINTMTL_S3DIS), DATA["s3dis"], tmp_path / "w.npz"
    records.write_arrays(path, weights.read_values(CropModel(recipe, data).weights))
    arrays, other = records.read_arrays(path), CropModel(recipe.replace(seed=1), data)
    name = "units/0/encoder/edge_kernel"
    assert not np.array_equal(other.weights[name].numpy(), arrays[name])
    weights.assign(other.weights, arrays, path)
    assert np.array_equal(other.weights[name].numpy(), arrays[name])
    for wrong in (
        CropModel(recipe.replace(gsf=False), data),
        CropModel(recipe, dataclasses.replace(data, classes=("a", "b"))),
    ):
        with pytest.raises(UserError, match="where the model has"):
            weights.assign(wrong.weights, arrays, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="truncated or damaged"):
        records.read_arrays(path)
