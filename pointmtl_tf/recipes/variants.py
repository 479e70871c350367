"""What becomes of a paper's recipe: with another network, today's training, less size, own data."""

import dataclasses
from collections.abc import Collection

from pointmtl_tf.config import Augmentation, Changes, NamedNetwork, Recipe, Sampling, Training
from pointmtl_tf.config.mfnet import GAPNET
from pointmtl_tf.data import fields, tasks
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError

_MODERN_TRAINING: dict[str, Changes] = {
    "scene": {"clip_norm": 10.0, "label_smoothing": 0.1, "class_weights": "cube_root"},
    "part": {"clip_norm": 1.0, "label_smoothing": 0.1, "batch_size": 32, "within_category": True},
    "shape": {"clip_norm": 1.0, "label_smoothing": 0.2, "batch_size": 32},
}
_MODERN_AUGMENTATION = {
    "scene": Augmentation(
        rotate=True, scale=(0.9, 1.1), mirror=True, jitter=0.005, jitter_clip=0.02
    ),
    "part": Augmentation(scale=(0.8, 1.2), scale_each_axis=True, jitter=0.001),
    "shape": Augmentation(scale=(0.8, 1.25), scale_each_axis=True, shift=0.02),
}
_DROPPED = 0.2


def with_network(recipe: Recipe, kind: str, task: str) -> Recipe:
    """The recipe with a network that is not the papers', at its defaults for the task."""
    model, changes = NamedNetwork.of(kind, task)
    return dataclasses.replace(recipe, model=model).replace(**changes)


def with_network_of(source: Recipe, recipe: Recipe, available: Collection[str]) -> Recipe:
    """`recipe` with the network of `source` and the number of points that it is sized for.

    Between MFNet and its GAPNet baseline, the modules are those of `recipe`.
    """
    fitted = dataclasses.replace(recipe, model=source.model)
    if fitted.model.name != recipe.model.name:
        fitted = fitted.replace(**{name: recipe.settings()[name] for name in GAPNET})
    kept = fitted.model.for_fine_tuning(source.settings(), fitted.settings(), available)
    return _advised(fitted, {"num_points": source.sampling.num_points, **kept})


def modern(recipe: Recipe, task: str) -> Recipe:
    """The same network under a training recipe of today, after PointNeXt's."""
    training = Training(
        epochs=recipe.training.epochs,
        batch_size=recipe.training.batch_size,
        optimizer="muon",
        learning_rate=0.01,
        weight_decay=0.05,
        schedule="cosine",
        bn_momentum=0.9,
        bn_ramp_samples=0,
        average_weights=0.05,
    ).changed(**_MODERN_TRAINING[task])
    changes = _MODERN_AUGMENTATION[task].changed(
        drop_features=_DROPPED * bool(recipe.inputs.arrays)
    )
    recipe = dataclasses.replace(recipe, name="modern", training=training, augmentation=changes)
    recipe = recipe.replace(**recipe.sampling.for_modern_recipe(recipe.inputs.frame))
    return _advised(recipe, recipe.model.for_modern_recipe(task))


def validating(recipe: Recipe, data: Manifest) -> Recipe:
    """The recipe scored on a part of its training data, so that choices leave the test unseen.

    That is the split `val`, one of several areas, or else every fifth cloud.
    """
    trained, scored = recipe.train_splits, recipe.test_splits
    if data.splits.get("val"):
        return recipe.replace(train_splits=[s for s in trained if s != "val"], test_splits="val")
    if "test" not in scored and data.splits.keys() - {*trained, *scored}:
        return recipe  # An area for testing is already left alone.
    if len(trained) == 1:
        return recipe.replace(train_splits=f"{trained[0]}:rest", test_splits=f"{trained[0]}:fifth")
    return recipe.replace(train_splits=(*trained[:-2], trained[-1]), test_splits=trained[-2])


def small(recipe: Recipe) -> Recipe:
    """A narrow network on a short schedule, which the built-in samples run on a CPU."""
    recipe = recipe.replace(
        max_steps=300,
        batch_size=min(8, recipe.training.batch_size),
        schedule="cosine",
        learning_rate=1e-2,
        bn_momentum=0.9,
        bn_ramp_samples=0,
    )
    return recipe.replace(**recipe.sampling.for_sample() | recipe.model.for_sample())


def fitted(recipe: Recipe, data: Manifest, stored: Collection[str]) -> Recipe:
    """Adapts a benchmark's recipe to other data: its splits, its scale and its `stored` fields."""
    held_out = next((split for split in ("val", "test") if data.splits.get(split)), None)
    if held_out is None or "train" not in data.splits:
        raise UserError(f"The data needs the splits train and val; it has {list(data.splits)}.")
    rows = (row for row in fields.TABLE.values() if row.automatic)
    present = [row.name for row in rows if row.name in fields.available(stored)]
    position = [name for name in recipe.inputs.features if fields.get(name).positional]
    recipe = recipe.replace(
        train_splits=("train",),
        test_splits=(held_out,),
        min_steps=1000,
        features=recipe.model.features_for(data, (*position, *present), fields.available(stored)),
    )
    if recipe.inputs.arrays and recipe.name == "modern":
        recipe = recipe.replace(drop_features=_DROPPED)
    if not tasks.named(data.task).OBJECTS:
        recipe = recipe.replace(
            frame="lowest",
            unit=data.block_size or 1.0,
            class_weights="cube_root",
            jitter=min(0.001, recipe.augmentation.jitter),  # In blocks, not metres.
        )
    recipe = recipe.replace(**recipe.sampling.for_own_data(data))
    return _advised(recipe, recipe.model.for_own_data(data))


def _advised(recipe: Recipe, changes: Changes) -> Recipe:
    """With a network's changes, less those for a way to sample that the user has not chosen."""
    others = {spec.name for kind in Sampling.KINDS.values() for spec in kind.specs()}
    others -= recipe.sampling.values().keys()
    return recipe.replace(**{name: value for name, value in changes.items() if name not in others})
