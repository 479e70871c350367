import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pointmtl_tf import ops
from pointmtl_tf.errors import UserError
from tests.ops import oracles
from tests.ops.running import seeded


def sample(run, points, num_samples):
    return run(lambda cloud: ops.farthest_point_sample(cloud, num_samples), points)


def test_eight_points_on_a_line_with_ties_and_three_coincident(run):
    points = np.zeros((1, 8, 3), np.float32)
    points[0, :, 0] = [0, 4, 8, 4, 6, 2, 4, 1]
    samples = sample(run, points, 8)
    assert samples.dtype == np.int32
    assert samples.tolist() == [[0, 2, 1, 4, 5, 7, 3, 6]]


def test_equals_the_oracle_in_every_mode(run):
    points = np.stack([oracles.cloud(0, (300, 3), spread) for spread in oracles.SPREADS])
    expected = oracles.farthest_point_sample(points, 150)
    np.testing.assert_array_equal(sample(run, points, 150), expected)


@seeded
@given(st.integers(1, 3), st.integers(1, 700), st.sampled_from(oracles.SPREADS), st.data())
def test_equals_the_oracle_on_any_cloud(run_kernel, batch, num_points, spread, data):
    points = oracles.cloud(num_points, (batch, num_points, 3), spread)
    num_samples = data.draw(st.integers(1, min(num_points, 150)))
    expected = oracles.farthest_point_sample(points, num_samples)
    np.testing.assert_array_equal(sample(run_kernel, points, num_samples), expected)


@pytest.mark.parametrize("num_points", [1024, 1025, 2049, 4096, 4097, 8192, 8193, 40_000])
def test_equals_the_oracle_at_each_kernel_boundary(run_kernel, num_points):
    points = np.stack([oracles.cloud(1, (num_points, 3), s) for s in ("uniform", "lattice")])
    expected = oracles.farthest_point_sample(points, 140)
    np.testing.assert_array_equal(sample(run_kernel, points, 140), expected)


@pytest.mark.parametrize("spread", oracles.SPREADS)
def test_a_cloud_in_sampled_order_samples_to_its_prefix(run_kernel, spread):
    points = oracles.cloud(2, (2, 4096, 3), spread)
    ordered = np.take_along_axis(points, sample(run_kernel, points, 1024)[..., None], axis=1)
    np.testing.assert_array_equal(sample(run_kernel, ordered, 256), [np.arange(256)] * 2)


def test_an_empty_batch_gives_an_empty_result(run):
    assert sample(run, np.zeros((0, 5, 3), np.float32), 2).shape == (0, 2)


def test_more_samples_than_points_is_refused(run):
    with pytest.raises((UserError, tf.errors.InvalidArgumentError), match="num_samples must be"):
        sample(run, oracles.cloud(0, (1, 32, 3)), 33)


@pytest.mark.parametrize(
    ("shape", "num_samples", "message"),
    [
        ((8, 3), 2, r"points must have shape \[B, N, 3\], got \(8, 3\)"),
        ((1, 8, 4), 2, r"points must have shape \[B, N, 3\]"),
        ((1, 0, 3), 1, r"number of points \(0\), got 1"),
        ((1, 8, 3), 0, "got 0"),
        ((1, 8, 3), 2.0, "must be a Python integer"),
    ],
)
def test_bad_arguments_are_named(shape, num_samples, message):
    with pytest.raises(UserError, match=message):
        ops.farthest_point_sample(np.zeros(shape), num_samples)
