"""The graph that an export serves: the raw points of blocks or shapes in, labels out."""

import functools
import json
from typing import Any

import tensorflow as tf

from pointmtl_tf import compat, ops
from pointmtl_tf.data import fields, tasks
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.inference.export import requests
from pointmtl_tf.inference.export.shape_values import shape_values
from pointmtl_tf.inference.preparation import Tensors
from pointmtl_tf.layers import noise
from pointmtl_tf.layers.base import float32
from pointmtl_tf.models import weights
from pointmtl_tf.records import Card

_SIDE_BY_SIDE = 4


def input_specs(card: Card) -> dict[str, tf.TensorSpec]:
    """The inputs that the model needs, with the shape values if it uses them."""
    kinds: dict[str, tuple[list[int | None], tf.DType]] = {"xyz": ([None, None, 3], tf.float64)}
    for row in map(fields.get, card.recipe.inputs.arrays):
        kinds[row.name] = ([None, None, row.width], tf.as_dtype(row.served_as))
    if card.recipe.inputs.frame == "floor":
        kinds["floor"] = ([None], tf.float64)
    if tasks.named(card.data.task).BY_CATEGORY:
        kinds["category"] = ([None], tf.int64)
    return {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in kinds.items()}


def make_module(
    model: CropModel, card: Card, jit_compile: bool = False
) -> tuple[tf.Module, dict[str, Any]]:
    """A module that holds the weights and nothing of Keras, and its traced signatures."""
    module = tf.Module()
    module.weights = [compat.tf_variable(weight) for weight in model.weights.values()]
    specs = input_specs(card)
    module.random_states = [*map(compat.tf_variable, weights.random_states(model.network).values())]
    size = card.recipe.test_points

    def spec_of(name: str) -> tf.TensorSpec:
        if name in ("category", "lengths"):
            return tf.TensorSpec([None], tf.int64)
        return tf.TensorSpec([None, size, specs[name].shape[-1]], tf.float32)

    names = [name for name in specs if name != "floor"]
    names += ["lengths"] * card.recipe.sampling.GIVES_LENGTHS
    forward = tf.function(model.probabilities, jit_compile=jit_compile, autograph=False)
    # One cloud's edges stay in a processor's cache. A GPU needs the whole batch to be busy.
    in_turn = not (ops.library.use_kernels() or tf.config.get_visible_devices("GPU"))
    network = tf.function(
        functools.partial(_in_turn, forward) if in_turn else forward, autograph=False
    ).get_concrete_function({name: spec_of(name) for name in names})
    serve = tf.function(lambda **inputs: _serve(network, card, inputs), autograph=False)
    raw = {name: spec for name, spec in specs.items() if name != "shape_values"}
    describe = tf.function(lambda **unused: _metadata(card), autograph=False)
    signatures = {
        "serving_default": serve.get_concrete_function(**raw),
        "metadata": describe.get_concrete_function(),
        # TensorFlow Serving's REST interface refuses a signature that has no input.
        "describe": describe.get_concrete_function(unused=tf.TensorSpec(None, tf.string, "unused")),
    }
    if "shape_values" in specs:
        signatures["with_shape_values"] = serve.get_concrete_function(**specs)
    return module, signatures


def _in_turn(network: Any, raw: Tensors) -> tf.Tensor:
    def one(cloud: Tensors) -> tf.Tensor:
        return network({name: values[None] for name, values in cloud.items()})[0]

    return tf.map_fn(one, raw, fn_output_signature=tf.float32, parallel_iterations=_SIDE_BY_SIDE)


def _serve(network: Any, card: Card, inputs: Tensors) -> Tensors:
    """Pads or thins each cloud to the size that the network was trained at, then labels all."""
    with tf.control_dependencies(requests.checks(inputs, card)):
        inputs = {name: tf.identity(values) for name, values in inputs.items()}
    size = card.recipe.test_points
    exact, unseen = requests.without_strays(inputs["xyz"], card.recipe)
    unseen |= requests.crowded(exact, card.recipe)
    count = tf.shape(exact)[1]
    order = tf.cond(
        count > size,
        lambda: noise.permutation(tf.zeros([1], tf.int64), count)[0],
        lambda: tf.range(count),
    )
    last = tf.gather(tf.cast(unseen, tf.int32), order, axis=1)
    lengths = count - tf.reduce_sum(last, 1)
    places = tf.range(size) % lengths[:, None]
    rows = tf.gather(order, tf.gather(tf.argsort(last, stable=True), places, batch_dims=1))
    rows = tf.ensure_shape(rows, [None, size])
    origin = tf.reduce_min(exact, 1, keepdims=True)
    if card.recipe.inputs.frame in ("floor", "scanner"):
        floor = inputs["floor"][:, None, None] if "floor" in inputs else origin[..., 2:] * 0
        origin = tf.concat([origin[..., :2], floor], -1)
    xyz = float32(exact - origin)

    raw = {"xyz": tf.gather(xyz, rows, batch_dims=1)}
    for field in card.recipe.inputs.arrays:
        if field in inputs:
            raw[field] = tf.gather(float32(inputs[field]), rows, batch_dims=1)
        else:
            spec = tf.TensorSpec([size, fields.get(field).width])
            raw[field] = tf.map_fn(
                lambda own: shape_values(*own), (exact, rows), fn_output_signature=spec
            )
    if "category" in inputs:
        raw["category"] = inputs["category"]
    if card.recipe.sampling.GIVES_LENGTHS:
        raw["lengths"] = tf.cast(lengths, tf.int64)
    scores = seen = network(raw)
    if tasks.named(card.data.task).PER_POINT:
        scores = tf.cond(
            (count > size) | tf.reduce_any(unseen),
            lambda: ops.interpolate(raw["xyz"], seen, xyz),
            lambda: seen[:, :count],
        )
    labels = tf.gather(tf.constant(card.data.ids, tf.int64), tf.argmax(scores, -1))
    return {"labels": labels, "probabilities": scores}


def _metadata(card: Card) -> Tensors:
    inputs = card.recipe.inputs
    channels = ["x", "y", "z"] + [
        row.name if row.width == 1 else f"{row.name}_{number}"
        for row in map(fields.get, inputs.features)
        for number in range(row.width)
    ]
    return {
        "class_names": tf.constant(card.data.classes),
        "label_ids": tf.constant(card.data.ids, tf.int64),
        "categories": tf.constant(list(card.data.categories), tf.string),
        "input_channels": tf.constant(channels),
        "trained_on_sample": tf.constant(card.data.sample),
        "settings": tf.constant(json.dumps(card.recipe.settings())),
    }
