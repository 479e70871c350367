"""From a crop's raw points to a network's input, on the device."""

import math

import numpy as np
import tensorflow as tf

from pointmtl_tf.config import Augmentation, Inputs, Recipe
from pointmtl_tf.data import fields, tasks
from pointmtl_tf.layers import noise
from pointmtl_tf.layers.base import float32, sizes

Tensors = dict[str, tf.Tensor]


def prepare(raw: Tensors, inputs: Inputs, changes: Augmentation) -> Tensors:
    """Frames, augments and joins raw arrays.

    Args:
        raw: `xyz` and the fields of `inputs` as in a `Cloud`, each `[B, N, C]`; `seed` `[B]`;
            `category` for parts; and optionally `augment`, `[B]` bool, and `lengths`.
        inputs: The frame and the features.
        changes: What is done to the clouds for which `augment` is true.

    Returns:
        The dict that a `Network` takes.
    """
    plain = _in_frame(raw["xyz"], inputs)
    values = {
        "xyz": plain,
        **{name: float32(raw[name]) / fields.get(name).divisor for name in inputs.arrays},
    }
    for name, low, high in inputs.ranges:
        present = tf.reduce_any(values[name] != 0, 1, keepdims=True)
        values[name] = tf.clip_by_value((values[name] - low) / (high - low), -0.5, 1.5) * float32(
            present
        )
    if inputs.relative_intensity and "intensity" in values:
        mean, variance = tf.nn.moments(values["intensity"], [1], keepdims=True)
        values["intensity"] = (values["intensity"] - mean) * tf.math.rsqrt(variance + 1e-4)
    if "augment" in raw:
        changed = _augmented(values, inputs, changes, noise.fork(raw["seed"], 100))
        chosen = raw["augment"][:, None, None]
        values |= {name: tf.where(chosen, new, values[name]) for name, new in changed.items()}
    z = values["xyz"][..., 2:]
    centered = inputs.frame in ("ball", "centered")
    values["height"] = z - tf.reduce_min(z, 1, keepdims=True) if centered else z
    prepared: Tensors = {name: raw[name] for name in ("seed", "category", "lengths") if name in raw}
    prepared["xyz"] = values["xyz"] if changes.augment_graph else plain
    if inputs.features:
        prepared["features"] = tf.concat([values[name] for name in inputs.features], -1)
    return prepared


def random_batch(recipe: Recipe, task: str, size: int) -> dict[str, np.ndarray]:
    """Raw test crops of random points in a cube, for checks and timings that need no data."""
    rng, shape = np.random.default_rng(0), (size, recipe.test_points)
    batch: dict[str, np.ndarray] = {
        name: rng.random((*shape, fields.get(name).width), np.float32)
        for name in ("xyz", *recipe.inputs.arrays)
    }
    reach = recipe.sampling.reach()
    batch["xyz"] *= reach.side if reach and reach.side else recipe.inputs.unit
    for name, low, high in recipe.inputs.ranges:
        batch[name] = low + (high - low) * batch[name]
    for row in map(fields.get, recipe.inputs.arrays):
        batch[row.name] = (batch[row.name] * row.divisor).astype(row.served_as)
    if tasks.named(task).BY_CATEGORY:
        batch["category"] = np.zeros(size, np.int64)
    return batch


def _in_frame(xyz: tf.Tensor, inputs: Inputs) -> tf.Tensor:
    middle = tf.reduce_mean(xyz, 1, keepdims=True)
    if inputs.frame == "ball":
        radius = tf.reduce_max(tf.norm(xyz - middle, axis=2, keepdims=True), 1, keepdims=True)
        return (xyz - middle) / tf.maximum(radius, 1e-12)
    if inputs.frame == "lowest":
        middle = tf.concat([middle[..., :2], tf.reduce_min(xyz[..., 2:], 1, keepdims=True)], -1)
    elif inputs.frame != "centered":
        middle *= [1.0, 1.0, 0.0]
    return (xyz - middle) / inputs.unit


