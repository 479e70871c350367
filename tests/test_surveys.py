"""LAS surveys as they come: standard classes, noise, other units and fields, other sites."""

import dataclasses
import json
import shutil

import laspy
import numpy as np
import pyproj
import pytest
import tensorflow as tf

import pointmtl_tf
from pointmtl_tf import recipes, records
from pointmtl_tf.data import io, store
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import labelling, trained_model
from pointmtl_tf.inference.intake import Intake
from pointmtl_tf.runs import pipeline
from tests import tiny

ORIGIN = np.array([627285.0, 4841948.0, 310.0])
FLAGS = tiny.flags(recipes.POINTMTL_S3DIS, learning_rate=0.02, max_steps=250, num_points=256)


def survey(seed, count=3000):
    """20 m of ground (2) and a roof (6). A road (11) differs from the ground only by intensity."""
    rng = np.random.default_rng(seed)
    xyz = rng.random((count, 3)) * (20, 20, 0.1)
    ids = np.where(np.abs(xyz[:, 0] - rng.uniform(5, 15)) < 3, 11, 2)
    ids[(np.abs(xyz[:, :2] - rng.uniform(6, 14, 2)) < 3).all(axis=1)] = 6
    xyz[:, 2] += 5 * (ids == 6)
    intensity = rng.normal(np.where(ids == 11, 120, 160), 5).round()
    return {
        "xyz": xyz,
        "ids": ids,
        "intensity": intensity,
        "rgb": rng.integers(256, size=(count, 3)),
    }


def write(path, xyz, ids, intensity, rgb, withheld=0, crs=None, unit=1.0):
    header = laspy.LasHeader(point_format=7, version="1.4")
    header.offsets, header.scales = (ORIGIN / unit).round(), [1e-3] * 3
    if crs:
        header.add_crs(pyproj.CRS(crs))
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = ((xyz + ORIGIN) / unit).T
    scan.red, scan.green, scan.blue = rgb.T * 257
    scan.intensity, scan.classification = intensity, np.broadcast_to(ids, len(xyz))
    scan.withheld = np.zeros(len(xyz), np.uint8) + withheld
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.write(path)
    return path


NEW = survey(9)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("surveys")


@pytest.fixture
def run(work, pointmtl):
    if not (work / "run").exists():
        for seed in range(5):
            write(work / f"raw/{seed}.laz", **survey(seed))
        pointmtl("prepare", "folder", f"--raw_dir={work / 'raw'}", f"--data_dir={work / 'data'}")
        flags = (f"--data_dir={work / 'data'}", f"--run_dir={work / 'run'}", "--block_size=10")
        pointmtl("train", *flags, *FLAGS)
    return records.open_run(work / "run")


@pytest.fixture
def model(run, loaded={}):  # noqa: B006
    if not loaded:
        loaded["model"] = trained_model.TrainedModel(run, tiny.NO_XLA)
    return loaded["model"]


@pytest.fixture
def predict(pointmtl, run, model, monkeypatch):
    monkeypatch.setattr(labelling, "_load", lambda *_: model)
    return lambda *flags, status=0: pointmtl(
        "predict", f"--run_dir={run.path}", *flags, status=status
    )


@pytest.fixture
def label(predict, tmp_path):
    def run(*flags, **changes):
        predict(write(tmp_path / "new.laz", **{**NEW, "ids": 0} | changes), *flags)
        return np.array(laspy.read(tmp_path / "new.labelled.laz").classification)

    return run


def accuracy(labels):
    return np.mean(labels[: len(NEW["ids"])] == NEW["ids"])


def test_las_needs_no_classes_and_a_narrow_band_of_intensity_is_learned(run, label):
    assert run.card.data.classes == ("ground", "building", "road_surface")
    assert accuracy(label()) > 0.95


def test_low_points_change_no_other_label_and_become_noise(label):
    noisy = {name: np.concatenate([values, values[:5]]) for name, values in NEW.items()}
    noisy["xyz"][-5:, 2] -= 30
    labels = label(**noisy | {"ids": 0})
    assert (labels[:-5] == label()).all() and (labels[-5:] == 7).all()


