import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pointmtl_tf import ops
from pointmtl_tf.errors import UserError
from tests.ops import oracles
from tests.ops.running import seeded, with_gradient

TOLERANCES = {tf.float32: 1e-5, tf.float16: 1e-3, tf.bfloat16: 1e-2}

interpolate = with_gradient(lambda x, points, queries: ops.interpolate(points, x, queries))
from_neighbors = with_gradient(lambda x, *pair: ops.interpolate_neighbors(x, ops.Neighbors(*pair)))


def test_weights_are_inverse_distances(run):
    points = np.float32([[[1, 0, 0], [0, 2, 0], [0, 0, 4], [9, 9, 9]]])
    features = np.float32([[[7], [14], [28], [1000]]])
    queries = np.float32([[[0, 0, 0], [9, 9, 9]]])
    # The first query's weights are 4/7, 2/7 and 1/7; the second lies on a point.
    np.testing.assert_allclose(
        run(ops.interpolate, points, features, queries), [[[12], [1000]]], 1e-6
    )


@pytest.mark.parametrize("dtype", TOLERANCES, ids=lambda dtype: dtype.name)
def test_equals_the_oracle_in_every_mode(run, dtype):
    points, queries = oracles.cloud(0, (2, 30, 3)), oracles.cloud(1, (2, 70, 3))
    features = oracles.cloud(2, (2, 30, 16)).astype(dtype.as_numpy_dtype)
    result = run(ops.interpolate, points, features, queries)
    assert result.dtype == features.dtype
    oracles.assert_close(result, oracles.interpolate(points, features, queries), TOLERANCES[dtype])


def test_gradient_equals_finite_differences_with_zero_distances(run):
    points = oracles.cloud(0, (2, 5, 3))
    points[:, 1] = points[:, 0]
    queries = np.concatenate([points[:, :3], oracles.cloud(1, (2, 4, 3))], axis=1)
    features, upstream = oracles.cloud(2, (2, 5, 2)), oracles.cloud(3, (2, 7, 2))
    _, gradient = run(interpolate, features, upstream, points, queries)
    expected = oracles.finite_differences(
        lambda x: oracles.interpolate(points, x, queries), features, upstream
    )
    oracles.assert_close(gradient, expected)


@seeded
@given(st.tuples(*[st.integers(1, n) for n in (3, 60, 90, 7, 70)]), st.sampled_from([*TOLERANCES]))
def test_given_neighbours_at_any_size(run_kernel, sizes, dtype):
    batch, num_points, num_queries, k, channels = sizes
    features = oracles.cloud(0, (batch, num_points, channels)).astype(dtype.as_numpy_dtype)
    upstream = oracles.cloud(1, (batch, num_queries, channels)).astype(dtype.as_numpy_dtype)
    indices = np.random.default_rng(2).integers(0, num_points, (batch, num_queries, k))
    squared = np.maximum(oracles.cloud(3, indices.shape) + 0.8, 0)
    result, gradient = run_kernel(from_neighbors, features, upstream, indices, squared)
    weights = oracles.weights(squared)
    grouped = oracles.group(features.astype(np.float64), indices)
    oracles.assert_close(result, (grouped * weights).sum(axis=2), TOLERANCES[dtype])
    rows = upstream.astype(np.float64)[:, :, None] * weights
    oracles.assert_close(
        gradient, oracles.scatter_add(rows, indices, num_points), TOLERANCES[dtype]
    )


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
def test_half_precision_rounds_to_nearest_even_over_its_whole_range(run_kernel, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float32)
    values = values[~(np.abs(wide) < 1e-36) | (wide == 0)]  # TensorFlow flushes float32 subnormals.
    features = np.stack([values, np.roll(values, 1), np.roll(values, 3)])[None]
    indices, squared = [[[0, 0], [0, 1], [0, 2]]], np.ones((1, 3, 2), np.float32)
    result = run_kernel(
        lambda x, *pair: ops.interpolate_neighbors(x, ops.Neighbors(*pair)),
        *(features, indices, squared),
    )
    with np.errstate(invalid="ignore"):
        halves = features.astype(np.float32) / 2
        expected = (halves[:, :1] + halves).astype(dtype.as_numpy_dtype)
        np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))


def test_coordinates_receive_no_gradient():
    points, features = tf.constant(oracles.cloud(0, (1, 9, 3))), tf.ones((1, 9, 2))
    with tf.GradientTape() as tape:
        tape.watch([points, features])
        result = ops.interpolate(points, features, points + 0.1)
    assert tape.gradient(result, [points, features])[0] is None


@pytest.mark.parametrize(
    ("num_points", "features", "message"),
    [
        (2, np.zeros((1, 2, 4)), "at least 3 points, got 2"),
        (5, np.zeros((1, 6, 4)), "features must have shape .* with N = 5 as in points"),
        (5, np.zeros((1, 5, 4), np.int32), "features must be floats"),
    ],
)
def test_bad_arguments_are_named(num_points, features, message):
    with pytest.raises(UserError, match=message):
        ops.interpolate(np.zeros((1, num_points, 3)), features, np.zeros((1, 7, 3)))