def _augmented(values: Tensors, inputs: Inputs, changes: Augmentation, seeds: tf.Tensor) -> Tensors:
    """The arrays that `changes` alters."""
    draws = noise.uniform(noise.fork(seeds, 0), 1, 9)
    angle, flip, drop, scale, shift = tf.split(draws, [1, 1, 1, 3, 3], -1)
    turns = [(2, 2 * math.pi * angle)] if changes.rotate else []
    if changes.tilt:
        tilts = tf.clip_by_value(noise.normal(noise.fork(seeds, 1), 1, 3), -3, 3) * changes.tilt
        turns += enumerate(tf.split(tilts, 3, -1))
    directions = [name for name in inputs.arrays if fields.get(name).direction]
    changed: Tensors = {name: values[name] for name in ("xyz", *directions)}
    for name, vectors in changed.items():
        for axis, radians in turns:
            vectors = _turn(vectors, axis, radians)
        if changes.mirror:
            vectors = tf.where(flip < 0.5, vectors * [-1.0, 1.0, 1.0], vectors)
        changed[name] = vectors

    if changes.relief:
        rise = _terrain(changed["xyz"][..., :2], noise.fork(seeds, 50))
        changed["xyz"] += changes.relief * rise * [0.0, 0.0, 1.0]
    low, high = changes.scale
    scale = low + (high - low) * (scale if changes.scale_each_axis else scale[..., :1])
    changed["xyz"] = changed["xyz"] * scale + changes.shift * (2 * shift - 1)
    for name in directions if changes.scale_each_axis else ():
        changed[name] = tf.math.l2_normalize(changed[name] / scale, -1)
    if changes.jitter:
        jitter = changes.jitter * noise.normal(noise.fork(seeds, 2), *sizes(values["xyz"])[1:])
        changed["xyz"] += tf.clip_by_value(jitter, -changes.jitter_clip, changes.jitter_clip)
    if changes.blur:
        changed["xyz"] += changes.blur * _sensor_noise(changed["xyz"], noise.fork(seeds, 51))
    if changes.drop_features:
        for number, name in enumerate(inputs.droppable):
            is_first = fields.get(name).drop_group == "rgb"
            draw = drop if is_first else noise.uniform(noise.fork(seeds, 3 + number), 1, 1)
            changed[name] = changed.get(name, values[name]) * float32(draw >= changes.drop_features)
    return changed


def _sensor_noise(xyz: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
    """Noise of up to a point spacing. Each sample draws its own strength, and most a low one."""
    count = sizes(xyz)[1]
    spacing = 2 * _spread(xyz[..., :2]) * tf.sqrt(math.pi / float32(count))
    strength = noise.uniform(noise.fork(seeds, 0), 1, 1) ** 2
    return spacing * strength * noise.normal(noise.fork(seeds, 1), count, 3) * [1, 1, 1 / 3]


def _terrain(xy: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
    """`[B, N, 1]` heights of a slope, two waves, a bank, a dyke and terraces.

    Each is absent from half of the samples. Only z changes, so walls and trunks stay upright.
    """
    size = _spread(xy)
    angle, place, present, pace = tf.split(noise.uniform(noise.fork(seeds, 0), 1, 24), 4, -1)
    cos, sin = tf.cos(2 * math.pi * angle), tf.sin(2 * math.pi * angle)
    x, y = tf.split(xy / size, 2, -1)
    bend = 0.3 * tf.sin(3 * pace * (y * cos - x * sin))
    plane, hill, ripple, bank, dyke, stairs = tf.split(
        x * cos + y * sin + 4 * place - 2 + bend, 6, -1
    )
    steps = 1 + 5 * pace[..., :1]
    stair = tf.round(steps * stairs)
    forms = [
        plane,
        tf.sin(1.5 * hill) / 1.5,
        tf.sin(5 * ripple) / 8,
        tf.tanh(20 * bank) / 4,
        tf.clip_by_value(0.35 - tf.abs(dyke), 0.0, 0.25),
        (stair + tf.clip_by_value(8 * (steps * stairs - stair), -0.5, 0.5)) / (2 * steps),
    ]
    heights = noise.normal(noise.fork(seeds, 1), 1, 6) * float32(present < 0.5)
    return size * tf.reduce_sum(tf.concat(forms, -1) * heights, -1, keepdims=True)


def _spread(xy: tf.Tensor) -> tf.Tensor:
    """`[B, 1, 1]`; for a disc, half its radius."""
    return tf.math.reduce_std(xy, [1, 2], keepdims=True) + 1e-6


def _turn(vectors: tf.Tensor, axis: int, radians: tf.Tensor) -> tf.Tensor:
    parts = tf.split(vectors, 3, -1)
    a, b, cos, sin = (axis + 1) % 3, (axis + 2) % 3, tf.cos(radians), tf.sin(radians)
    parts[a], parts[b] = cos * parts[a] - sin * parts[b], sin * parts[a] + cos * parts[b]
    return tf.concat(parts, -1)