def test_noise_withheld_points_and_unknown_classes_are_kept(label):
    ids, withheld, xyz = np.ones(3000, int), np.arange(3000) >= 2800, NEW["xyz"].copy()
    ids[:200], ids[200:400], ids[400:600], ids[600:800] = 7, 18, 9, 6
    xyz[:400, 2] -= 3  # Too many to pass for strays.
    xyz[withheld, 2] -= 3
    kept, free = np.r_[:600, 2800:3000], np.r_[600:2800]
    labels = label(ids=ids, withheld=withheld, xyz=xyz)
    assert (labels[kept] == ids[kept]).all() and np.mean(labels[free] == NEW["ids"][free]) > 0.95
    labels = label("--relabel=all", ids=ids, withheld=withheld, xyz=xyz)
    assert 9 not in labels and (labels[:400] == ids[:400]).all()
    assert (label("--relabel=unclassified", ids=ids)[:800] == ids[:800]).all()


def test_a_mistyped_keyword_and_a_folder_are_named(run, pointmtl, tmp_path):
    model = pointmtl_tf.load(run.path)
    for typed, meant in {"intensty": "intensity", "unit": "units"}.items():
        with pytest.raises(UserError, match=f"takes no {typed}; did you mean {meant}"):
            model.predict(NEW["xyz"], NEW["rgb"], **{typed: NEW["intensity"]})
    assert "is a folder" in pointmtl("predict", f"--run_dir={run.path}", tmp_path, status=1)
    printed = pointmtl("train", f"--run_dir={run.path}", "--max_steps=9", status=1)
    assert "never shortened" in printed


def test_feet_are_converted_by_the_coordinate_system(label):
    assert np.mean(label(crs="EPSG:2994+8228", unit=0.3048) == label()) > 0.98


@pytest.mark.parametrize("gain", [1 / 2, 16, 257])
def test_intensity_on_another_scale_is_brought_to_the_models(label, gain):
    assert accuracy(label(intensity=NEW["intensity"] * gain)) > 0.95


def test_intensity_at_the_edge_of_a_mixed_training_range_is_not_trusted(model):
    mixed = np.linspace(0.25, 0.75, 50)[:, None]
    trained = dataclasses.replace(model.profile, values=model.profile.values | {"intensity": mixed})
    cloud = io.scan_arrays(NEW["xyz"], rgb=NEW["rgb"])[0]
    for low, is_used in ((0.27, False), (0.45, True)):
        values = np.linspace(low, low + 0.08, len(cloud), dtype=np.float32)[:, None]
        fitted = Intake(model.card, trained)(cloud.with_arrays({"intensity": values}))
        np.testing.assert_array_equal(fitted.intensity, values * is_used)


def test_ids_that_do_not_fit_the_classification_are_pointed_to(
    model, tmp_path, capsys, monkeypatch
):
    old = laspy.convert(laspy.read(write(tmp_path / "a.las", **NEW)), point_format_id=3)
    old.write(tmp_path / "old.las")
    data = dataclasses.replace(model.card.data, label_ids=(2, 64, 11))
    monkeypatch.setattr(model, "card", dataclasses.replace(model.card, data=data))
    request = labelling.Request(relabel="all")
    summary = io.inspect(tmp_path / "old.las", request.reading)
    labelling.label_file(model, tmp_path / "old.las", summary, tmp_path / "new.las", request)
    assert "in the dimension label" in capsys.readouterr().out
    assert 64 in laspy.read(tmp_path / "new.las").label


def test_absent_fields_are_done_without(label, model):
    assert accuracy(label(rgb=NEW["rgb"] * 0)) > 0.95
    labels = label(intensity=NEW["intensity"] * 0)
    assert np.mean((labels == 6) == (NEW["ids"] == 6)) > 0.97
    assert accuracy(model.predict(NEW["xyz"], intensity=NEW["intensity"] / 255)) > 0.95


