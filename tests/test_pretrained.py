"""The airborne model that comes with the package, on a generated village."""

import laspy
import numpy as np
import pytest
from sklearn.metrics import jaccard_score

import pointmtl_tf
from pointmtl_tf import paths, records
from pointmtl_tf.inference import labelling
from tests import test_surveys

FOLDER = paths.pretrained()["airborne"]


def village(seed=0, side=80, density=8):
    """Sloping ground (2), gabled houses (6) and tree crowns (5), as seen from above."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, side * side * density)) * side
    z, ids = rng.normal(0, 0.02, len(x)), np.full(len(x), 2)
    across, along = np.abs((x + 4) % 28 - 14), np.abs((y + 2) % 28 - 14)
    house = (across < 4.5) & (along < 6)
    z[house], ids[house] = z[house] + 7 - 0.6 * across[house], 6
    crown = np.hypot(14 - across, 14 - along)
    tree = (crown < 4) & (rng.random(len(x)) < 0.8)
    z[tree] = 5 + rng.random(tree.sum()) ** 0.5 * 2 * np.sqrt(16 - crown[tree] ** 2)
    ids[tree] = 5
    xyz = np.column_stack([x, y, z + 0.08 * x])
    return {"xyz": xyz, "ids": ids, "intensity": np.zeros(len(x)), "rgb": np.zeros(xyz.shape, int)}


@pytest.fixture(scope="module")
def model(home):
    return pointmtl_tf.load(pretrained="airborne")


def test_it_is_small_and_holds_no_points_or_paths():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 3e6
    assert {path.name for path in FOLDER.iterdir()} == {"run.json", "weights.npz", "trained_on.npz"}
    card = records.open_run(FOLDER).card
    assert card.data.standard_ids and card.data.ids == (1, 2, 3, 4, 5, 6)
    assert not (card.data_dir or card.init_from or card.data.splits)


@pytest.mark.parametrize("density", [8, 1])
def test_it_labels_bare_coordinates_at_any_density(model, density):
    scan = village(density=density)
    found = model.predict(scan["xyz"])
    ground, trees, building = jaccard_score(scan["ids"], found, labels=[2, 5, 6], average=None)
    assert min(ground, building) > 0.95 and trees > 0.75


def test_fields_that_a_converter_filled_in_are_not_believed(model):
    scan = village(side=40)
    xyz, ones, flag = scan["xyz"], np.ones(len(scan["ids"]), int), (scan["ids"] != 2).astype(int)
    bare = model.predict_with_confidence(xyz)[1]
    for given, is_used in (
        ({"intensity": flag}, False),
        ({"return_number": ones, "number_of_returns": ones}, False),
        ({"return_number": ones, "number_of_returns": ones + flag}, True),
    ):
        assert (model.predict_with_confidence(xyz, **given)[1] != bare).any() == is_used


def test_adjacent_files_are_labelled_as_the_whole_is(model, pointmtl, monkeypatch, tmp_path):
    monkeypatch.setattr(labelling, "_load", lambda *_: model)
    scan = village()
    x, y, _ = scan["xyz"].T
    quarter = (x > 38) + 2 * (y > 40)  # Through the middle of a house.
    files = [
        test_surveys.write(
            tmp_path / f"{n}.laz", **{k: v[quarter == n] for k, v in scan.items()} | {"ids": 0}
        )
        for n in range(4)
    ]
    sizes, label = [], model.label

    def counting(chunks, *arguments):
        chunks = list(chunks)
        sizes.append(sum(map(len, chunks)))
        return label(chunks, *arguments)

    monkeypatch.setattr(model, "label", counting)
    pointmtl("predict", "--pretrained=airborne", *files)
    assert (sizes > 1.5 * np.bincount(quarter)).all()
    found = np.empty(len(x), int)
    for n in range(4):
        found[quarter == n] = laspy.read(tmp_path / f"{n}.labelled.laz").classification
    seam = (np.abs(x - 38) < 2) | (np.abs(y - 40) < 2)
    assert np.mean(found[seam] == scan["ids"][seam]) > 0.97
    assert {path.suffix for path in tmp_path.iterdir()} == {".laz"}


def test_fine_tuning_starts_from_its_scale_and_classes_and_leaves_the_package_alone(
    pointmtl, home, tmp_path, monkeypatch
):
    from pointmtl_tf.inference.export import saving

    monkeypatch.setattr(saving, "export", lambda *_, **__: 0.0)
    before = sorted(FOLDER.rglob("*"))
    for seed in range(2):
        test_surveys.write(tmp_path / f"raw/{seed}.laz", **village(seed, 56, 4))
    data, run = f"--data_dir={tmp_path / 'data'}", f"--run_dir={tmp_path / 'run'}"
    pointmtl("prepare", "folder", f"--raw_dir={tmp_path / 'raw'}", data)
    pointmtl("train", data, run, "--pretrained=airborne", "--max_steps=1", "--learning_rate=0")
    tuned, source = records.open_run(tmp_path / "run"), records.open_run(FOLDER)
    assert tuned.card.recipe.inputs.unit == source.card.recipe.inputs.unit
    assert tuned.read_metrics()["miou"] > 85
    assert str(home) in pointmtl("evaluate", "--pretrained=airborne", data)
    assert sorted(FOLDER.rglob("*")) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pretrained=indoor"], "The pretrained models are: airborne"),
        (["--pretrained=airborne", "--run_dir=x"], "not both"),
    ],
)
def test_a_wrong_name_is_explained(pointmtl, flags, message):
    assert message in pointmtl("predict", *flags, "scan.laz", status=1)
