"""Builds the ops for the installed TensorFlow, then loads them and runs each one.

python -m pointmtl_tf.ops.build [--cuda_archs=75,90] [--nvcc=PATH|none]
"""

import os
import sys
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from absl import app, flags

from pointmtl_tf import ops
from pointmtl_tf.errors import UserError
from pointmtl_tf.ops import compiler, library, toolchain


def run_every_op(points: tf.Tensor, features: tf.Tensor) -> list[tf.Tensor]:
    """Runs each op and each gradient once, on clouds of at least 8 points."""
    samples = ops.farthest_point_sample(points, 8)
    centers = tf.gather(points, samples, batch_dims=1)
    neighbors = ops.knn(points, centers, 4)
    with tf.GradientTape() as tape:
        tape.watch(features)
        pooled = tf.reduce_mean(ops.group(features, neighbors.indices), axis=2)
        spread = ops.interpolate(centers, pooled, points)
        dependence = ops.hsic(tf.stack([features, spread], axis=1))
    similar = ops.knn(features, features, 4)
    results = [spread, dependence, tape.gradient(dependence, features)]
    return [samples, *neighbors, *similar, *results, *_run_attention(features, neighbors.indices)]


def _run_attention(features: tf.Tensor, indices: tf.Tensor) -> list[tf.Tensor]:
    ends, graph = features[None, :, :, :4], indices[None]
    with tf.GradientTape() as tape:
        tape.watch(ends)
        centers = ends[:, :, :8]
        mean, square = ops.edge_moments(ends, centers, graph)
        pooled = ops.attend(ends, centers, 1 / square, mean, ends[:, 0, :4], ends, graph)
        scores = ops.edge_scores(ends, centers, ops.largest_end(ends, graph), graph, 0.2)
        pooled += ops.edge_pool(ends, centers, scores, graph, 0.2)
    return [pooled, tape.gradient(pooled, ends)]


def check_against_twins(device: str) -> None:
    """Runs every kernel on `device`, and compares the results with the twins' on the CPU."""
    random = np.random.default_rng(0)
    inputs = [random.standard_normal((2, 300, width), np.float32) for width in (3, 5)]
    with tf.device("CPU:0"), ops.builtin_only():
        expected = run_every_op(*map(tf.constant, inputs))
    with tf.device(device):
        found = run_every_op(*map(tf.constant, inputs))
    tolerance = 5e-3 if "GPU" in device else 1e-4  # A GPU may multiply in TF32.
    for ours, twin in zip(found, expected, strict=True):
        if np.linalg.norm(ours - twin) > tolerance * np.linalg.norm(twin):
            raise UserError(f"The compiled ops give wrong results on {device}.")


def build_and_check(nvcc: str | None, architectures: Sequence[str]) -> None:
    """Builds the library unless one is named in the environment, and prints what it holds."""
    if not os.environ.get(library.LIBRARY_VARIABLE):
        tools = toolchain.find(nvcc, architectures)
        cuda = f"{tools.cuda.nvcc} (CUDA {tools.cuda.release})" if tools.cuda else "no nvcc"
        print(f"Building the ops for TensorFlow {tf.__version__} with {tools.cxx[0]} and {cuda}.")
        sys.stdout.flush()
        compiler.build(tools)
    status = library.status()
    devices = ["CPU:0"]
    if status.cuda:
        devices += [device.name for device in tf.config.list_logical_devices("GPU")]
    for device in devices:
        check_against_twins(device)
    print(f"Library: {status.path}")
    print(f"CUDA targets: {', '.join(status.architectures) or 'none'}")
    print(f"XLA lowering: {'yes' if status.xla else 'no, this TensorFlow lacks its headers'}")
    print(f"Every op ran on: {', '.join(devices)}")
    if len(devices) == 1 and toolchain.installed_cards():
        cure = "Install `tensorflow[and-cuda]`." if status.cuda else toolchain.NVCC_ADVICE
        print(f"WARNING: this machine has a GPU that the ops do not use. {cure}", file=sys.stderr)


def main() -> None:
    """Parses the flags, and reports a failure in one message."""
    nvcc = flags.DEFINE_string(
        "nvcc", None, "The CUDA compiler, or 'none' for the CPU alone. Default: $NVCC, else PATH."
    )
    architectures = flags.DEFINE_list(
        "cuda_archs", [], "CUDA targets, such as 75,90. Default: $POINTMTL_CUDA_ARCHS, else all."
    )

    def run(arguments: list[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"Unexpected arguments: {' '.join(arguments[1:])}")
        try:
            build_and_check(nvcc.value, architectures.value)
        except UserError as error:
            sys.exit(f"error: {error}")

    app.run(run)


if __name__ == "__main__":
    main()