def test_a_model_that_never_did_without_a_field_refuses(run):
    card = dataclasses.replace(run.card, recipe=run.card.recipe.replace(drop_features=0.0))
    strict = trained_model.TrainedModel(records.Run(run.path, card), tiny.NO_XLA)
    with pytest.raises(UserError, match=r"needs rgb.*--allow_mismatch"):
        strict.predict(NEW["xyz"], intensity=NEW["intensity"])


@pytest.mark.parametrize(
    ("changes", "evidence", "cure"),
    [
        ({"xyz": NEW["xyz"][:, [0, 2, 1]] * (1, 1, -1)}, "with y up", "--up=y"),
        ({"unit": 0.001}, "apart and span", "--units=mm"),
        ({"rgb": NEW["rgb"] * 0 + 255}, "from 255 to 255", "--allow_mismatch"),
    ],
)
def test_a_clear_mismatch_is_refused_with_evidence(
    predict, label, tmp_path, changes, evidence, cure
):
    printed = predict(write(tmp_path / "odd.laz", **NEW | changes), status=1)
    assert evidence in printed and "--allow_mismatch" in printed
    assert not (tmp_path / "odd.labelled.laz").exists()
    assert accuracy(label(cure, **changes)) > 0.95


@pytest.mark.parametrize(("scale", "count"), [(1, 60_000), (15, 3000), ((1, 0.2, 1), 3000)])
def test_denser_sparser_steeper_and_narrower_surveys_pass(model, scale, count):
    scan = survey(20, count)
    xyz = scan["xyz"] * scale
    xyz[:, 2] += 0.5 * xyz[:, 0]
    if scale == 15:  # Labelling so sparse a scan in small blocks takes long.
        assert Intake(model.card, model.profile)(io.scan_arrays(xyz)[0]).rgb is not None
    else:
        assert len(model.predict(xyz, scan["rgb"], intensity=scan["intensity"])) == count


def test_the_saved_model_refuses_a_scene_and_ignores_a_stray(run):
    serve = tf.saved_model.load(str(run.export)).signatures["serving_default"]
    cloud = io.scan_arrays(NEW["xyz"], rgb=NEW["rgb"], intensity=NEW["intensity"])[0]

    def ask(rows, low=0.0, shift=0.0):
        xyz = NEW["xyz"][rows] + ORIGIN
        xyz[0, 2] -= low
        fields = {"rgb": cloud.rgb[None, rows], "intensity": cloud.intensity[None, rows] + shift}
        inputs = {name: tf.constant(array) for name, array in {"xyz": xyz[None], **fields}.items()}
        return serve(**inputs)["labels"].numpy()[0, 1:] == NEW["ids"][rows[1:]]

    block = np.flatnonzero((np.abs(NEW["xyz"][:, :2] - 10) < 6).all(axis=1))[:128]
    right = ask(block).mean()
    assert right > 0.9 and ask(block, low=30).mean() == pytest.approx(right, abs=0.03)
    with pytest.raises(tf.errors.InvalidArgumentError, match="wider than a block"):
        ask(np.arange(3000))
    with pytest.raises(tf.errors.InvalidArgumentError, match="intensity is on another scale"):
        ask(block, shift=0.5)


def test_predict_repeats_and_spares_other_files(predict, tmp_path):
    scans = [write(tmp_path / f"{name}.las", **NEW) for name in "ab"]
    predict(*scans, "--picture")
    (tmp_path / ".pointmtl-0a1b2c3d").mkdir()
    assert "Left out 2 labelled copies" in predict(*tmp_path.glob("*.las"), "--picture")
    assert len(list(tmp_path.iterdir())) == 6
    theirs = scans[1].read_bytes()
    assert "--overwrite" in predict(scans[0], f"--output={scans[1]}", status=1)
    (tmp_path / "a.labelled.html").write_text("theirs")
    assert "--overwrite" in predict(scans[0], "--html", status=1)
    assert (
        scans[1].read_bytes() == theirs and (tmp_path / "a.labelled.html").read_text() == "theirs"
    )
    predict(scans[0], f"--output={scans[1]}", "--overwrite")
    assert scans[1].read_bytes() != theirs
    for folder in ("2027.01.02", "v1.final/"):
        predict(scans[0], f"--output={tmp_path}/{folder}")
        assert (tmp_path / folder / "a.labelled.las").is_file()


