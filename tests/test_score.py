"""`pointmtl score`."""

import csv

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, jaccard_score

from pointmtl_tf.data import io
from tests import tiny
from tests.test_surveys import ORIGIN, survey, write

SCAN = survey(0)
GIVEN = np.where(np.random.default_rng(0).random(3000) < 0.2, 6, SCAN["ids"])


@pytest.fixture
def score(pointmtl, tmp_path):
    def run(labelled, truth, *flags):
        table = tmp_path / "scores.csv"
        printed = pointmtl("score", labelled, f"--truth={truth}", f"--output={table}", *flags)
        with table.open() as file:
            return {row["Class"]: row for row in csv.DictReader(file)}, printed

    return run


@pytest.mark.parametrize("order", [np.arange(3000), np.random.default_rng(1).permutation(3000)])
def test_scores_are_scikit_learns_in_any_order_and_format(score, tmp_path, order):
    rows = np.column_stack([SCAN["xyz"] + ORIGIN, GIVEN])[order]
    np.savetxt(tmp_path / "theirs.csv", rows, "%.3f", ",", header="x,y,z,label", comments="")
    found, printed = score(tmp_path / "theirs.csv", write(tmp_path / "a.laz", **SCAN), "--picture")
    expected = 100 * jaccard_score(SCAN["ids"], GIVEN, average=None)
    ious = [float(found[name]["IoU"]) for name in ("ground", "building", "road_surface")]
    assert ious == pytest.approx(expected)
    assert float(found["Mean of the classes"]["IoU"]) == pytest.approx(expected.mean())
    assert float(found["All points"]["Accuracy"]) == pytest.approx(
        100 * accuracy_score(SCAN["ids"], GIVEN)
    )
    assert str(tmp_path / "theirs.errors.png") in printed
    assert (tmp_path / "theirs.errors.png").read_bytes().startswith(b"\x89PNG")


def test_folders_merged_classes_noise_and_missing_points(score, tmp_path):
    noisy = np.where(np.arange(3000) < 100, 7, SCAN["ids"])
    for name in "ab":
        write(tmp_path / f"scans/{name}.laz", **SCAN | {"ids": noisy})
    write(tmp_path / "scans/a.labelled.laz", **SCAN | {"ids": np.minimum(SCAN["ids"], 6)})
    write(tmp_path / "scans/b.labelled.laz", **{k: v[:-300] for k, v in SCAN.items()})
    folder = tmp_path / "scans"
    found, printed = score(folder, folder, "--classes=2:soil,6:built,11:built")
    assert list(found)[:2] == ["soil", "built"] and found["All points"]["Points"] == "5800"
    assert float(found["All points"]["Accuracy"]) == pytest.approx(100 * 5500 / 5800, abs=0.1)
    assert "200 points (3.3%) are noise" in printed and "points are absent" in printed
    found, _ = score(folder / "a.labelled.laz", folder, "--ignore=11")
    assert found["Mean of the classes"]["IoU"] == "100.0"


@pytest.mark.parametrize("suffix", [".laz", ".csv"])
def test_a_class_that_was_only_kept_earns_nothing(score, tmp_path, suffix):
    truth, copy = write(tmp_path / "a.laz", **SCAN), tmp_path / f"copy{suffix}"
    road = SCAN["ids"] == 11
    io.write_labelled(truth, copy, np.where(road, io.NO_LABEL, GIVEN), np.full(3000, 0.6))
    found, printed = score(copy, truth)
    assert "road_surface" not in found and f"{road.sum():,} points" in printed
    expected = 100 * accuracy_score(SCAN["ids"][~road], GIVEN[~road])
    assert float(found["All points"]["Accuracy"]) == pytest.approx(expected)


def test_true_files_that_a_folder_lacks_are_named(score, tmp_path):
    for name in ("true/a.laz", "true/b.laz", "given/a.labelled.laz"):
        write(tmp_path / name, **SCAN)
    assert "has no file for them: b.laz." in score(tmp_path / "given", tmp_path / "true")[1]
    assert "b.laz" not in score(tmp_path / "given/a.labelled.laz", tmp_path / "true")[1]


def test_mistakes_are_named(pointmtl, tmp_path):
    raw = write(tmp_path / "raw.laz", **SCAN | {"ids": 0})
    truth = write(tmp_path / "true/a.laz", **SCAN)
    other = write(tmp_path / "given/b.laz", **survey(1))
    np.savetxt(tmp_path / "bare.xyz", SCAN["xyz"])
    for arguments, message in [
        ((truth, f"--truth={raw}"), "was never classified"),
        ((other, f"--truth={truth}"), "no labelled point at their place"),
        ((other.parent, f"--truth={truth.parent}"), "must hold one file named as"),
        ((other.parent, f"--truth={truth}"), "--truth must be one too"),
        ((tmp_path / "bare.xyz", f"--truth={truth}"), "has no labels"),
        ((truth, f"--truth={truth}", f"--output={truth}", "--overwrite"), "is an input"),
        ((truth, f"--truth={truth}", f"--output={other}"), "--overwrite"),
    ]:
        assert message in pointmtl("score", *arguments, status=1)


def test_it_loads_no_tensorflow(tmp_path):
    truth = write(tmp_path / "a.laz", **SCAN)
    code = "import sys; sys.modules['tensorflow'] = None; from pointmtl_tf import cli; cli.main()"
    assert "100.00" in tiny.finish(tiny.start("-c", code, "score", truth, f"--truth={truth}"))
