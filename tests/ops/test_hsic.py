import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmtl_tf import ops
from pointmtl_tf.errors import UserError
from pointmtl_tf.ops import chunks
from tests.ops import oracles
from tests.ops.running import Runner, seeded, with_gradient

hsic = with_gradient(ops.hsic)


def example(batch, branches, n, width):
    """Branches that partly depend on each other, and an upstream gradient that is not symmetric."""
    random = np.random.default_rng(0)
    x = random.normal(size=(batch, branches, n, width)) + random.normal(size=(batch, 1, n, width))
    return np.float32(x / np.sqrt(2)), np.float32(random.normal(size=(batch, branches, branches)))


def test_two_points_by_hand(run):
    # Centring [[1, g], [g, 1]] leaves entries of +-(1 - g) / 2, so HSIC is (1 - g)(1 - g').
    x = np.float32([[[[0], [1]], [[0], [2]]]])
    gaps = 1 - np.exp([-0.5, -2])
    oracles.assert_close(run(ops.hsic, x), np.outer(gaps, gaps)[None])


def test_value_and_gradient_equal_the_oracle_in_every_mode(run, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 300)  # So that the twin needs several.
    x, upstream = example(2, 3, 11, 2)
    result, gradient = run(hsic, x, upstream)
    oracles.assert_close(result, oracles.hsic(x))
    oracles.assert_close(gradient, oracles.finite_differences(oracles.hsic, x, upstream), 1e-4)


@settings(seeded, max_examples=25)
@given(st.integers(1, 2), st.integers(1, 8), st.integers(2, 140), st.integers(1, 70))
def test_any_size(run_kernel, batch, branches, n, width):
    x, upstream = example(batch, branches, n, width)
    result, gradient = run_kernel(hsic, x, upstream)
    oracles.assert_close(result, oracles.hsic(x), 1e-4)
    oracles.assert_close(gradient, Runner("CPU", "eager", "twin")(hsic, x, upstream)[1], 1e-4)


def test_many_points_lose_little_to_cancellation(run_kernel):
    x = np.random.default_rng(0).standard_normal((1, 2, 1100, 4), np.float32)
    np.testing.assert_allclose(run_kernel(ops.hsic, x), oracles.hsic(x), rtol=1e-3)


def test_a_constant_branch_depends_on_nothing(run_kernel):
    x, upstream = example(1, 2, 50, 3)
    x[:, 1] = 0
    result, gradient = run_kernel(hsic, x, upstream)
    np.testing.assert_allclose(result[:, 1], 0, atol=1e-6)
    np.testing.assert_allclose(gradient[:, 1], 0, atol=1e-6)


def test_nan_reaches_the_result_of_its_own_cloud_only(run_kernel):
    x, _ = example(2, 2, 20, 3)
    x[0, 0, 3, 1] = np.nan
    result = run_kernel(ops.hsic, x)
    assert np.isnan(result[0, 0]).all()
    assert np.isfinite(result[1]).all()


def test_more_than_eight_branches_use_the_twin():
    x, _ = example(1, 9, 10, 2)
    oracles.assert_close(ops.hsic(x).numpy(), oracles.hsic(x))


def test_the_twin_holds_no_gram_matrix_of_a_large_cloud():
    specs = tf.TensorSpec([8, 4, 8192, 9]), tf.TensorSpec([8, 4, 4])
    with ops.builtin_only():
        graph = tf.function(hsic).get_concrete_function(*specs).graph
    loops = [op for op in graph.get_operations() if "While" in op.type]
    bodies = [graph._functions[op.get_attr("body").name].graph for op in loops]
    sizes = [
        tensor.shape.num_elements() or 0
        for part in (graph, *bodies)
        for op in part.get_operations()
        for tensor in op.outputs
    ]
    assert chunks.CHUNK_ELEMENTS / 2 < max(sizes) <= chunks.CHUNK_ELEMENTS


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 8, 3), r"\[B, J, n, D\], got"), ((1, 2, 1, 3), "n >= 2")]
)
def test_bad_shapes_are_named(shape, message):
    with pytest.raises(UserError, match=message):
        ops.hsic(np.zeros(shape))
