"""Watching a run, stopping it, and training it for longer."""

import dataclasses
import re
import signal

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pointmtl_tf
from pointmtl_tf import records
from pointmtl_tf.config import Training
from pointmtl_tf.recipes.choice import Choice, resolve
from pointmtl_tf.records import checkpoints
from pointmtl_tf.training import loop, validation
from pointmtl_tf.training.journal import Journal
from pointmtl_tf.training.length import Length
from tests import tiny

SMALL = ["--widths=8,16", "--blocks=1", "--num_points=128", "--nojit_compile"]
SCAN = tiny.terrace(9)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return tiny.terraces(tmp_path_factory.mktemp("data"))


@pytest.fixture
def train(pointmtl, dataset, tmp_path):
    def run(name, *flags, status=0):
        folders = (f"--data_dir={dataset.path}", f"--run_dir={tmp_path / name}")
        return pointmtl("train", *folders, *SMALL, *flags, status=status)

    return run


@pytest.fixture
def no_export(monkeypatch):
    from pointmtl_tf.inference.export import saving

    monkeypatch.setattr(saving, "export", lambda *_, **__: 0.0)


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A background job inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_at(monkeypatch, step):
    advance = loop.Trainer._advance

    def advance_and_signal(self, *arguments, **keywords):
        if self._journal.step == step:
            signal.raise_signal(signal.SIGINT)
        advance(self, *arguments, **keywords)

    monkeypatch.setattr(loop.Trainer, "_advance", advance_and_signal)


def test_ctrl_c_leaves_a_model_and_a_run_that_resumes_with_its_validation(
    train, pointmtl, tmp_path, monkeypatch, no_export
):
    printed = train("unbroken", "--max_steps=210")
    unbroken = records.open_run(tmp_path / "unbroken")
    checks = records.read_json(unbroken.history)["validation"]
    assert [check["step"] for check in checks] == [100, 200]
    assert checks[-1]["miou"] == pytest.approx(unbroken.read_metrics()["miou"], abs=3)
    assert f"validation mIoU {checks[-1]['miou']:.1f}" in printed
    events = EventAccumulator(str(unbroken.path / "tensorboard")).Reload()
    assert [event.step for event in events.Tensors("validation/miou")] == [100, 200]

    with monkeypatch.context() as patch:
        interrupt_at(patch, 140)
        assert "Stopped after 142 of 210" in train("run", "--max_steps=210", status=130)
    run = records.open_run(tmp_path / "run")
    assert (
        np.mean(pointmtl_tf.load(run.path).predict(SCAN.xyz, SCAN.rgb) == 2 + 4 * SCAN.labels) > 0.9
    )
    assert "stopped before the end" in pointmtl("evaluate", f"--run_dir={run.path}")
    assert not run.metrics.exists()

    assert "Resuming at update 142" in pointmtl("train", f"--run_dir={run.path}", "--nojit_compile")
    np.testing.assert_equal(run.read_weights(), unbroken.read_weights())
    assert records.read_json(run.history)["validation"] == checks
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_finished_run_goes_on_and_keeps_its_earlier_result(
    train, pointmtl, tmp_path, monkeypatch
):
    train("run", "--max_steps=6")
    run = records.open_run(tmp_path / "run")
    first = run.read_weights()
    assert "max_steps was 6, not 4" in train("run", "--max_steps=4", status=1)
    assert "seed was 0, not 1" in train("run", "--max_steps=9", "--seed=1", status=1)

    with monkeypatch.context() as patch:
        interrupt_at(patch, 7)
        assert "Resuming at update 6 of 12" in train("run", "--max_steps=12", status=130)
    pointmtl("export", f"--run_dir={run.path}", f"--output={tmp_path / 'early'}")
    np.testing.assert_equal(records.open_run(tmp_path / "early").read_weights(), run.read_weights())
    assert (tmp_path / "early/UNFINISHED.txt").exists()

    train("run", "--max_steps=12")
    assert not (run.export / "UNFINISHED.txt").exists()
    history = records.read_json(run.history)
    assert [point["step"] for point in history["curve"]] == list(range(1, 13))
    np.testing.assert_equal(records.open_run(run.export).read_weights(), run.read_weights())
    np.testing.assert_equal(records.open_run(run.path / "earlier/step-6").read_weights(), first)
    assert (run.read_weights()["head/logits/kernel"] != first["head/logits/kernel"]).all()

    checkpoints.named(run.checkpoints, 12).unlink()
    assert "--init_from" in train("run", "--minutes=1", status=1)
    assert run.is_trained and run.metrics.exists()


def test_a_slow_device_gets_a_shorter_whole_schedule(train, tmp_path, monkeypatch, no_export):
    monkeypatch.setattr("pointmtl_tf.training.length._SECONDS_TO_PACE", 0.2)
    printed = train("run", "--epochs=100000", "--most_minutes=0.01")
    history = records.read_json(records.open_run(tmp_path / "run").history)
    assert "or fewer to fit 0.01 minutes" in printed
    (stated,) = re.findall(r"([\d,]+) updates will take about 0:00:01", printed)
    assert history["steps"] <= int(stated.replace(",", "")) < 100_000
    assert history["curve"][-1]["step"] == history["steps"] < 100_000


def test_a_device_that_slows_down_still_ends_in_time():
    length, journal = Length(Training(most_minutes=1), 1000, tf.Variable(0), alone=True), Journal()
    while journal.step < length.total:
        journal.step = journal.timed_steps = journal.step + 1
        journal.seconds += 0.1 if journal.seconds < 20 else 0.3
        if journal.step < length.total:
            length.keep_time(journal, quiet=True)
    assert journal.seconds == pytest.approx(60, abs=1)


def test_frozen_batch_norm_keeps_its_statistics_while_the_rest_learns(train, tmp_path, no_export):
    train("run", "--max_steps=6", "--frozen_bn=0.3", "--checkpoint_seconds=0")
    before, after = map(records.read_arrays, sorted((tmp_path / "run/checkpoints").iterdir()))
    for name in (name for name in before if name.startswith("weights/")):
        assert np.allclose(before[name], after[name], rtol=1e-5, atol=1e-7) == (
            "moving_" in name
        ), name


def test_no_test_split_is_watched(dataset):
    recipe = resolve(Choice(), dataset.manifest)
    assert validation.is_possible(recipe, dataset)
    assert not validation.is_possible(recipe.replace(train_splits=("train", "val")), dataset)
    splits = {"train": ("scan_0",), "test": ("scan_3",)}
    tested = type("Data", (), {"manifest": dataclasses.replace(dataset.manifest, splits=splits)})
    assert not validation.is_possible(resolve(Choice(), tested.manifest), tested)
