"""Weights that earlier releases stored under other attribute names."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pointmtl_tf.models import weights

RENAMED = {
    "align/attention/own/linear/kernel": "align/attention/point_code/linear/kernel",
    "mfels/1/local/attention/own_score/norm/beta": "mfels/1/local/attention/point_score/norm/beta",
}


@pytest.mark.parametrize("prefix", ["", "weights/", "first_moment/", "second_moment/", "average/"])
def test_old_paths_load(prefix):
    arrays = {prefix + old: np.float32(number) for number, old in enumerate(RENAMED, 1)}
    variables = {prefix + new: tf.Variable(0.0) for new in RENAMED.values()}
    weights.assign(variables, arrays, Path("old.npz"))
    assert [variable.numpy() for variable in variables.values()] == [1, 2]


def test_other_paths_are_left_alone():
    names = ["step", "own/kernel", "weights/block/attention/own/kernel", *RENAMED.values()]
    assert list(weights.migrated(dict.fromkeys(names), {})) == names
