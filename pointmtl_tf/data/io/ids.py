"""The labels that a file has, and where a labelled copy puts new ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointmtl_tf.data.io import bulk, roles
from pointmtl_tf.data.io.reading import NO_LABEL
from pointmtl_tf.errors import UserError

CONFIDENCE_NAMES = ("predicted_confidence", "confidence")  # With both, the first is a copy's.
_ALL_BITS = 2**32 - 1  # An unsigned -1, which stands for "none".


@dataclass(frozen=True)
class Prediction:
    """The two columns that a copy gains.

    Attributes:
        labels: `[R]` int32, for every row of the file.
        confidence: `[R]` float32.
        names: Their names.
        replaced: The file's columns that give way to them.
    """

    labels: np.ndarray
    confidence: np.ndarray
    names: tuple[str, str]
    replaced: frozenset[str]

    def added_to(self, columns: roles.Columns) -> dict[str, np.ndarray]:
        """`columns`, ending in these two."""
        kept = {name: values for name, values in columns.items() if name not in self.replaced}
        return kept | dict(zip(self.names, (self.labels, self.confidence), strict=True))


def field(path: Path, columns: roles.Columns, asked: str | None = None) -> str | None:
    """The column that is `asked` for, or else the first of a usual name that holds ids."""
    if asked is None:
        usual = [name for name in roles.candidates(columns, "label") if _holds_ids(columns[name])]
        if len(usual) > 1 and is_label(usual[0]) and len(set(map(roles.plain, usual[:2]))) == 1:
            raise UserError(f"{path} has labels in {usual[0]!r} and {usual[1]!r}; rename one.")
        return usual[0] if usual else None
    name = roles.find(columns, asked)
    if name is None:
        raise UserError(f"{path} has no field {asked!r}, only {', '.join(columns)}.")
    return name


def whole_ids(path: Path, name: str, values: np.ndarray, before: int = 0) -> np.ndarray:
    """Ids as int64, with `NO_LABEL` where one is missing; `before` points precede them."""
    if values.dtype.kind not in "fiub":
        raise UserError(f"{path}: {name} must hold numbers, got {values.dtype}.")
    if np.can_cast(values.dtype, np.int32):
        return values.astype(np.int64)
    ids = values.astype(np.float64)
    ids[np.isnan(ids) | (ids == _ALL_BITS)] = NO_LABEL
    wrong = np.flatnonzero((ids != ids.round()) | (ids < NO_LABEL) | (ids >= 2**31))
    if len(wrong):
        got = f"{ids[wrong[0]]:g}" if np.isfinite(ids[wrong[0]]) else "no number"
        raise UserError(
            f"{path}, point {before + wrong[0] + 1}: {name} must be a whole number of 32 bits, "
            f"got {got}."
        )
    return ids.astype(np.int64)


def check_shapes(path: Path, count: int, labels: np.ndarray, confidence: np.ndarray) -> None:
    """Refuses labels that are not one for each of `count` points."""
    if not labels.shape == confidence.shape == (count,):
        raise UserError(
            f"{path} has {count:,} points, but labels have shape {labels.shape} and confidence "
            f"{confidence.shape}."
        )


def for_rows(
    labels: np.ndarray, confidence: np.ndarray, placed: np.ndarray | None, own: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Labels and confidence for all rows, from those of the rows that are `placed` (None is all).

    A row that gets no label keeps its `own`, or else has 0; its confidence is 0.
    """
    if placed is not None:
        given, scores = labels, confidence
        labels, confidence = np.full(len(placed), NO_LABEL), np.zeros(len(placed), np.float32)
        labels[placed], confidence[placed] = given, scores
    kept = labels == NO_LABEL
    if kept.any():
        labels = np.where(kept, 0 if own is None else np.where(own == NO_LABEL, 0, own), labels)
        confidence = np.where(kept, 0, confidence)
    return labels.astype(np.int32, copy=False), confidence.astype(np.float32, copy=False)


def prediction(
    path: Path,
    columns: roles.Columns,
    others: Iterable[str],
    asked: str | None,
    placed: np.ndarray | None,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> Prediction:
    """What a copy gains. Only labels and an earlier prediction give way; other fields stay.

    Its names differ from those of `columns`, and of `others` that the file holds.
    """
    name = field(path, columns, asked)
    own = None if name is None else whole_ids(path, name, columns[name])
    replaced = set()
    if name and own is not None and is_label(name) and not _are_point_numbers(own):
        replaced.add(name)
        *_, before, last = columns
        if before == name and _is_confidence(last, columns[last]):
            replaced.add(last)
    names = free_names(name for name in (*columns, *others) if name not in replaced)
    return Prediction(*for_rows(labels, confidence, placed, own), names, frozenset(replaced))


def is_label(name: str) -> bool:
    """Whether a column has a name that copies give their labels."""
    return roles.plain(name) in ("label", "predictedlabel")


def free_names(taken: Iterable[str]) -> tuple[str, str]:
    """`label` and `confidence`, each with a prefix if the file uses the name for something else."""
    taken = list(taken)
    label, confidence = (
        roles.unused(f"predicted_{name}", taken) if roles.find(taken, name) else name
        for name in ("label", "confidence")
    )
    return label, confidence


def _holds_ids(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind in "iub"
    known = values[~np.isnan(values)]
    some = known[bulk.rows(len(known))]
    return 2 * int(np.count_nonzero(np.isfinite(some) & (some == some.round()))) >= len(some)


def _are_point_numbers(ids: np.ndarray) -> bool:
    top = ids[:1000]
    return len(top) > 20 and len(np.unique(top)) == len(top)


def _is_confidence(name: str, values: np.ndarray) -> bool:
    named = roles.plain(name) in map(roles.plain, CONFIDENCE_NAMES)
    return named and values.dtype.kind == "f" and bool(((values >= 0) & (values <= 1)).all())
