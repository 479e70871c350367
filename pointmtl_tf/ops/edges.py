"""What the ops on the edges of stacked graphs share: checks, and the parts of their twins."""

import tensorflow as tf
from tensorflow.python.framework import config  # No public call reads the determinism setting.

from pointmtl_tf.errors import UserError
from pointmtl_tf.ops import library, shapes
from pointmtl_tf.ops.group import group

_PATTERNS = {
    "ends": "J B N H",
    "centers": "J B M H",
    "graph": "J B M K",
    "scale": "J H",
    "offset": "J H",
    "kernel": "J H S",
    "probe": "J B M H",
    "weights": "J B M K",
    "values": "J B N S",
}


def checked(
    graph: tf.Tensor, **floats: tf.Tensor
) -> tuple[dict[str, tf.Tensor], dict[str, shapes.Size]]:
    """The arguments under the names and types that the kernels take, and each axis's length."""
    inputs = {name: tf.cast(tf.convert_to_tensor(x), tf.float32) for name, x in floats.items()}
    indices = shapes.as_indices(graph)
    named = {**inputs, "graph": indices}
    sizes = shapes.check_shapes(**{name: (x, _PATTERNS[name]) for name, x in named.items()})
    for name, x in named.items():
        axes = _PATTERNS[name].split()
        for axis in axes:
            if axis in "NKHS" and isinstance(sizes[axis], int) and sizes[axis] < 1:
                raise UserError(
                    f"{name} must have shape [{', '.join(axes)}] with {axis} >= 1, got {x.shape}."
                )
    return {**inputs, "indices": indices}, sizes


def use_kernel(suits_gpu: bool = True) -> bool:
    """An op's device is not known while tracing, so any visible GPU sets the limits."""
    if not library.use_kernels():
        return False
    suits_gpu = suits_gpu and not config.is_op_determinism_enabled()  # Gradients use atomics.
    return suits_gpu or not (library.status().cuda and tf.config.get_visible_devices("GPU"))


def neighbors(rows: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`[J, B, N, C]` at `[J, B, M, K]`, as `[J, B, M, K, C]`."""
    sizes = shapes.check_shapes(rows=(rows, "J B N C"), indices=(indices, "J B M K"))
    j, b, n, m, k, c = (sizes[axis] for axis in "JBNMKC")
    grouped = group(tf.reshape(rows, [j * b, n, c]), tf.reshape(indices, [j * b, m, k]))
    return tf.reshape(grouped, [j, b, m, k, c])


def differences(ends: tf.Tensor, centers: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`[J, B, M, K, H]`."""
    return neighbors(ends, indices) - centers[:, :, :, None]
