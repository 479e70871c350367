"""The settings of a way to sample, with all that the rest of the package asks of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pointmtl_tf.config.network import Changes
from pointmtl_tf.config.settings import Settings, setting
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.errors import UserError

if TYPE_CHECKING:
    from pointmtl_tf.sampling.crop import Cover, Sampler


class Reach(NamedTuple):
    """How large a sample of a scene is.

    Attributes:
        halo: The context, around a tile, that labelling it needs.
        gap: The empty distance that makes a lone point of a sample a stray.
        side: If samples are bounded in x and y, their width.
        cell: If samples are `num_points` cells of a grid, its cell.
        slices: The layers into which that cell is cut.
    """

    halo: float
    gap: float
    side: float | None = None
    cell: float | None = None
    slices: int = 1

    def halo_at(self, density: float) -> float:
        """The halo for that many points a unit of area; few points to a cell make samples wide."""
        return self.halo * (max(1.0, density**-0.5 / self.cell) if self.cell else 1.0)


@dataclass(frozen=True)
class Sampling(Settings):
    """A way to cut clouds into network inputs. A subclass in `sampling/` is found by its `kind`.

    Attributes:
        OBJECTS: It suits objects, not scenes.
        GIVES_LENGTHS: Its crops have a `length`.
    """

    KINDS: ClassVar[dict[str, type["Sampling"]]] = {}
    OBJECTS: ClassVar[bool] = False
    GIVES_LENGTHS: ClassVar[bool] = False

    num_points: int = setting(4096, "Points that the network sees at a time.", 4, 1 << 20)
    kind: str = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Sampling.KINDS[cls.kind] = cls

    @staticmethod
    def named(kind: str) -> type["Sampling"]:
        """The subclass of that `kind`."""
        if kind not in Sampling.KINDS:
            raise UserError(f"sampling must be one of {', '.join(Sampling.KINDS)}; got {kind!r}.")
        return Sampling.KINDS[kind]

    def make_sampler(self, clouds: Sequence[Cloud], num_classes: int) -> "Sampler":
        """What draws training crops."""
        raise NotImplementedError

    def make_cover(self, cloud: Cloud, per_point: bool = True, votes: int = 1) -> "Cover":
        """The test crops of one cloud."""
        raise NotImplementedError

    def describe(self, per_point: bool) -> str:
        """The test protocol in words."""
        raise NotImplementedError

    def most_crops(self, per_point: bool) -> int | None:
        """The most crops that a plain pass makes of one cloud, if there is such a bound."""
        return None

    def reach(self) -> Reach | None:
        """For scenes, the size of a sample."""
        return None

    def for_modern_recipe(self, frame: str) -> Changes:
        """What the modern recipe changes besides."""
        return {}

    def for_own_data(self, data: Manifest) -> Changes:
        """Its sizes on data that is not a benchmark."""
        return {}

    def for_sample(self) -> Changes:
        """Its small form, for the generated samples."""
        return {}

    def for_any_order(self) -> Self:
        """Its form for users' files, whose points may be sorted."""
        return self

    def for_validation(self) -> Self:
        """Its form for drawing samples that are not varied."""
        return self

    def for_export(self) -> Self:
        """Its form for an export, which takes one sample at a time."""
        return self

    @property
    def points_in_test(self) -> int:
        """Points that the network sees at test time."""
        return self.num_points

    @property
    def votes(self) -> int:
        """Augmented passes whose vote is reported beside the plain pass."""
        return 0
