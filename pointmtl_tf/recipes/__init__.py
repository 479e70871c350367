"""Each paper's settings for each dataset. `variants` derives the other recipes from them.

`docs/recipes.md` gives the source of every value.
"""

from pointmtl_tf.config import (
    Augmentation,
    Inputs,
    MFNetConfig,
    MFNetSConfig,
    PointMTLConfig,
    Recipe,
    Training,
)
from pointmtl_tf.config.mfnet import GAPNET
from pointmtl_tf.recipes.variants import modern, small
from pointmtl_tf.sampling.columns import Columns
from pointmtl_tf.sampling.nearest import NearestCrops
from pointmtl_tf.sampling.whole import WholeShapes

__all__ = ["GAPNET", "modern", "small"]

NAMES = ("paper", "modern")
AREAS = tuple(f"Area_{number}" for number in range(1, 7))


def holding_out(recipe: Recipe, area: str) -> Recipe:
    """An S3DIS recipe that tests on `area` and trains on the other five."""
    return recipe.replace(train_splits=tuple(a for a in AREAS if a != area), test_splits=(area,))


def gapnet(recipe: Recipe) -> Recipe:
    """The baseline of one of MFNet's recipes. On parts, GAPNet's code has sizes of its own."""
    sizes = {"num_heads": 4, "num_neighbors": 30, "edge_widths": (16, 128)}
    return recipe.replace(**GAPNET, **(sizes if recipe.model == MFNET_SHAPENET.model else {}))


POINTMTL_S3DIS = holding_out(
    Recipe(
        "paper",
        PointMTLConfig(),
        Columns(test_overlap=2),
        Inputs(("height", "rgb", "shape_values"), "floor"),
        Augmentation(rotate=True),
        Training(epochs=50),
    ),
    "Area_5",
)
POINTMTL_SCANNET = Recipe(
    "paper",
    PointMTLConfig(lambda_sic=0.4),
    Columns(
        num_points=8192,
        block_size=1.5,
        margin=0.1333,
        placement="random",
        mask_margin=True,
        test_overlap=3,
        test_passes=5,
    ),
    Inputs(("height", "rgb"), "floor"),
    Augmentation(rotate=True),
    Training(epochs=1000, batch_size=4, class_weights="cube_root"),
    test_splits=("val",),
)
POINTMTL_SHAPENET = Recipe(
    "paper",
    PointMTLConfig(level_sizes=(512, 128, 64), lambda_sic=0.4),
    WholeShapes(num_points=2048),
    Inputs(("xyz", "normals")),
    Augmentation(jitter=0.01),
    Training(epochs=201),
    train_splits=("train", "val"),
)
POINTMTL_MODELNET40 = Recipe(
    "paper",
    PointMTLConfig(level_sizes=(512, 256, 128)),
    WholeShapes(num_points=1024, first_rows=True),
    Inputs(("xyz", "normals")),
    Augmentation(augment_share=0.5, rotate=True, jitter=0.02),
    Training(epochs=251),
)
MFNET_MODELNET40 = Recipe(
    "paper",
    MFNetConfig(),
    WholeShapes(num_points=1024, first_rows=True),
    Inputs(),
    Augmentation(
        rotate=True, tilt=0.06, scale=(0.8, 1.25), shift=0.1, jitter=0.01, plain_epochs=49
    ),
    Training(
        epochs=250,
        batch_size=32,
        decay_rate=0.7,
        decay_samples=200_000,
        bn_ramp_samples=200_000,
        label_smoothing=0.2,
    ),
)
MFNET_SHAPENET = Recipe(
    "paper",
    MFNetConfig(num_neighbors=40, num_heads=2, edge_widths=(32, 128), coordinate_widths=(16, 128)),
    WholeShapes(num_points=2048, test_points=3000),
    Inputs(),
    Augmentation(),
    Training(
        epochs=200,
        batch_size=16,
        learning_rate=5e-3,
        decay_samples=337_620,
        bn_ramp_samples=675_240,
    ),
    train_splits=("train", "val"),
)
_RANDLANET = Training(
    epochs=100,
    learning_rate=1e-2,
    decay_rate=0.98,
    min_learning_rate=0.0,
    bn_ramp_samples=0,
    class_weights="inverse",
)
MFNET_S3DIS = holding_out(
    Recipe(
        "paper",
        MFNetSConfig(),
        NearestCrops(num_points=40960),
        Inputs(("xyz", "rgb"), "centered"),
        Augmentation(),
        _RANDLANET,
    ),
    "Area_5",
).replace(batch_size=6, decay_samples=3000)
MFNET_SEMANTIC3D = Recipe(
    "paper",
    MFNetSConfig(num_neighbors=16, num_centers=8),
    NearestCrops(
        num_points=65536,
        cell_size=0.06,
        crops_per_epoch=2000,
        favor_rare=True,
        vote_smoothing=0.98,
        vote_threshold=3.5,
    ),
    Inputs(("xyz", "rgb"), "scanner"),
    Augmentation(
        rotate=True,
        scale=(0.8, 1.2),
        scale_each_axis=True,
        mirror=True,
        jitter=0.001,
        augment_graph=False,
        augment_votes=True,
    ),
    _RANDLANET,
    test_splits=("val",),
).replace(batch_size=4, decay_samples=2000)

PAPER = {
    ("s3dis", "pointmtl"): POINTMTL_S3DIS,
    ("scannet", "pointmtl"): POINTMTL_SCANNET,
    ("shapenet_part", "pointmtl"): POINTMTL_SHAPENET,
    ("modelnet40", "pointmtl"): POINTMTL_MODELNET40,
    ("modelnet40", "mfnet"): MFNET_MODELNET40,
    ("shapenet_part", "mfnet"): MFNET_SHAPENET,
    ("s3dis", "mfnet"): MFNET_S3DIS,
    ("semantic3d", "mfnet"): MFNET_SEMANTIC3D,
}
"""The eight pairs of dataset and model that the papers report."""

FOLDS = {"s3dis": AREAS}
"""For a benchmark that is cross-validated, the splits that may each be held out."""


def paper_for(dataset: str, paper: str, or_other: bool = False) -> Recipe | None:
    """The recipe of one paper for a dataset or, if that has none and `or_other`, the other's."""
    others = (recipe for (name, _), recipe in PAPER.items() if or_other and name == dataset)
    return PAPER.get((dataset, paper)) or next(others, None)
