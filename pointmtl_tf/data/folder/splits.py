"""What is held out for validation: whole files, or a strip of the only scan."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointmtl_tf.data import survey
from pointmtl_tf.data.folder.sources import SPLITS, Source
from pointmtl_tf.errors import UserError

MAX_TILE_POINTS = 4_000_000


class Piece(NamedTuple):
    """The part of a scan that becomes one stored cloud."""

    name: str
    split: str
    box: survey.Box


def hold_out_files(sources: list[Source], fraction: float, rng: np.random.Generator) -> None:
    """Moves whole files of each group to val, sparing where it can the last one with some id."""
    if not any(source.split == "train" for source in sources):
        raise UserError("All files are in val or test folders; there is none to train on.")
    if any(source.split == "val" for source in sources):
        return
    groups = defaultdict(list)
    for source in sources:
        if source.split == "train":
            groups[source.group].append(source)
    for members in groups.values():
        left = Counter(i for source in members for i in source.label_ids & source.labels.keys())
        wanted = min(max(1, round(fraction * len(members))), len(members) - 1)
        pool = [members[i] for i in rng.permutation(len(members))]
        for _ in range(wanted):
            spare = (s for s in pool if all(left[i] != 1 for i in s.label_ids))
            chosen = next(spare, pool[0])
            chosen.split = "val"
            left.subtract(chosen.label_ids)
            pool = [source for source in pool if source is not chosen]


def plan(source: Source, val_fraction: float | None) -> list[Piece]:
    """The pieces of a scan: a strip for validation if asked, and tiles if it is large."""
    scan = source.scan
    assert scan is not None
    boxes = {source.split: survey.EVERYWHERE}
    if val_fraction is not None:
        halves = survey.hold_out(scan, val_fraction)
        if halves is None:
            raise UserError(f"{source.path} is too small to cut for validation; add another scan.")
        boxes = dict(zip(("train", "val"), halves, strict=True))
    tiles = [
        (s, tile) for s, box in boxes.items() for tile in survey.tiles(scan, box, MAX_TILE_POINTS)
    ]
    if len(tiles) == 1:
        return [Piece(source.name, *tiles[0])]
    return [Piece(f"{source.name}/piece_{i}", *tile) for i, tile in enumerate(tiles, 1)]


def by_split(items: Sequence[Source | Piece]) -> dict[str, tuple[str, ...]]:
    """The manifest's splits."""
    splits = {s: tuple(item.name for item in items if item.split == s) for s in SPLITS.values()}
    return {split: names for split, names in splits.items() if names}
