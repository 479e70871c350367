"""Lite's settings, and its defaults for each kind of data."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from pointmtl_tf.config.network import Changes, NetworkSettings
from pointmtl_tf.config.settings import setting
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError

_ROOM_CELL = 0.08
_OUTDOOR_CELL = 0.15  # Scans with a coarser grid have no floor to measure heights from.
_OUTDOORS = {
    "frame": "centered",
    "overhead": True,
    "slices": 3,
    "relief": 0.3,
    "tilt": 0.02,
    "thinning": 8.0,
    "jitter": 0.02,
    "blur": 0.3,
}
_WIDER = 1.25  # Sliced cells keep more points, so they can be wider.
_SCALE = ("cell_size", "slices", "unit", "frame", "relative_intensity")


@dataclass(frozen=True)
class LiteSettings(NetworkSettings):
    """Lite; the defaults are those for scenes."""

    RECIPE: ClassVar[str] = "modern"

    widths: tuple[int, ...] = setting((32, 64, 96, 128, 160), "Channels of each level.", 2)
    blocks: int = setting(2, "Blocks in each level but the first, which has one.", 1, 16)
    num_neighbors: int = setting(12, "Neighbours of each point, itself included.", 1, 256)
    overhead: bool = setting(False, "Each level's first block takes neighbours as seen from above.")

    def for_task(self, task: str) -> Changes:
        if task != "scene":
            return {"widths": (32, 64, 128, 192), "num_points": 1024, "features": ("normals",)}
        cells = {"sampling": "patches", "cell_size": _ROOM_CELL, "unit": _ROOM_CELL}
        return cells | {
            "num_points": 8192,
            "test_factor": 4,
            "frame": "floor",
            "features": ("height", "rgb"),
        }

    def for_modern_recipe(self, task: str) -> Changes:
        if task != "scene":
            return {}
        noises = {"scale": (0.8, 1.2), "jitter": 0.05, "jitter_clip": 0.2}
        return noises | {"batch_size": 2, "bn_momentum": 0.98, "frozen_bn": 0.25}

    def for_own_data(self, data: Manifest) -> Changes:
        length: Changes = {"min_steps": 2000, "most_minutes": 15}
        if data.task != "scene":
            return length
        outdoors = _OUTDOORS if _is_outdoors(data) else {}
        cell = data.grid or round(_cell(data) * (_WIDER if outdoors else 1), 4)
        sizes = {"unit": cell, "cell_size": cell, "jitter": 0.05}
        varied = {"thinning": 4.0, "outliers": 0.001, "relative_intensity": True}
        return length | {"epochs": 200} | sizes | varied | outdoors

    def features_for(
        self, data: Manifest, proposed: tuple[str, ...], available: Collection[str]
    ) -> tuple[str, ...]:
        kept = (name for name in proposed if not (_is_outdoors(data) and name == "height"))
        return (*kept, *["returns"] * ("returns" in available))

    def for_fine_tuning(self, source: Changes, own: Changes, available: Collection[str]) -> Changes:
        changes: Changes = {"learning_rate": 0.003, "min_steps": 1000}
        alike = all(source[name] == own[name] for name in ("frame", "sampling"))
        if alike and 0.1 < source["unit"] / own["unit"] < 10:
            changes |= {name: source[name] for name in _SCALE if name in source}
        if set(source["features"]) <= set(available):
            changes["features"] = source["features"]
        return changes

    def for_sample(self) -> Changes:
        return {"width_multiplier": 0.5}

    def check_sizes(self, num_points: int) -> None:
        if not 1 <= len(self.widths) <= 8:
            raise UserError(f"widths takes one to eight values; got {self.widths}.")

    def notes(self) -> list[str]:
        return ["Lite is this project's own network, after DeLA. It is in neither paper."]


def _is_outdoors(data: Manifest) -> bool:
    return data.task == "scene" and _cell(data) >= _OUTDOOR_CELL


def _cell(data: Manifest) -> float:
    return data.cell_size or data.grid or _ROOM_CELL
