"""The lite network. The M40 stack runs these too."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.neighbors import NearestNeighbors

import pointmtl_tf
from pointmtl_tf import layers, models, records
from pointmtl_tf.config import Augmentation, Inputs
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.inference.preparation import prepare
from pointmtl_tf.recipes.choice import Choice, resolve
from tests import tiny

RNG = np.random.default_rng(0)
SMALL = {"model": "lite", "widths": (8, 16), "blocks": 1, "num_points": 256}


@pytest.mark.parametrize("centers", [None, 10])
def test_local_max_is_a_maximum_over_edges(centers):
    x, points = RNG.random((1, 40, 9), np.float32), RNG.random((1, 40, 3), np.float32)
    graph = NearestNeighbors().fit(points[0]).kneighbors(points[0, :centers], 5)[1]
    layer, given = layers.LocalMax(6), {"centers": points[:, :centers]} if centers else {}
    found = layer(tf.constant(x), points, graph[None], **given)
    features = x[0][graph] - (0 if centers else x[0, :, None])
    offsets = points[0][graph] - points[0, :centers, None]
    edges = features @ layer.content.kernel.numpy() + offsets @ layer.place.kernel.numpy()
    np.testing.assert_allclose(found[0], edges.max(axis=1) / np.sqrt(1.001), atol=1e-5)


def test_a_scenes_logits_do_not_depend_on_where_it_lies():
    network = models.Lite(models.Lite.Settings(widths=(8, 8, 8)), "scene", 3)
    xyz = RNG.integers(-4096, 4096, (2, 128, 3)).astype(np.float32) / 1024
    here, there = (network({"xyz": tf.constant(xyz + shift)}) for shift in (0, 16))
    assert np.std(here, axis=1).min() > 0.01
    np.testing.assert_allclose(here, there, atol=1e-3)


@pytest.mark.parametrize(("task", "shape"), [("part", (2, 64, 5)), ("shape", (2, 5))])
def test_every_weight_learns_on_objects(task, shape):
    network = models.Lite(models.Lite.Settings(widths=(8, 8)), task, 5, 2)
    inputs = {"xyz": tf.random.stateless_normal((2, 64, 3), (0, 0)), "category": tf.range(2)}
    with tf.GradientTape() as tape:
        logits = network(inputs, training=True)
        loss = tf.reduce_sum(tf.sin(logits))
    assert logits.shape == shape
    assert all(np.any(own) for own in tape.gradient(loss, network.trainable_weights))


@pytest.mark.parametrize(
    ("cell", "unit", "frame", "features"),
    [
        (0.04, 0.04, "lowest", ("height", "intensity", "returns")),
        (0.24, 0.3, "centered", ("intensity", "returns")),
    ],
)
def test_its_inputs_follow_from_the_scans(cell, unit, frame, features):
    data = Manifest("folder", "scene", ("a", "b"), {"train": ("",), "val": ("",)}, cell_size=cell)
    recipe = resolve(Choice(), data, {"intensity", "return_number", "number_of_returns"})
    assert (recipe.inputs.frame, recipe.inputs.features) == (frame, features)
    assert recipe.inputs.unit == recipe.sampling.cell_size == unit


@pytest.mark.parametrize(
    ("dataset", "choice", "model"),
    [
        ("folder", Choice(settings={"epochs": 3, "num_neighbors": 8}), "lite"),
        ("folder", Choice(settings={"sampling": "columns", "block_size": 2}), "lite"),
        ("folder", Choice(settings={"lambda_sic": 0.3}), "pointmtl"),
        ("folder", Choice(settings={"block_size": 2}), "pointmtl"),
        ("folder", Choice(recipe="paper"), "pointmtl"),
        ("s3dis", Choice(), "pointmtl"),
    ],
)
def test_it_is_the_default_on_own_data_unless_the_flags_are_pointmtls(dataset, choice, model):
    data = Manifest(dataset, "scene", ("a", "b"), {"train": ("",), "val": ("",)})
    assert resolve(choice, data).model.name == model


def test_padding_takes_no_neighbours_place():
    network = models.Lite(models.Lite.Settings(widths=(8,), overhead=True), "scene", 3)
    xyz = RNG.integers(-4096, 4096, (1, 128, 3)).astype(np.float32) / 1024
    alone, padded = network({"xyz": tf.constant(xyz)}), {"xyz": tf.tile(xyz, [1, 2, 1])}
    told = network(padded | {"lengths": tf.constant([128])})
    np.testing.assert_allclose(told[:, :128], alone, atol=1e-4)
    assert np.abs(network(padded)[:, :128] - alone).mean() > 0.01


def test_relief_changes_only_heights_and_intensity_loses_its_scale():
    xyz, values = RNG.random((64, 500, 3), np.float32), RNG.random((64, 500, 1), np.float32)
    inputs = Inputs(("intensity",), "centered", relative_intensity=True)
    raw = {"xyz": xyz, "intensity": values, "seed": np.arange(64), "augment": np.ones(64, bool)}
    flat = prepare(raw, inputs, Augmentation())
    hilly = prepare(raw | {"intensity": values / 2 + 0.3}, inputs, Augmentation(relief=0.3))
    rise = (hilly["xyz"] - flat["xyz"]).numpy()
    assert not rise[..., :2].any() and 0.1 < rise[..., 2].std(axis=1).mean() / xyz.std() < 0.4
    np.testing.assert_allclose(hilly["features"], flat["features"], atol=0.01)
    assert not np.any(prepare(raw | {"intensity": 0 * values}, inputs, Augmentation())["features"])


def test_blur_follows_the_spacing_and_is_mostly_slight():
    xyz = RNG.random((200, 400, 3), np.float32) * np.float32([20, 20, 1])
    raw = {"xyz": xyz, "seed": np.arange(200), "augment": np.ones(200, bool)}
    plain, blurred = (
        prepare(raw, Inputs((), "centered"), Augmentation(blur=blur))["xyz"] for blur in (0, 0.3)
    )
    noise = np.std(blurred - plain, axis=1)
    assert noise[:, 0].max() == pytest.approx(0.3, rel=0.2) and np.median(noise[:, 0]) < 0.1
    assert noise[:, 2].mean() == pytest.approx(noise[:, 0].mean() / 3, rel=0.05)


def test_it_learns_from_form_alone_and_serves_in_plain_tensorflow(home, tmp_path):
    *scans, new = ({"xyz": c.xyz, "labels": c.labels} for c in map(tiny.terrace, range(5)))
    flags = SMALL | {"max_steps": 300, "cell_size": 0.12, "unit": 0.12, "features": ()}
    model = pointmtl_tf.train(scans, tmp_path / "run", **flags)
    assert np.mean(model.predict(new["xyz"]) == new["labels"]) > 0.95
    run = records.open_run(tmp_path / "run")
    assert "in neither paper" in run.report.read_text()
    served = tiny.serve_alone(run.export, {"xyz": new["xyz"][None].astype(float)}, tmp_path)
    assert np.mean(served["labels"][0] == new["labels"]) > 0.9
    dense = tiny.terrace(4, count=30_000)
    dense = dense.take(np.flatnonzero(dense.xyz[:, 0] < 1.4))
    served = tiny.serve_alone(run.export, {"xyz": dense.xyz[None].astype(float)}, tmp_path)
    assert np.mean(served["labels"][0] == dense.labels) > 0.9