@pytest.mark.parametrize("fault", [MemoryError(), OSError(28, "No space left on device", "a")])
def test_one_file_never_stops_the_others(predict, tmp_path, monkeypatch, fault):
    scans, copy = [write(tmp_path / f"{name}.laz", **NEW) for name in "abc"], io.write_labelled
    scans[2].write_bytes(scans[2].read_bytes()[:5000])

    def failing(source, *others):
        if source == scans[0]:
            raise fault
        copy(source, *others)

    monkeypatch.setattr(io, "write_labelled", failing)
    printed = predict(*scans, status=1)
    assert "2 of 3 files failed: c.laz, a.laz" in printed and (tmp_path / "b.labelled.laz").exists()


def evaluate(pointmtl, run, raw, *flags, splits=()):
    data = f"--data_dir={raw.with_name('data')}"
    pointmtl("prepare", "folder", f"--raw_dir={raw}", data, *flags)
    printed = pointmtl("evaluate", f"--run_dir={run.path}", data, *splits, "--nojit_compile")
    (path,) = run.path.glob("evaluations/*/metrics.json")
    scores = json.loads(path.read_text())
    shutil.rmtree(run.path / "evaluations")
    return printed, scores


def test_a_cloud_that_was_trained_on_is_never_scored_as_new(pointmtl, run, work, tmp_path):
    old = store.open_dataset(work / "data").manifest.splits["train"][0]
    write(tmp_path / "raw/val/new.laz", **NEW)
    shutil.copy(work / "raw" / old, tmp_path / "raw/val/renamed.laz")
    printed, scores = evaluate(pointmtl, run, tmp_path / "raw")
    assert scores["trained_on"] == ["val/renamed.laz"] and scores["scored"] == 3000
    assert "so they are left out" in printed
    printed = pointmtl(
        "evaluate", f"--run_dir={run.path}", "--test_splits=train", "--nojit_compile"
    )
    shutil.rmtree(run.path / "evaluations")
    assert "On its training data" in printed and "This run" not in printed


def test_a_site_with_other_classes_is_scored_and_says_what_is_not(pointmtl, run, tmp_path):
    write(tmp_path / "raw/train/a.laz", **NEW | {"ids": np.where(NEW["ids"] == 6, 17, NEW["ids"])})
    write(tmp_path / "raw/val/b.laz", **survey(8))
    flags = ("--classes=11:street,2:ground,17:bridge", "--ignore=6")
    printed, scores = evaluate(
        pointmtl, run, tmp_path / "raw", *flags, splits=["--test_splits=train"]
    )
    roofs = np.sum(NEW["ids"] == 6)
    assert scores["oa"] > 95 and scores["scored"] == 3000 - roofs == 3000 - sum(
        scores["unscored"].values()
    )
    assert f"Not scored: {roofs / 3000:.1%}" in printed and "called that building" in printed
    assert "does not know bridge" in printed


def test_a_run_resumes_with_its_own_settings_and_is_found_under_any_name(
    pointmtl, run, home, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "resolve", None)
        assert "Training" not in pointmtl("train", f"--run_dir={run.path}")
        assert "seed was 0, not 1" in pointmtl(
            "train", f"--run_dir={run.path}", "--seed=1", status=1
        )
        assert "not mfnet" in pointmtl("train", f"--run_dir={run.path}", "--model=mfnet", status=1)
    shutil.copytree(run.path, home / "runs/any name")
    printed = pointmtl("train", f"--data_dir={run.card.data_dir}", "--block_size=10", *FLAGS)
    shutil.rmtree(home / "runs/any name")
    assert "runs/any name" in printed and "Training" not in printed


def test_loading_leaves_the_callers_generators_alone(run):
    import random

    def draws():
        return random.random(), np.random.random(), float(tf.random.uniform([]))  # noqa: NPY002

    found = []
    for loads in (False, True):
        for seed in (random.seed, np.random.seed, tf.random.set_seed):
            seed(5)
        if loads:
            pointmtl_tf.load(run.path)
        found.append(draws())
    assert found[0] == found[1]
