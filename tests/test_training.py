"""Resume, refusals, faults and distribution."""

import dataclasses
import errno
import itertools
import json
import os
import socket

import numpy as np
import pytest

from pointmtl_tf import recipes, records
from pointmtl_tf.config import Training
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference.preparation import prepare
from pointmtl_tf.recipes import variants
from pointmtl_tf.recipes.choice import Choice, resolve
from pointmtl_tf.records import checkpoints
from pointmtl_tf.sampling.batches import training_batches
from pointmtl_tf.training import loop, optimizers, schedules
from pointmtl_tf.training.loop import Trainer
from pointmtl_tf.training.step import Step
from tests import tiny

ALWAYS_SAVING = dataclasses.replace(tiny.NO_XLA, checkpoint_seconds=0)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return tiny.terraces(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def recipe(dataset):
    modern = resolve(Choice("pointmtl"), dataset.manifest, dataset.fields)
    return tiny.shrink(modern, max_steps=6, average_weights=0.6, block_size=1.0)


def train(path, recipe, dataset, options=ALWAYS_SAVING):
    with records.claim(path, records.Card.of(recipe, dataset)) as run:
        Trainer(run, dataset, options).train()
    return run


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, recipe, dataset):
    return train(tmp_path_factory.mktemp("run"), recipe, dataset)


def test_a_full_disk_and_a_damaged_checkpoint_resume_to_the_same_run(
    tmp_path, monkeypatch, recipe, unbroken
):
    # The test labels are shuffled too, and must make no difference.
    dataset = tiny.terraces(tmp_path / "data", np.random.default_rng(0).permutation)
    sync, folder = os.fsync, tmp_path / "run/checkpoints"

    def fill_disk(descriptor):
        if (folder / "step-000000005.npz").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*step-000000006"):
        patch.setattr(os, "fsync", fill_disk)
        train(tmp_path / "run", recipe, dataset)
    older, newest = sorted(folder.iterdir())
    assert older.name == "step-000000004.npz"
    newest.write_bytes(newest.read_bytes()[:1000])
    run = train(tmp_path / "run", recipe, dataset)
    np.testing.assert_equal(records.read_arrays(run.weights), records.read_arrays(unbroken.weights))
    assert records.read_json(run.history)["curve"] == records.read_json(unbroken.history)["curve"]


def test_conflicts_are_refused(tmp_path, recipe, dataset, unbroken):
    with pytest.raises(UserError, match=r"lambda_sic was 0\.6, not 0\.1"):
        train(unbroken.path, recipe.replace(lambda_sic=0.1), dataset)
    with pytest.raises(UserError, match="the data differs"):
        train(unbroken.path, recipe, tiny.terraces(tmp_path / "data", np.flip))
    with (
        records.claim(unbroken.path, unbroken.card),
        pytest.raises(UserError, match="Another process"),
    ):
        train(unbroken.path, recipe, dataset)
    with pytest.raises(UserError, match="holds files that are not a run"):
        train(tmp_path, recipe, dataset)


def test_the_folder_name_follows_the_settings_and_the_data(tmp_path, recipe, dataset):
    other = tiny.terraces(tmp_path, np.flip)
    pairs = [(recipe, dataset), (recipe.replace(gsf=False), dataset), (recipe, other)]
    assert len({records.Card.of(*pair).folder_name() for pair in pairs * 2}) == 3


def test_a_nan_names_its_term_and_keeps_the_last_good_checkpoint(
    tmp_path, monkeypatch, recipe, dataset
):
    terms = iter([[1, 0.1, 0.5], [1, 0.1, 0.5], [1, np.nan, 0.5]])
    monkeypatch.setattr(Trainer, "run_steps", lambda *_: np.array([next(terms)]))
    with pytest.raises(UserError, match="sic_loss is not finite at update 3"):
        train(tmp_path, recipe, dataset)
    assert checkpoints.load_newest(tmp_path / "checkpoints")[0].name == "step-000000002.npz"


def test_running_out_of_memory_names_the_flags(tmp_path, monkeypatch, recipe, dataset):
    import tensorflow as tf

    monkeypatch.setattr(Step, "_update", lambda _, batch: tf.random.uniform([1 << 45])[:3])
    with pytest.raises(UserError, match=r"Out of memory.*--accumulate.*--batch_size"):
        train(tmp_path, recipe, dataset)


def test_a_time_budget_ends_with_the_whole_schedule(tmp_path, recipe, dataset):
    run = train(tmp_path, recipe.replace(max_steps=None, minutes=0.02), dataset, tiny.NO_XLA)
    history = records.read_json(run.history)
    stored = checkpoints.load_newest(run.checkpoints)[1]
    assert history["steps"] == stored["total_steps"] == stored["step"]
    assert history["curve"][-1]["learning_rate"] < recipe.training.learning_rate / 4


