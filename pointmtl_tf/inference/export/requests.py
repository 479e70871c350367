"""What an export does with a request before labelling it: checks, and setting strays aside."""

from typing import Any

import tensorflow as tf

from pointmtl_tf.config import Reach, Recipe
from pointmtl_tf.data import strays
from pointmtl_tf.inference.preparation import Tensors
from pointmtl_tf.records import Card

MOST_POINTS = 1 << 24
_ROOM = 1.25  # How much larger than a training sample a request may be.
_ON_A_GRID = 0.6  # Cells for each point, in a cloud that is thinned on another such grid.
_CURE = "Cut the scene up, or label it with `pointmtl predict`."


def checks(inputs: Tensors, card: Card) -> list[Any]:
    """Assertions that the arrays are whole and finite, and on the scale that the model knows."""
    shape = tf.shape(inputs["xyz"], tf.int64)
    worked = shape[0] * tf.maximum(shape[1], card.recipe.test_points)
    conditions = {
        "xyz holds no points.": shape[0] * shape[1] > 0,
        f"A request may hold at most {MOST_POINTS:,} points, padding included.": (
            worked <= MOST_POINTS
        ),
    }
    for name, values in inputs.items():
        axes = min(2, values.shape.rank)
        fits = tf.reduce_all(tf.shape(values, tf.int64)[:axes] == shape[:axes])
        conditions[f"{name} does not have the batch size and point count of xyz."] = fits
        if values.dtype.is_floating:
            conditions[f"{name} holds NaN or infinity."] = tf.math.is_finite(values)
    if "category" in inputs:
        known = (inputs["category"] >= 0) & (inputs["category"] < len(card.data.categories))
        conditions[f"category must be from 0 to {len(card.data.categories) - 1}."] = known
    for name, low, high in card.recipe.inputs.ranges:
        far = tf.abs(inputs[name] - (low + high) / 2) > 1.5 * (high - low)
        absent = tf.reduce_all(inputs[name] == 0, 1) & (name in card.recipe.optional_fields)
        message = f"{name} is on another scale: in training it ran from {low:.3g} to {high:.3g}."
        conditions[message] = absent | ~(tf.reduce_mean(tf.cast(far, tf.float32), 1) > 0.5)
    return _assertions(conditions)


def crowded(xyz: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    """`[B, N]`: in a cloud that is denser than the model's grid, all but one point of each cell.

    It asserts that no cloud of `[B, N, 3]` is much larger than a training sample.
    """
    reach, size = recipe.sampling.reach(), recipe.test_points
    mask, conditions = tf.zeros(tf.shape(xyz)[:2], tf.bool), {}
    if reach and (side := reach.side):
        message = f"xyz is wider than a block, which spans {side:.3g} in x and y. {_CURE}"
        conditions[message] = (xyz - tf.reduce_min(xyz, 1, keepdims=True))[..., :2] <= _ROOM * side
    elif reach and reach.cell:
        first = _first_in_cell(xyz, reach)
        message = (
            f"xyz is larger than a crop, which fills {size:,} cells of {reach.cell:g}. {_CURE}"
        )
        conditions[message] = tf.math.count_nonzero(first, 1) <= int(_ROOM * size)
        mask = ~first & (tf.reduce_mean(tf.cast(first, tf.float32), 1, keepdims=True) < _ON_A_GRID)
    with tf.control_dependencies(_assertions(conditions)):
        return tf.identity(mask)


def without_strays(xyz: tf.Tensor, recipe: Recipe) -> tuple[tf.Tensor, tf.Tensor]:
    """`[B, N, 3]` with each stray drawn in to the box of the rest, and their `[B, N]` mask."""
    xp, reach, count = tf.experimental.numpy, recipe.sampling.reach(), tf.shape(xyz)[1]

    def limits(points: tf.Tensor) -> tf.Tensor:
        outward = tf.transpose(tf.concat([points, -points], 1))
        tails = tf.transpose(
            tf.math.top_k(outward, tf.cast(strays.most(count, xp), tf.int32) + 1).values
        )
        if reach:
            needed = strays.gaps_needed(tails, reach.gap, xp)
        else:
            needed = strays.shape_gap(tails, tf.cast(count, tf.float64), xp)
        return strays.limits(tails, needed, xp)

    bounds = tf.map_fn(limits, xyz, fn_output_signature=tf.TensorSpec([6], tf.float64))[:, None]
    inside = tf.clip_by_value(xyz, -bounds[..., 3:], bounds[..., :3])
    return inside, tf.reduce_any(inside != xyz, -1)


def _first_in_cell(xyz: tf.Tensor, reach: Reach) -> tf.Tensor:
    places = (xyz - tf.reduce_min(xyz, 1, keepdims=True)) * [1.0, 1.0, float(reach.slices)]
    keys = tf.reduce_sum(tf.cast(places / reach.cell, tf.int64) * [1 << 42, 1 << 21, 1], -1)

    def firsts(own: tf.Tensor) -> tf.Tensor:
        (distinct, cell), rows = tf.unique(own), tf.range(tf.size(own))
        return tf.gather(tf.math.unsorted_segment_min(rows, cell, tf.size(distinct)), cell) == rows

    return tf.map_fn(firsts, keys, fn_output_signature=tf.bool)


def _assertions(conditions: dict[str, Any]) -> list[Any]:
    return [tf.debugging.Assert(tf.reduce_all(holds), [text]) for text, holds in conditions.items()]
