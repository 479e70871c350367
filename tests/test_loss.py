"""The loss, clipping and weight decay, against NumPy on a linear network."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from pointmtl_tf import layers, models, recipes
from pointmtl_tf.config import Augmentation, Inputs, catalogue
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.models import weights
from pointmtl_tf.recipes import variants
from pointmtl_tf.training.step import Step

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(2, 16, 3)).astype(np.float32), RNG.integers(-1, 4, (2, 16))
CLASS_WEIGHTS, BIAS, RATE = np.float32([1, 3, 0.5, 2]), np.float32([0.5, -1, 0, 2]), 0.01


class Linear(models.Network):
    def make_layers(self):
        self.dense = layers.Linear(self.num_classes)

    def call(self, inputs, training=None):
        return self.dense(inputs["features"])


def one_update(**settings):
    """The loss, and all state before and after."""
    base = dataclasses.replace(
        recipes.POINTMTL_S3DIS, inputs=Inputs(("normals",)), augmentation=Augmentation()
    )
    recipe = variants.with_network(base, catalogue.introduce(Linear), "scene")
    recipe = recipe.replace(num_points=16, batch_size=2, learning_rate=RATE, **settings)
    step = Step(
        CropModel(recipe, Manifest("", "scene", tuple("abcd"), {})), CLASS_WEIGHTS, 10, False
    )
    step.state["weights/dense/bias"].assign(BIAS)
    before = weights.read_values(step.state)
    batch = {"xyz": X, "normals": X, "labels": LABELS, "seed": np.arange(2), "augment": [False] * 2}
    terms = step.run({name: tf.constant([array]) for name, array in batch.items()}, tf.constant(1))
    return float(terms[0, 0]), before, weights.read_values(step.state)


def oracle(kernel, smoothing):
    """The loss and its gradients to the kernel and the bias."""
    x, labels = X[LABELS >= 0].astype(float), LABELS[LABELS >= 0]
    scores = np.exp(x @ kernel + BIAS)
    scores /= scores.sum(axis=1, keepdims=True)
    targets = np.eye(4)[labels] * (1 - smoothing) + smoothing / 4
    shares = CLASS_WEIGHTS[labels, None] / len(labels)
    slopes = (scores - targets) * shares
    return -(targets * np.log(scores) * shares).sum(), x.T @ slopes, slopes.sum(axis=0)


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("clip_norm", [0.0, 0.1, 100.0])
def test_the_loss_and_its_clipped_gradient(smoothing, clip_norm):
    loss, before, after = one_update(label_smoothing=smoothing, clip_norm=clip_norm)
    expected, *gradients = oracle(before["weights/dense/kernel"], smoothing)
    norm = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients))
    assert loss == pytest.approx(expected, rel=1e-5) and 0.1 < norm < 100
    for name, gradient in zip(("kernel", "bias"), gradients, strict=True):
        clipped = gradient * min(1, (clip_norm or np.inf) / norm)
        np.testing.assert_allclose(after[f"first_moment/dense/{name}"], 0.1 * clipped, 1e-4, 1e-7)


def test_weight_decay_is_decoupled_and_spares_biases():
    _, before, after = one_update(optimizer="adamw", weight_decay=5.0)
    kernel = before["weights/dense/kernel"]
    _, to_kernel, to_bias = oracle(kernel, 0)
    expected = kernel * (1 - 5 * RATE) - RATE * np.sign(to_kernel)  # Adam's first step is a sign.
    np.testing.assert_allclose(after["weights/dense/kernel"], expected, atol=1e-5)
    np.testing.assert_allclose(
        after["weights/dense/bias"], BIAS - RATE * np.sign(to_bias), atol=1e-5
    )


def test_the_loss_within_a_category_ignores_the_other_parts():
    base = dataclasses.replace(recipes.POINTMTL_SHAPENET, inputs=Inputs(("normals",)))
    recipe = variants.with_network(base, catalogue.introduce(Linear), "part").replace(
        num_points=16, batch_size=2, label_smoothing=0.2, within_category=True
    )
    data = Manifest("", "part", tuple("abcd"), {}, categories={"x": (0, 1), "y": (2, 3)})
    step, labels = Step(CropModel(recipe, data), np.ones(4, np.float32), 10, False), LABELS % 2
    logits = X @ step.state["weights/dense/kernel"].numpy()
    own = np.stack([logits[0, :, :2], logits[1, :, 2:]])
    logs = own - np.log(np.exp(own).sum(axis=2, keepdims=True))
    expected = -((np.eye(2)[labels] * 0.8 + 0.1) * logs).sum(axis=2).mean()
    batch = {"xyz": X, "normals": X, "labels": labels + np.array([[0], [2]]), "category": [0, 1]}
    batch |= {"seed": [0, 1], "augment": [False] * 2}
    terms = step.run({name: tf.constant([array]) for name, array in batch.items()}, tf.constant(1))
    assert float(terms[0, 0]) == pytest.approx(expected, rel=1e-5)
