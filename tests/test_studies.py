"""Comparing settings on validation data."""

import numpy as np
import pytest
from scipy import stats

from pointmtl_tf import recipes, records
from pointmtl_tf.data import samples, store
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.recipes import variants
from pointmtl_tf.reports import text
from tests import tiny


@pytest.mark.parametrize(
    ("recipe", "splits", "trained", "scored"),
    [
        (recipes.POINTMTL_S3DIS, recipes.AREAS, ("Area_1", "Area_2", "Area_3", "Area_6"), "Area_4"),
        (recipes.MFNET_SHAPENET, ("train", "val", "test"), ("train",), "val"),
        (recipes.POINTMTL_SCANNET, ("train", "val", "test"), ("train",), "val"),
        (recipes.MFNET_MODELNET40, ("train", "test"), ("train:rest",), "train:fifth"),
        (recipes.MFNET_MODELNET40, ("train", "val", "test"), ("train",), "val"),
    ],
)
def test_validation_leaves_the_test_split_alone(recipe, splits, trained, scored):
    data = Manifest("", "scene", (), dict.fromkeys(splits, ("cloud",)))
    found = variants.validating(recipe, data)
    assert (found.train_splits, found.test_splits) == (trained, (scored,))
    assert variants.validating(found, data) == found


def test_a_fifth_and_the_rest_share_no_cloud(home):
    data = store.open_dataset(samples.ensure("modelnet40"))
    whole, fifth, rest = (
        [cloud.name for cloud in data.clouds(split)]
        for split in ("train", "train:fifth", "train:rest")
    )
    assert sorted(fifth + rest) == sorted(whole) and len(fifth) == len(whole) // 5


@pytest.mark.parametrize(("trained", "scored"), [("train", "train:fifth"), ("train:rest", "train")])
def test_a_part_of_a_split_is_not_apart_from_it(pointmtl, trained, scored):
    splits = (f"--train_splits={trained}", f"--test_splits={scored}")
    assert "cannot serve to both" in pointmtl("reproduce", "modelnet40", *splits, status=1)


def test_a_script_reports_the_validation_fifth(pointmtl, tmp_path):
    flags = (*tiny.flags(recipes.POINTMTL_MODELNET40), f"--run_dir={tmp_path}", "--validate")
    assert "(train:fifth)" in pointmtl("reproduce", "modelnet40", *flags)
    run = records.open_run(tmp_path)
    trained = store.open_dataset(run.card.data_dir).clouds("train")
    assert (
        run.read_metrics()["scored"] == len(trained) // 5 and not run.read_metrics()["comparable"]
    )
    assert "Training" not in pointmtl("reproduce", "modelnet40", *flags)


def test_a_difference_has_welchs_standard_error():
    ours, theirs = [75.1, 75.9, 76.4], [74.0, 74.3, 75.5]
    gap = np.mean(ours) - np.mean(theirs)
    error = gap / stats.ttest_ind(ours, theirs, equal_var=False).statistic
    assert text.difference(ours, theirs) == f"{gap:+.2f} (standard error {error:.2f})"
    assert text.difference([1.0], [3.0]) == "-2.00"
