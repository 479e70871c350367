"""Random numbers as a hash of each cloud's seed.

A cloud's noise does not depend on its place in the batch, the device or XLA. So a resumed run,
or one spread over several GPUs, draws the same numbers, and there is no generator to checkpoint.
`seeds` is `[B]`, of any integer type.
"""

import math
from typing import Any

import tensorflow as tf


def seeds_for(clouds: tf.Tensor, seeds: tf.Tensor | None, training: bool | None) -> tf.Tensor:
    """`seeds` if given; else fresh ones for training, and zeros for inference."""
    if seeds is not None:
        return seeds
    shape = tf.shape(clouds)[:1]
    if training:
        return tf.random.uniform(shape, maxval=2**31 - 1, dtype=tf.int64)
    return tf.zeros(shape, tf.int64)


def fork(seeds: tf.Tensor | None, stream: int) -> Any:
    """Seeds for another purpose, independent of `seeds` and of other streams; None stays None."""
    if seeds is None:
        return None
    return _scramble(tf.cast(seeds, tf.uint32) + _word(0x9E3779B9 * (stream + 1)))


def uniform(seeds: tf.Tensor, *shape: Any) -> tf.Tensor:
    """`[B, *shape]` float32, uniform on [0, 1)."""
    counter = tf.cast(tf.range(math.prod(shape), dtype=tf.int64), tf.uint32)
    key = _scramble(tf.cast(seeds, tf.uint32))[:, None]
    bits = _scramble(tf.bitwise.bitwise_xor(_scramble(counter), key))
    values = tf.cast(tf.bitwise.right_shift(bits, _word(8)), tf.float32) * 2.0**-24
    return tf.reshape(values, [tf.shape(seeds)[0], *shape])


def normal(seeds: tf.Tensor, *shape: Any) -> tf.Tensor:
    """`[B, *shape]` float32, standard normal."""
    radius = tf.sqrt(-2 * tf.math.log(1 - uniform(fork(seeds, 0), *shape)))
    return radius * tf.cos(2 * math.pi * uniform(fork(seeds, 1), *shape))


def permutation(seeds: tf.Tensor, size: Any) -> tf.Tensor:
    """`[B, size]` int32: a random order of `range(size)` for each seed."""
    return tf.argsort(uniform(seeds, size), stable=True)


def _word(value: int) -> tf.Tensor:
    return tf.constant(value % 2**32, tf.uint32)


def _scramble(x: tf.Tensor) -> tf.Tensor:
    """A bijection of 32-bit words in which each input bit affects every output bit."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _word(shift))) * _word(factor)
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _word(16)))
