"""Attention over the edges of stacked graphs, without storing a value for each edge.

Axes: `J` branches, `B` clouds, `N` points, `M` centres, `K` neighbours, `H` hidden channels and
`S` output channels.
"""

import tensorflow as tf
from tensorflow.python.framework import config  # No public call reads the determinism setting.

from pointmtl_tf.errors import UserError
from pointmtl_tf.ops import library, shapes
from pointmtl_tf.ops.group import group

_GPU_MAX_HIDDEN = 64
_GPU_CHANNEL_STEP = 4
_PATTERNS = {
    "ends": "J B N H",
    "centers": "J B M H",
    "graph": "J B M K",
    "scale": "J H",
    "offset": "J H",
    "kernel": "J H S",
    "values": "J B N S",
}


def edge_moments(
    ends: tf.Tensor, centers: tf.Tensor, graph: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Averages the edges `ends[graph] - centers`, and their squares, within each branch.

    Where there is a GPU, the kernel needs `H` to be a multiple of 4 up to 64, and op determinism
    to be off. Otherwise the twin runs.

    Args:
        ends: `[J, B, N, H]`, read as float32.
        centers: `[J, B, M, H]`, read as float32.
        graph: `[J, B, M, K]` indices, as for `group`.

    Returns:
        The mean and the mean square, both `[J, H]`, with gradients to `ends` and `centers`.
    """
    inputs, sizes = _checked(graph, ends=ends, centers=centers)
    if _use_kernel(_suits_gpu(sizes["H"])):
        mean, square = library.kernels().pointmtl_edge_moments(**inputs)
        return mean, square
    edges = _edges(**inputs)
    return tf.reduce_mean(edges, [1, 2, 3]), tf.reduce_mean(edges * edges, [1, 2, 3])


def attend(
    ends: tf.Tensor,
    centers: tf.Tensor,
    scale: tf.Tensor,
    offset: tf.Tensor,
    kernel: tf.Tensor,
    values: tf.Tensor,
    graph: tf.Tensor,
) -> tf.Tensor:
    """Pools `values[graph]` under the softmax over neighbours of a small network on each edge.

    The logits are `elu((ends[graph] - centers) * scale + offset) @ kernel`, and each channel has
    a softmax of its own. Where there is a GPU, the kernel needs what `edge_moments` does, `S` to
    be a multiple of 4, and TensorFlow's TF32 setting left on, since it multiplies in TF32 on
    cards that can. Otherwise the twin runs.

    Args:
        ends: `[J, B, N, H]`. Every argument but `graph` is read as float32, and has a gradient.
        centers: `[J, B, M, H]`.
        scale: `[J, H]`.
        offset: `[J, H]`.
        kernel: `[J, H, S]`.
        values: `[J, B, N, S]`.
        graph: `[J, B, M, K]` indices, as for `group`.

    Returns:
        `[J, B, M, S]` float32.
    """
    inputs, sizes = _checked(
        graph, ends=ends, centers=centers, scale=scale, offset=offset, kernel=kernel, values=values
    )
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    if _use_kernel(tf32 and _suits_gpu(sizes["H"], sizes["S"])):
        return library.kernels().pointmtl_attend(**inputs).pooled
    return _attend_twin(**inputs)


@tf.RegisterGradient("PointmtlEdgeMoments")
def _edge_moments_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    return [*library.kernels().pointmtl_edge_moments_grad(*op.inputs, *upstream), None]


@tf.RegisterGradient("PointmtlAttend")
def _attend_gradient(op: tf.Operation, upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    ends, centers, _, scale, *_ = op.inputs
    to_kernel, to_values, end_sums, center_sums = library.kernels().pointmtl_attend_grad(
        *op.inputs, *op.outputs, upstream
    )
    to_ends, to_centers = end_sums * scale[:, None, None], center_sums * -scale[:, None, None]
    to_scale = tf.reduce_sum(ends * end_sums, [1, 2]) - tf.reduce_sum(centers * center_sums, [1, 2])
    to_offset = tf.reduce_sum(center_sums, [1, 2])
    return [to_ends, to_centers, None, to_scale, to_offset, to_kernel, to_values]


def _checked(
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


def _use_kernel(suits_gpu: bool) -> bool:
    """An op's device is not known while tracing, so any visible GPU sets the limits."""
    if not library.use_kernels():
        return False
    return suits_gpu or not (library.status().cuda and tf.config.get_visible_devices("GPU"))


def _suits_gpu(hidden: shapes.Size, *other_widths: shapes.Size) -> bool:
    widths = (hidden, *other_widths)
    whole = all(isinstance(width, int) and width % _GPU_CHANNEL_STEP == 0 for width in widths)
    return whole and hidden <= _GPU_MAX_HIDDEN and not config.is_op_determinism_enabled()


def _neighbors(rows: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`[J, B, N, C]` at `[J, B, M, K]`, as `[J, B, M, K, C]`."""
    sizes = shapes.check_shapes(rows=(rows, "J B N C"), indices=(indices, "J B M K"))
    j, b, n, m, k, c = (sizes[axis] for axis in "JBNMKC")
    grouped = group(tf.reshape(rows, [j * b, n, c]), tf.reshape(indices, [j * b, m, k]))
    return tf.reshape(grouped, [j, b, m, k, c])


def _edges(ends: tf.Tensor, centers: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return _neighbors(ends, indices) - centers[:, :, :, None]


def _attend_twin(
    ends: tf.Tensor,
    centers: tf.Tensor,
    indices: tf.Tensor,
    scale: tf.Tensor,
    offset: tf.Tensor,
    kernel: tf.Tensor,
    values: tf.Tensor,
) -> tf.Tensor:
    sizes = shapes.check_shapes(indices=(indices, "J B M K"), kernel=(kernel, "J H S"))
    j, b, m, k, h, s = (sizes[axis] for axis in "JBMKHS")
    edges = _edges(ends, centers, indices)
    hidden = tf.nn.elu(edges * scale[:, None, None, None] + offset[:, None, None, None])
    # A product for each cloud spreads the kernel's gradient over the whole GPU.
    logits = tf.matmul(tf.reshape(hidden, [j, b, m * k, h]), kernel[:, None])
    logits = tf.reshape(logits, [j, b, m, k, s])
    weights = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, 3, keepdims=True)))
    return tf.reduce_sum(weights * _neighbors(values, indices), 3) / tf.reduce_sum(weights, 3)
