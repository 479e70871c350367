"""Simple surfaces, and random points on them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Vector = Sequence[float] | np.ndarray


class Surface(NamedTuple):
    """`at` maps `[N, 1]` uniform numbers u and v to points and their normals."""

    area: float
    at: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def panel(center: Vector, size: Vector) -> Surface:
    """An axis-aligned rectangle; its `size` is 0 along its normal."""
    normal = (np.asarray(size) == 0).astype(float)
    first, second = np.diag(size)[normal == 0]

    def at(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.asarray(center) + (u - 0.5) * first + (v - 0.5) * second
        return points, np.broadcast_to(normal, points.shape)

    return Surface(first.sum() * second.sum(), at)


def sides(center: Vector, size: Vector) -> list[Surface]:
    """The four upright faces of a box."""
    return [
        panel(center + sign * axis * size / 2, (1 - axis) * size)
        for axis in np.eye(3)[:2]
        for sign in (-1, 1)
    ]


def block(center: Vector, size: Vector) -> list[Surface]:
    """The sides and the top of a box."""
    top = panel((center[0], center[1], center[2] + size[2] / 2), (size[0], size[1], 0))
    return [*sides(center, size), top]


def tube(base: Vector, height: float, radius: float, top_radius: float | None = None) -> Surface:
    """The side of an upright cylinder or cone; with no height, a disc or ring."""
    top = radius if top_radius is None else top_radius
    slant = float(np.hypot(height, top - radius))

    def at(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        r = np.sqrt(radius**2 + v * (top**2 - radius**2))
        rise = v if top == radius else (r - radius) / (top - radius)
        ring = np.hstack([np.cos(2 * np.pi * u), np.sin(2 * np.pi * u)])
        normals = np.hstack([ring * height, np.full_like(u, radius - top)]) / slant
        return np.asarray(base) + np.hstack([ring * r, rise * height]), normals

    return Surface(np.pi * (radius + top) * slant, at)


def ball(center: Vector, radius: float) -> Surface:
    """A sphere."""

    def at(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = 2 * v - 1
        r = np.sqrt(1 - z**2)
        normals = np.hstack([r * np.cos(2 * np.pi * u), r * np.sin(2 * np.pi * u), z])
        return np.asarray(center) + radius * normals, normals

    return Surface(4 * np.pi * radius**2, at)


def legs(width: float, depth: float, height: float, radius: float) -> list[Surface]:
    """Four posts from the ground, just inside the corners of a centred rectangle."""
    x, y = width / 2 - radius, depth / 2 - radius
    return [tube((i * x, j * y, 0), height, radius) for i in (-1, 1) for j in (-1, 1)]


def scatter(
    surfaces: Sequence[Surface], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` points spread by area, and their normals."""
    areas = np.array([surface.area for surface in surfaces])
    counts = rng.multinomial(count, areas / areas.sum())
    points, normals = zip(
        *(surface.at(*rng.random((2, n, 1))) for surface, n in zip(surfaces, counts, strict=True)),
        strict=True,
    )
    return np.concatenate(points), np.concatenate(normals)