def test_batch_norm_ends_with_the_mean_over_fresh_batches(tmp_path, monkeypatch, recipe, dataset):
    monkeypatch.setattr(loop, "_STEPS_PER_SETTLING_STEP", 2)
    monkeypatch.setattr(loop, "_FEWEST_SETTLING_STEPS", 1)
    run = train(tmp_path, recipe, dataset)
    final, last = records.read_arrays(run.weights), checkpoints.load_newest(run.checkpoints)[1]
    for name in (name for name in final if "moving" not in name):
        np.testing.assert_array_equal(final[name], last[f"average/{name}"])
    sampler = recipe.sampling.make_sampler(dataset.clouds("train"), 2)
    batches = itertools.islice(training_batches(sampler, recipe, "scene", 6, slice(None)), 3)
    features = [prepare(raw, recipe.inputs, recipe.augmentation)["features"] for raw in batches]
    stem = np.array(features) @ final["stem/linear/kernel"]
    np.testing.assert_allclose(final["stem/norm/moving_mean"], stem.mean((0, 1, 2)), atol=1e-5)
    variance = stem.var((1, 2)).mean(0)
    np.testing.assert_allclose(final["stem/norm/moving_variance"], variance, atol=1e-5)


def test_adam_is_keras_adam_with_the_epsilon_of_tf1():
    import keras
    import tensorflow as tf

    ours, theirs = tf.Variable([1.0, 2.0]), tf.Variable([1.0, 2.0])
    adam, oracle = optimizers.Adam([ours], lambda _: 0.1), keras.optimizers.Adam(0.1, epsilon=1e-8)
    for gradient in tf.constant([[1.0, 1e-8], [-3.0, 2e-8], [0.5, 0.0]]):
        adam.apply([gradient])
        oracle.apply_gradients([(gradient, theirs)])
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16), (3, 48, 16)])
def test_muon_moves_a_kernel_by_its_gradients_polar_factor(shape):
    import tensorflow as tf

    kernel, bias = tf.Variable(tf.zeros(shape), name="kernel"), tf.Variable([0.0], name="bias")
    rng = np.random.default_rng(0)
    u, _, v = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    gradient = (u * np.geomspace(1e-3, 5e-5, 16)) @ v
    muon = optimizers.Muon([bias, kernel], lambda _: 0.1)
    muon.apply([tf.constant([3.0]), tf.constant(gradient, tf.float32)])
    moved = u.swapaxes(-1, -2) @ -kernel.numpy() @ v.swapaxes(-1, -2) / (0.02 * max(shape) ** 0.5)
    np.testing.assert_allclose(moved, np.broadcast_to(np.eye(16), moved.shape), atol=0.35)
    assert bias.numpy() == pytest.approx(-0.1) and muon.count == 1
    muon.apply([tf.zeros(1), tf.zeros(shape)])
    np.testing.assert_allclose(muon.moments[1][0], 0.95 * gradient, atol=1e-9)


def test_the_papers_schedules_count_samples():
    settings = Training(batch_size=8)
    rate = schedules.Schedule(settings, 10**6)
    steps = (0, 37_499, 37_500, 75_000, 10**6 - 1)
    assert [float(rate(step)) for step in steps] == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4, 1e-5])
    momenta = [float(rate.bn_momentum(step)) for step in steps]
    assert momenta == pytest.approx([0.5, 0.5, 0.75, 0.875, 0.99])
    counts = np.array([800, 100, 0])
    assert schedules.class_weights("cube_root", counts)[:2] == pytest.approx([1, 2])
    assert schedules.class_weights("inverse", counts)[2] == pytest.approx(50)


