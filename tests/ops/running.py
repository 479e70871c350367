"""Runs an op on a given device, in a given mode, as its kernel or as its twin."""

import contextlib
import dataclasses
import os
from unittest import mock

import hypothesis
import tensorflow as tf

from pointmtl_tf import ops

DEVICES = ["CPU", *(["GPU"] if tf.config.list_physical_devices("GPU") else [])]

seeded = hypothesis.settings(max_examples=60, deadline=None, derandomize=True, database=None)


@dataclasses.dataclass(frozen=True)
class Runner:
    device: str
    mode: str  # "eager", "graph" (with unknown batch size and point count) or "xla".
    variant: str  # "kernel", "portable" or "twin".

    def __str__(self):
        return f"{self.device}-{self.mode}-{self.variant}"

    def __call__(self, function, *arrays):
        """Returns `function(*arrays)` as NumPy arrays."""
        forced = {"POINTMTL_PORTABLE_KERNELS": "1"} if self.variant == "portable" else {}
        choice = ops.builtin_only() if self.variant == "twin" else contextlib.nullcontext()
        with tf.device(f"{self.device}:0"), mock.patch.dict(os.environ, forced), choice:
            tensors = [tf.constant(array) for array in arrays]
            if self.mode == "graph":
                specs = [tf.TensorSpec(_relaxed(t.shape), t.dtype) for t in tensors]
                function = tf.function(function, input_signature=specs, autograph=False)
            elif self.mode == "xla":
                function = tf.function(function, jit_compile=True, autograph=False)
            return tf.nest.map_structure(lambda tensor: tensor.numpy(), function(*tensors))


def _relaxed(shape):
    """Forgets the batch size, and the point count of a `[B, N, C]` or `[B, J, n, D]` array."""
    return [None if axis in (0, len(shape) - 2) else length for axis, length in enumerate(shape)]


def with_gradient(function):
    """Turns `function(x, *others)` into `(x, upstream, *others) -> (result, gradient to x)`."""

    def both(x, upstream, *others):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x, *others)
        return result, tf.convert_to_tensor(tape.gradient(result, x, upstream))

    return both
