import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.framework.config import disable_op_determinism

from pointmtl_tf import ops
from pointmtl_tf.errors import UserError
from tests.ops import oracles
from tests.ops.running import DEVICES, Runner, seeded, with_gradient

TOLERANCES = {tf.float32: 1e-5, tf.float16: 2e-3, tf.bfloat16: 2e-2}


def example(batch, num_points, num_centers, k, channels, dtype=tf.float32):
    features = oracles.cloud(0, (batch, num_points, channels)).astype(dtype.as_numpy_dtype)
    upstream = oracles.cloud(1, (batch, num_centers, k, channels)).astype(dtype.as_numpy_dtype)
    indices = np.random.default_rng(2).integers(0, num_points, (batch, num_centers, k), np.int32)
    return features, upstream, indices


def check(run, features, upstream, indices):
    grouped, gradient = run(with_gradient(ops.group), features, upstream, indices)
    assert grouped.dtype == gradient.dtype == features.dtype
    oracles.assert_close(grouped, oracles.group(features, indices).astype(np.float64), 0)
    expected = oracles.scatter_add(upstream, indices, features.shape[1])
    oracles.assert_close(gradient, expected, TOLERANCES[tf.as_dtype(features.dtype)])


@pytest.mark.parametrize("dtype", TOLERANCES, ids=lambda dtype: dtype.name)
def test_equals_the_oracle_in_every_mode(run, dtype):
    check(run, *example(2, 40, 9, 5, 8, dtype))


@seeded
@given(st.tuples(*[st.integers(1, n) for n in (3, 90, 30, 9, 70)]), st.sampled_from([*TOLERANCES]))
def test_equals_the_oracle_at_any_size(run_kernel, sizes, dtype):
    check(run_kernel, *example(*sizes, dtype))


@pytest.mark.parametrize(
    "sizes", [(2, 3000, 1024, 22, 4), (2, 3000, 1025, 22, 4), (70_000, 2, 1, 3, 1)]
)
def test_equals_the_oracle_at_each_kernel_boundary(run_kernel, sizes):
    check(run_kernel, *example(*sizes))


def test_gradient_equals_finite_differences_with_repeated_indices(run):
    features, upstream, indices = example(2, 3, 4, 3, 2)
    _, gradient = run(with_gradient(ops.group), features, upstream, indices)
    expected = oracles.finite_differences(lambda x: oracles.group(x, indices), features, upstream)
    oracles.assert_close(gradient, expected)


@pytest.mark.parametrize("mode", ["eager", "xla"])
@pytest.mark.parametrize("device", DEVICES)
def test_gradient_is_repeatable_under_op_determinism(device, mode):
    arguments = features, upstream, indices = example(2, 5, 500, 8, 4)
    upstream[0, 0, 0] = [np.inf, np.nan, 0, 0]
    tf.config.experimental.enable_op_determinism()
    try:
        run = Runner(device, mode, "kernel")
        gradients = [run(with_gradient(ops.group), *arguments)[1] for _ in range(3)]
    finally:
        disable_op_determinism()
    assert len({gradient.tobytes() for gradient in gradients}) == 1
    expected = oracles.scatter_add(upstream, indices, features.shape[1])
    np.testing.assert_allclose(gradients[0], expected, atol=1e-3)


@pytest.mark.parametrize("sizes", [(0, 4, 2, 2, 3), (2, 4, 0, 2, 3), (2, 4, 2, 0, 3)])
@pytest.mark.parametrize("mode", ["eager", "xla"])
@pytest.mark.parametrize("device", DEVICES)
def test_no_edges_give_an_empty_result_and_a_zero_gradient(device, mode, sizes):
    if mode == "xla" and not ops.library.can_compile():
        pytest.skip("The kernels have no XLA lowering on this TensorFlow.")
    check(Runner(device, mode, "kernel"), *example(*sizes))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_other_types_use_the_twin(dtype):
    features = np.arange(6, dtype=dtype).reshape(1, 3, 2)
    assert ops.group(features, [[[2, 0]]]).numpy().tolist() == [[[[4, 5], [0, 1]]]]


@pytest.mark.parametrize("index", [-1, 3, 2**32])
def test_an_index_outside_the_cloud_is_an_error_on_the_cpu(index):
    with pytest.raises(tf.errors.InvalidArgumentError, match="indices must be from 0 to 2"):
        Runner("CPU", "eager", "kernel")(ops.group, np.ones((1, 3, 2), np.float32), [[[index]]])


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("xla_scatter", ["0", "1"])
@pytest.mark.parametrize("device", DEVICES)
def test_both_xla_lowerings_clamp_an_index_outside_the_cloud(
    device, xla_scatter, dtype, monkeypatch
):
    if not ops.library.can_compile():
        pytest.skip("The kernels have no XLA lowering on this TensorFlow.")
    monkeypatch.setenv("POINTMTL_XLA_SCATTER", xla_scatter)
    features, upstream, _ = example(2, 3, 1, 3, 4, dtype)
    indices = np.int32([[[-1, 3, 2]], [[7, -9, 1]]])
    run = Runner(device, "xla", "kernel")
    grouped, gradient = run(with_gradient(ops.group), features, upstream, indices)
    np.testing.assert_array_equal(grouped, oracles.group(features, indices.clip(0, 2)))
    oracles.assert_close(
        gradient, oracles.scatter_add(upstream, indices.clip(0, 2), 3), TOLERANCES[dtype]
    )
    with tf.device(device):
        arguments = [tf.constant(array) for array in (features, upstream, indices)]
        compiled = tf.function(with_gradient(ops.group), jit_compile=True)
        lowered = compiled.experimental_get_compiler_ir(*arguments)("hlo")
    assert ("pointmtl_operation" in lowered) == (xla_scatter == "0")


def test_bad_arguments_are_named():
    features = np.zeros((2, 3, 4), np.float32)
    with pytest.raises(UserError, match="with B = 2 as in features"):
        ops.group(features, np.zeros((1, 2, 2), np.int32))
    with pytest.raises(UserError, match="indices must be integers, got float32"):
        ops.group(features, features)


def test_the_kernel_checks_sizes_that_were_unknown_while_tracing():
    features, _, indices = example(2, 4, 2, 2, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices must have .* with B = 2"):
        Runner("CPU", "graph", "kernel")(ops.group, features, indices[:1])
