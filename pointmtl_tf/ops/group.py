"""Gathers each centre's neighbours."""

import tensorflow as tf

from pointmtl_tf.ops import library, shapes

KERNEL_DTYPES = (tf.float32, tf.float16, tf.bfloat16)


def group(features: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Returns `features[b, indices[b, m, k]]`, with a gradient to `features`.

    Args:
        features: `[B, N, C]`. Types other than float32, float16 and bfloat16 use the twin.
        indices: `[B, M, K]` integers from 0 to `N - 1`. Any other is an error on the CPU
            outside XLA; elsewhere the kernels clamp it to that range.

    Returns:
        `[B, M, K, C]`, of the type of `features`.
    """
    features, indices = tf.convert_to_tensor(features), shapes.as_indices(indices)
    shapes.check_shapes(features=(features, "B N C"), indices=(indices, "B M K"))
    if features.dtype in KERNEL_DTYPES and library.use_kernels():
        return library.kernels().pointmtl_group(features, indices)
    return tf.gather(features, indices, batch_dims=1)


@tf.RegisterGradient("PointmtlGroup")
def _group_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    features, indices = op.inputs
    num_points = shapes.check_shapes(features=(features, "B N C"))["N"]
    sums = library.kernels().pointmtl_group_grad(upstream, indices, num_points)
    return [tf.cast(sums, features.dtype), None]
