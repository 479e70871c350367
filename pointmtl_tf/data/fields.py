"""The inputs that a network can take: one row for each, which is all that a new one needs."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable

import numpy as np

from pointmtl_tf.data import geometry
from pointmtl_tf.data.cloud import Cloud


@dataclasses.dataclass(frozen=True)
class Field:
    """An input feature.

    Attributes:
        name: Its name in `--features`, in a `Cloud` and in an export.
        width: Its channels.
        dtype: How it is stored.
        make: Computes it for a cloud that lacks it.
        needs: The fields of users' files that `make` reads, in `Cloud.extras`.
        positional: It is taken from each sample's framed coordinates, and never stored.
        divisor: What the network's input is divided by.
        ranged: The network sees its range in the training data as 0 to 1.
        direction: It turns with the points.
        droppable: Training may set it to 0, which then means that a scan lacks it.
        dropped_with: Training drops it whenever it drops that field, and only then.
        automatic: It is used on users' data that has it, unless `--features` says otherwise.
        is_filler: Whether values of it look like what a converter writes where it has none.
    """

    name: str
    width: int = 1
    dtype: str = "<f4"
    make: Callable[[Cloud], np.ndarray] | None = None
    needs: tuple[str, ...] = ()
    positional: bool = False
    divisor: float = 1.0
    ranged: bool = False
    direction: bool = False
    droppable: bool = False
    dropped_with: str = ""
    automatic: bool = False
    is_filler: Callable[[np.ndarray], bool] = lambda values: False

    @property
    def drop_group(self) -> str:
        """The same for fields that are dropped together."""
        return self.dropped_with or self.name

    @property
    def served_as(self) -> np.dtype:
        """Its type in a request to an export."""
        return np.dtype("u1" if self.dtype == "u1" else "f4")


def _returns(cloud: Cloud) -> np.ndarray:
    """Whether each point is its pulse's last echo, one of several, and the first."""
    number, count = cloud.extras["return_number"], cloud.extras["number_of_returns"]
    return (np.hstack([number >= count, count > 1, number <= 1]) & (count > 0)).astype(np.uint8)


def _is_flag(values: np.ndarray) -> bool:
    return bool(np.isin(values, (values.min(), values.max())).all())


def _are_all_single(returns: np.ndarray) -> bool:
    return not returns[:, 1].any()


_ECHO = ("return_number", "number_of_returns")
_ROWS = (
    Field("xyz", 3, positional=True),
    Field("height", positional=True),
    Field("rgb", 3, "u1", divisor=255, droppable=True, automatic=True),
    Field("intensity", ranged=True, droppable=True, automatic=True, is_filler=_is_flag),
    Field("normals", 3, direction=True, droppable=True, dropped_with="rgb", automatic=True),
    Field("shape_values", 6, "<f2", make=lambda cloud: geometry.shape_values(cloud.xyz)),
    Field("returns", 3, "u1", _returns, _ECHO, droppable=True, is_filler=_are_all_single),
)
TABLE = {row.name: row for row in _ROWS}
_RESERVED = {
    *TABLE,
    "augment",
    "category",
    "floor",
    "labels",
    "projection",
    "seed",
    "source_labels",
}
_ESCAPE = "file_"


def get(name: str) -> Field:
    """The row of that name or, for any other numeric field of users' files, a plain one."""
    return TABLE.get(name) or Field(name, ranged=True, droppable=True)


def spelt(name: str) -> str:
    """A typed name in lower case, with underscores for all else."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower().removeprefix("scalar_")).strip("_")


def feature_name(column: str) -> str:
    """The name by which a field of a file is a feature; one of our own names gains `file_`."""
    name = spelt(re.sub(r"[(\[].*", "", column))
    return _ESCAPE + name if name in _RESERVED or not name[:1].isalpha() else name


def in_file(columns: Iterable[str], wanted: Collection[str] | None = None) -> dict[str, str]:
    """For the `wanted` features, or all, the file's own name of each that its `columns` supply."""
    names = {feature_name(column): column for column in reversed(list(columns))}
    return {name: names[name] for name in reversed(names) if wanted is None or name in wanted}


def renamed(cloud: Cloud, names: dict[str, str]) -> Cloud:
    """A cloud as it was read, with its extras under the feature names of `in_file`."""
    extras = {name: cloud.extras[own] for name, own in names.items() if own in cloud.extras}
    return dataclasses.replace(cloud, extras=extras)


def sources(names: Iterable[str]) -> list[str]:
    """The entries of `Cloud.extras` from which these features come."""
    return [source for name in names for source in (get(name).needs if name in TABLE else [name])]


def with_sources(names: Collection[str]) -> list[str]:
    """These features and their `sources`: all that a model reads of a cloud."""
    return [*names, *sources(names)]


def available(stored: Collection[str]) -> set[str]:
    """The features that clouds with these arrays can supply."""
    made = (row for row in _ROWS if row.positional or (row.make and set(row.needs) <= set(stored)))
    return {*stored, *(row.name for row in made)}


def completed(cloud: Cloud, names: Iterable[str]) -> Cloud:
    """The cloud with those of these features that it lacks and can supply."""
    arrays = cloud.point_arrays()
    rows = [get(name) for name in names if name not in arrays and name in available(arrays)]
    return cloud.with_arrays({row.name: row.make(cloud) for row in rows if row.make})