def test_a_time_budget_compresses_the_papers_stairs():
    whole = schedules.Schedule(Training(), 150_000)
    fitted = schedules.Schedule(Training(minutes=1), 150_000)
    fitted.total_steps.assign(100)
    for step in (0, 24, 25, 50, 99):
        assert float(fitted(step)) == pytest.approx(1e-3 / 2 ** (step // 25))
        assert fitted.bn_momentum(step) == whole.bn_momentum(step * 1500)


@pytest.mark.parametrize("length", [{"max_steps": 8}, {"max_steps": None, "minutes": 0.02}])
def test_a_shortened_run_keeps_its_share_of_plain_epochs(
    tmp_path, monkeypatch, recipe, dataset, length
):
    import tensorflow as tf

    def note_augment(step, batch, labelled):
        zeros = [tf.zeros_like(variable) for variable in step._variables.values()]
        return zeros, tf.fill([3], tf.reduce_mean(tf.cast(batch["augment"], tf.float32)))

    monkeypatch.setattr(Step, "_compute_gradients", note_augment)
    run = train(tmp_path, recipe.replace(epochs=4, plain_epochs=1, **length), dataset, tiny.NO_XLA)
    augmented = [point["accuracy"] for point in records.read_json(run.history)["curve"]]
    assert (augmented[0], augmented[-1]) == (1, 0)
    assert length["max_steps"] is None or augmented == [1] * 6 + [0] * 2


def test_fewer_epochs_keep_their_share_of_augmentation():
    paper = recipes.MFNET_MODELNET40
    assert paper.overridden({"epochs": 5}).augmentation.plain_epochs == 1
    with pytest.raises(UserError, match="of only 5 epochs"):
        paper.overridden({"epochs": 5, "plain_epochs": 49})


def test_a_float16_overflow_changes_no_weight_and_no_moment(recipe, dataset):
    from pointmtl_tf.inference.crop_model import CropModel
    from pointmtl_tf.models import weights
    from tests.models.test_networks import batch_for, updates

    step = Step(
        CropModel(recipe, dataset.manifest, "mixed_float16"), np.ones(2, np.float32), 6, False
    )
    states = []
    for scale in (8.0, 1e30, 8.0):
        step.state["loss_scale"].assign(scale)
        updates(step, batch_for(recipe, "scene"))
        values = weights.read_values(step.state)
        states.append({k: v for k, v in values.items() if k.endswith("kernel")})
    np.testing.assert_equal(states[0], states[1])
    assert all((states[1][k] != states[2][k]).any() for k in states[1] if "logits" in k)


def test_fine_tuning_takes_the_named_model_and_renews_what_reads_other_features(tmp_path, capsys):
    from pointmtl_tf.inference.crop_model import CropModel
    from pointmtl_tf.models import weights
    from pointmtl_tf.training.fine_tuning import start_from

    data = Manifest("folder", "shape", ("a", "b"), {"train": ("",), "val": ("",)})
    mfnet, gapnet = (resolve(Choice(name), data, {"rgb"}) for name in ("mfnet", "gapnet"))
    assert mfnet.inputs.features == ("rgb",)  # The network adds xyz itself.
    assert variants.with_network_of(mfnet, gapnet, ()).model.name == "gapnet"
    assert variants.with_network_of(gapnet, mfnet, ()).model.name == "mfnet"
    source = records.Run(tmp_path, records.Card(tiny.shrink(mfnet), data, "", ""))
    records.write_arrays(
        source.weights, weights.read_values(CropModel(source.card.recipe, data).weights)
    )
    start_from(source, CropModel(source.card.recipe.replace(features=("normals",)), data))
    fresh = capsys.readouterr().err.partition("New weights:")[2]
    assert "mfels/0/spp/stages/0/linear/kernel" in fresh and "head/" not in fresh


TRAIN = """
import sys
from pathlib import Path
from pointmtl_tf.config import options
from pointmtl_tf.runs import pipeline
from pointmtl_tf import records
from pointmtl_tf.data import store
from pointmtl_tf.training.loop import Trainer
run = records.open_run(sys.argv[1])
dataset = store.open_dataset(run.card.data_dir)
Trainer(run, dataset, options.Options(jit_compile=False), pipeline._is_first_host()).train()
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize("hosts", [1, 2])
def test_two_replicas_match_one_device(tmp_path, recipe, dataset, unbroken, hosts):
    shared = records.Card.of(recipe.replace(num_devices=2, sync_bn=True), dataset)
    with records.claim(tmp_path, shared) as run:
        cluster = {"worker": [free_address() for _ in range(hosts)]} if hosts > 1 else {}
        configs = [
            {"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(hosts)
        ]
        workers = [
            tiny.start("-c", TRAIN, tmp_path, TF_CONFIG=json.dumps(own), CUDA_VISIBLE_DEVICES="")
            for own in configs
        ]
        for worker in workers:
            tiny.finish(worker)
    ours, expected = (records.read_json(own.history)["curve"] for own in (run, unbroken))
    for point, other in zip(ours, expected, strict=True):
        assert point["task_loss"] == pytest.approx(other["task_loss"], rel=2e-3)
        assert point["sic_loss"] == pytest.approx(other["sic_loss"], rel=2e-3)


@pytest.mark.parametrize("optimizer", ["adam", "muon", "lamb"])
def test_accumulating_two_equal_parts_is_one_step_on_a_part(recipe, dataset, optimizer):
    import tensorflow as tf

    from pointmtl_tf.inference.crop_model import CropModel
    from tests.models.test_networks import batch_for, updates

    recipe = recipe.replace(optimizer=optimizer, weight_decay=0.0)
    batch, moments = batch_for(recipe, "scene"), []
    batch["labels"] = tf.cast(batch["labels"], tf.int16)
    for parts in (1, 2):
        model = CropModel(recipe.replace(accumulate=parts), dataset.manifest)
        step = Step(model, np.ones(2, np.float32), 6, False)
        terms = updates(
            step, {name: tf.concat([values] * parts, 0) for name, values in batch.items()}
        )
        moments.append((terms, step.state["first_moment/stem/linear/kernel"].numpy()))
    for one, other in zip(*moments, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-7)
