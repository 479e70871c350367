"""Generated objects with parts, in random proportions."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pointmtl_tf.data import geometry
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.data.samples.surfaces import Surface, ball, block, legs, panel, scatter, tube

Parts = list[list[Surface]]
_POINTS = 2048


def modelnet40(rng: np.random.Generator) -> tuple[list[Cloud], Manifest]:
    """Seven classes, with 28 training and 9 test shapes of each."""
    classes = ("airplane", "bottle", "chair", "cone", "lamp", "laptop", "table")
    shapes, splits = _shapes(classes, {"train": 28, "test": 9}, rng)
    shapes = [dataclasses.replace(shape, labels=None) for shape in shapes]
    return shapes, Manifest("modelnet40", "shape", classes, splits, tuple(range(len(classes))))


def shapenet_part(rng: np.random.Generator) -> tuple[list[Cloud], Manifest]:
    """Six categories, with 30 training, 4 validation and 10 test shapes of each."""
    kinds = ("airplane", "chair", "lamp", "laptop", "rocket", "table")
    shapes, splits = _shapes(kinds, {"train": 30, "val": 4, "test": 10}, rng)
    classes: list[str] = []
    categories = {}
    for kind in kinds:
        count = len(_MAKERS[kind](1, 1, 1))
        categories[kind] = tuple(range(len(classes), len(classes) + count))
        classes += [f"{kind}_{i + 1}" for i in range(count)]
    parts = [np.array(labels, np.int16) for labels in categories.values()]
    shapes = [dataclasses.replace(s, labels=parts[s.category or 0][s.labels]) for s in shapes]
    label_ids = tuple(range(len(classes)))
    return shapes, Manifest("shapenet_part", "part", tuple(classes), splits, label_ids, categories)


def _shapes(
    kinds: tuple[str, ...], sizes: dict[str, int], rng: np.random.Generator
) -> tuple[list[Cloud], dict[str, tuple[str, ...]]]:
    by_split = {
        split: [
            _shape(f"{split}/{kind}_{number + 1:04d}", kind, category, rng)
            for number in range(size)
            for category, kind in enumerate(kinds)
        ]
        for split, size in sizes.items()
    }
    splits = {split: tuple(shape.name for shape in shapes) for split, shapes in by_split.items()}
    return [shape for shapes in by_split.values() for shape in shapes], splits


def _shape(name: str, kind: str, category: int, rng: np.random.Generator) -> Cloud:
    """Points in random order, labelled by part from 0."""
    parts = _MAKERS[kind](*rng.uniform(0.7, 1.3, 3))
    areas = np.array([sum(surface.area for surface in part) for part in parts])
    counts = 64 + rng.multinomial(_POINTS - 64 * len(parts), areas / areas.sum())
    scattered = [scatter(part, count, rng) for part, count in zip(parts, counts, strict=True)]
    xyz, normals = map(np.concatenate, zip(*scattered, strict=True))
    labels = np.repeat(np.arange(len(parts), dtype=np.int16), counts)
    normals = geometry.facing_out(normals, xyz)
    shape = Cloud(name, rng.normal(xyz, 0.003), normals=normals, labels=labels, category=category)
    return geometry.as_shape(shape.take(rng.permutation(_POINTS)))


def _airplane(a: float, b: float, c: float) -> Parts:
    return [
        block((0, 0, 0), (2 * a, 0.2, 0.2)),
        [panel((0.1, side * (0.1 + 0.4 * b), 0), (0.4, 0.8 * b, 0)) for side in (-1, 1)],
        [panel((0.15 - a, 0, 0.1 + 0.2 * c), (0.3, 0, 0.4 * c))],
        [ball((0.25, side * 0.45 * b, -0.1), 0.09) for side in (-1, 1)],
    ]


def _bottle(a: float, b: float, c: float) -> Parts:
    body = [tube((0, 0, 0), 0, 0, 0.2 * a), tube((0, 0, 0), b, 0.2 * a)]
    return [body, [tube((0, 0, b), 0.2, 0.2 * a, 0.06), tube((0, 0, b + 0.2), 0.3 * c, 0.06)]]


def _chair(a: float, b: float, c: float) -> Parts:
    return [
        [panel((-0.25 * a, 0, 0.45 * b + 0.25 * c), (0, 0.5, 0.5 * c))],
        [panel((0, 0, 0.45 * b), (0.5 * a, 0.5, 0))],
        legs(0.5 * a, 0.5, 0.45 * b, 0.02),
    ]


def _cone(a: float, b: float, c: float) -> Parts:
    return [[tube((0, 0, 0), b, 0.4 * a, 0.03 * c)], [tube((0, 0, 0), 0, 0, 0.4 * a)]]


def _lamp(a: float, b: float, c: float) -> Parts:
    return [
        [tube((0, 0, 0), 0, 0, 0.2 * a)],
        [tube((0, 0, 0.9 * b), 0.3, 0.3 * c, 0.12 * c)],
        [tube((0, 0, 0), 0.9 * b + 0.1, 0.02)],
    ]


def _laptop(a: float, b: float, c: float) -> Parts:
    return [
        [panel((0, 0, 0), (0.7 * a, b, 0))],
        [panel((-0.35 * a, 0, 0.35 * c), (0, b, 0.7 * c))],
    ]


def _rocket(a: float, b: float, c: float) -> Parts:
    radius, fin = 0.12 * a, 0.25 * c
    reach = radius + fin / 2
    fins = [panel((side * reach, 0, 0.15), (fin, 0, 0.3)) for side in (-1, 1)]
    fins += [panel((0, side * reach, 0.15), (0, fin, 0.3)) for side in (-1, 1)]
    return [[tube((0, 0, 0), 1.5 * b, radius)], fins, [tube((0, 0, 1.5 * b), 0.4, radius, 0)]]


def _table(a: float, b: float, c: float) -> Parts:
    return [[panel((0, 0, 0.7 * c), (1.3 * a, 0.8 * b, 0))], legs(1.2 * a, 0.7 * b, 0.7 * c, 0.03)]


# Each takes three proportions near 1.
_MAKERS: dict[str, Callable[[float, float, float], Parts]] = {
    "airplane": _airplane,
    "bottle": _bottle,
    "chair": _chair,
    "cone": _cone,
    "lamp": _lamp,
    "laptop": _laptop,
    "rocket": _rocket,
    "table": _table,
}
