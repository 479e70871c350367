"""Generated rooms and streets.

Furniture is built from the same flat panels as the room, at overlapping heights and in random
colours. A point's own values therefore say little: only the form around it gives its class.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from pointmtl_tf.data import geometry
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.data.samples.surfaces import Surface, block, legs, panel, scatter, sides

Sample = tuple[list[Cloud], Manifest]
_ROOM_CLASSES = ("ceiling", "floor", "wall", "table", "sofa", "bookcase")


class _Thing(NamedTuple):
    """An object of one class and colour, turned about z and then moved to `place`."""

    kind: str
    surfaces: list[Surface]
    points: int
    place: tuple[float, float] = (0.0, 0.0)
    angle: float = 0.0


def s3dis(rng: np.random.Generator) -> Sample:
    """Three rooms in each of six areas."""
    splits = {
        f"Area_{area}": tuple(f"Area_{area}/office_{room}" for room in (1, 2, 3))
        for area in range(1, 7)
    }
    rooms = [_scan(n, _room(rng), _ROOM_CLASSES, rng) for names in splits.values() for n in names]
    rooms = [dataclasses.replace(r, shape_values=geometry.shape_values(r.xyz)) for r in rooms]
    label_ids = tuple(range(len(_ROOM_CLASSES)))
    return rooms, Manifest("s3dis", "scene", _ROOM_CLASSES, splits, label_ids)


def _room(rng: np.random.Generator) -> list[_Thing]:
    width, depth, height = rng.uniform((4.0, 2.9, 2.4), (4.5, 3.3, 2.8))
    things = [
        _Thing("floor", [panel((0, 0, 0), (width, depth, 0))], 2200),
        _Thing("ceiling", [panel((0, 0, height), (width, depth, 0))], 2200),
        *(_Thing("wall", [w], 1100) for w in sides((0, 0, height / 2), (width, depth, height))),
    ]
    places = [(x * width / 3.2, y * depth / 4.2) for x in (-1, 0, 1) for y in (-1, 1)]
    kinds = rng.permutation(["table", "sofa", "bookcase"] * 2)
    for kind, place in zip(kinds, places, strict=True):
        points = {"table": 1100, "sofa": 1700, "bookcase": 1500}[kind]
        things.append(_Thing(kind, _furniture(kind, rng), points, place, rng.uniform(0, np.pi)))
    return things


def _furniture(kind: str, rng: np.random.Generator) -> list[Surface]:
    """A lone slab on legs, a solid block, or a stack of shelves, all on a like footprint."""
    width, depth = rng.uniform((0.7, 0.55), (0.9, 0.7))
    if kind == "sofa":
        height = rng.uniform(0.6, 1.3)
        return block((0, 0, height / 2), (width, depth, height))
    if kind == "table":
        levels = rng.uniform(0.5, 1.3, 1)
    else:
        levels = rng.uniform(0.3, 0.5) + rng.uniform(0.25, 0.32) * np.arange(4)
    slabs = [panel((0, 0, level), (width, depth, 0)) for level in levels]
    return [*slabs, *legs(width, depth, levels[-1], 0.001)]


def _scan(
    name: str, things: list[_Thing], classes: tuple[str, ...], rng: np.random.Generator
) -> Cloud:
    """Noisy points on `things`, in random order."""
    points, colours = [], []
    for thing in things:
        xyz, _ = scatter(thing.surfaces, thing.points, rng)
        cos, sin = np.cos(thing.angle), np.sin(thing.angle)
        points.append(xyz @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]] + (*thing.place, 0))
        colours.append(rng.normal(rng.uniform(90, 170, 3), 35, xyz.shape))
    labels = np.repeat([classes.index(t.kind) for t in things], [t.points for t in things])
    order = rng.permutation(len(labels))
    xyz, origin = geometry.from_corner(rng.normal(np.concatenate(points)[order], 0.003))
    rgb = np.concatenate(colours)[order].clip(0, 255).astype(np.uint8)
    return Cloud(name, xyz, origin, rgb=rgb, labels=labels[order].astype(np.int16))
