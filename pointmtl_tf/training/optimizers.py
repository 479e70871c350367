"""The optimizers, behind one small interface. All take gradients already summed over replicas."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from pointmtl_tf import compat, ops

BETAS = (0.9, 0.999)
EPSILON = 1e-8  # TF1's default; that of Keras is 1e-7.
_MOMENTUM = 0.95
_LEAST_SIDE = 16
_ROUNDS = 3
_SIZE_OF_ADAMS = 0.2  # The root mean square of its update, for a rate of 1.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Of a round of Newton-Schulz, from Muon's authors.


class Adam:
    """`tf.train.AdamOptimizer` of TensorFlow 1 on `ops.apply_adam`.

    Keras's Adam spells that update out in thirty nodes, which doubles the graph that XLA compiles.

    Attributes:
        count: Updates made.
        moments: The first and second moment of each weight.
    """

    def __init__(self, weights: Sequence[Any], rate: Callable[[Any], tf.Tensor]) -> None:
        self._variables = [compat.tf_variable(weight) for weight in weights]
        self._rate = rate
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.moments = [
            tuple(tf.Variable(tf.zeros(weight.shape), trainable=False) for _ in BETAS)
            for weight in weights
        ]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Updates this replica's copy of the weights."""
        done = tf.identity(self.count)
        rate = self._rate(done)
        ops.apply_adam(self._variables, self.moments, gradients, rate, done + 1, BETAS, EPSILON)
        self.count.assign(done + 1)


class Muon:
    """Muon (Jordan et al., 2024) for kernels of 16 by 16 or more, and `Adam` for the rest.

    A kernel moves along its momentum with all singular values made about equal, so that rare
    directions are learned as fast as common ones. The move is as large as a typical one of Adam.
    """

    def __init__(self, weights: Sequence[Any], rate: Callable[[Any], tf.Tensor]) -> None:
        self._rate = rate
        self._variables = [compat.tf_variable(weight) for weight in weights]
        self._by_shape: dict[tuple[int, ...], list[int]] = {}
        self._others = []
        for number, weight in enumerate(weights):
            sides = tuple(sorted(weight.shape[-2:]))
            if "kernel" in weight.name and len(sides) == 2 and sides[0] >= _LEAST_SIDE:
                self._by_shape.setdefault(sides, []).append(number)
            else:
                self._others.append(number)
        self._adam = Adam([weights[number] for number in self._others], rate)
        self.count = self._adam.count
        adams = dict(zip(self._others, self._adam.moments, strict=True))
        self.moments = [
            adams.get(number) or (tf.Variable(tf.zeros(weight.shape), trainable=False),)
            for number, weight in enumerate(weights)
        ]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Updates this replica's copy of the weights."""
        rate = self._rate(tf.identity(self.count))
        for sides, numbers in self._by_shape.items():
            stacks = []
            for number in numbers:
                (moment,), gradient = self.moments[number], gradients[number]
                momentum = _MOMENTUM * moment + gradient
                moment.assign(momentum)
                stacks.append(tf.reshape(_wide(gradient + _MOMENTUM * momentum), [-1, *sides]))
            moves = _orthogonal(tf.concat(stacks, 0)) * (rate * _SIZE_OF_ADAMS * sides[1] ** 0.5)
            for number, move in zip(
                numbers, tf.split(moves, [s.shape[0] for s in stacks]), strict=True
            ):
                variable = self._variables[number]
                move = _wide(move, like=variable)
                variable.assign_sub(tf.reshape(move, variable.shape))
        self._adam.apply([gradients[number] for number in self._others])


def _wide(matrices: tf.Tensor, like: Any = None) -> tf.Tensor:
    """Transposed if they, or `like`, have more rows than columns."""
    rows, columns = (matrices if like is None else like).shape[-2:]
    return tf.linalg.matrix_transpose(matrices) if rows > columns else matrices


def _orthogonal(x: tf.Tensor) -> tf.Tensor:
    """Wide matrices `[S, M, N]` with their singular values brought near to 1."""
    x = tf.math.l2_normalize(x, [1, 2], 1e-30)
    for number in range(_ROUNDS):
        gram = tf.matmul(x, x, transpose_b=True)
        square = gram @ gram
        if number == 0:  # This bound on the largest singular value is tighter than the norm.
            bound = (tf.reduce_sum(square * square, [1, 2], keepdims=True) + 1e-30) ** 0.125
            x, gram, square = x / bound, gram / bound**2, square / bound**4
        a, b, c = _POLYNOMIAL
        x = a * x + (b * gram + c * square) @ x
    return x


class Lamb:
    """LAMB, for large batches: Keras 3's own, or that of Addons on the M40 stack."""

    def __init__(self, weights: Sequence[Any], rate: Callable[[Any], tf.Tensor]) -> None:
        self._weights = list(weights)
        self._optimizer, self.moments = compat.make_lamb(self._weights, rate, EPSILON)
        self.count = compat.tf_variable(self._optimizer.iterations)

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Updates the weights. The optimizer sums over replicas again, so each gives a share."""
        replicas = tf.distribute.get_replica_context().num_replicas_in_sync
        shares = [gradient / replicas for gradient in gradients]
        self._optimizer.apply_gradients(list(zip(shares, self._weights, strict=True)))


KINDS: dict[str, type[Adam | Muon | Lamb]] = {
    "adam": Adam,
    "adamw": Adam,
    "muon": Muon,
    "lamb": Lamb,
}
