"""PointMTL's settings."""

from dataclasses import dataclass
from typing import Literal

from pointmtl_tf.config.network import Changes, PaperNetwork
from pointmtl_tf.config.settings import setting
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError


@dataclass(frozen=True)
class PointMTLConfig(PaperNetwork):
    """PointMTL; the defaults are those of S3DIS."""

    SIZES = frozenset(
        {"width_multiplier", "level_sizes", "sic_points", "geometry_values", "head_dropout"}
    )

    kind: str = "pointmtl"
    level_sizes: tuple[int, ...] = setting((1024, 256, 64, 32), "Centres at each level.", 1)
    num_transforms: int = setting(3, "Transforms beside the identity; M in the paper.", 0, 6)
    gsf: bool = setting(True, "Use global spatial fusion (GSF).")
    sic: Literal["hsic", "euclidean", "cosine", "none"] = setting(
        "hsic", "The similarity that the spatial independence criterion (SIC) penalises."
    )
    lambda_sic: float = setting(0.6, "Weight of the SIC loss; 0 removes the term.", 0)
    sic_points: int = setting(512, "Points of each cloud that SIC compares; 0 for all.", 0)
    sampler: Literal["fps", "random"] = setting("fps", "How centres are chosen.")
    aggregation: Literal["gff", "sum", "concat", "gated"] = setting(
        "gff", "How branches are merged; gff is Eq. 7."
    )
    geometry_values: bool = setting(False, "Pool a code of relative position with the features.")
    head_dropout: float = setting(0.5, "Share of the head's channels that training drops.", 0, 0.9)

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.level_sizes
        if not 1 <= len(sizes) <= 4 or list(sizes) != sorted(sizes, reverse=True):
            raise UserError(f"level_sizes must be one to four sizes, largest first; got {sizes}.")
        if self.sic_points == 1:
            raise UserError("sic_points must be 0 (all points) or at least 2; got 1.")

    def for_modern_recipe(self, task: str) -> Changes:
        by_task: dict[str, Changes] = {
            "scene": {"level_sizes": (4096, 1024, 256, 64)},
            "shape": {"head_dropout": 0.1},
        }
        return {"geometry_values": True, **by_task.get(task, {})}

    def for_own_data(self, data: Manifest) -> Changes:
        return {"level_sizes": PointMTLConfig.level_sizes} if data.task == "scene" else {}

    def for_sample(self) -> Changes:
        sizes = (128, 64, 40, 16)[: len(self.level_sizes)]
        return super().for_sample() | {"level_sizes": sizes, "sic_points": 128}

    def check_sizes(self, num_points: int) -> None:
        if self.level_sizes[0] > num_points:
            raise UserError(f"level_sizes {self.level_sizes} exceed num_points ({num_points}).")
        super().check_sizes(num_points)

    def fewest_searched(self, num_points: int) -> int:
        return min((num_points, *self.level_sizes[:-1]))

    def notes(self) -> list[str]:
        found = [
            "Layer widths, ELU and batch norm follow GACNet; the paper gives none.",
            "An MTL unit is added to a layer that pools features and offsets by maximum.",
            "Attention (Eq. 4) is a softmax over neighbours for each channel.",
        ]
        if not self.num_transforms:
            return found
        found.append(
            "Branches share their centres and search their own coordinates, which start near "
            "the input's. Gates (Eq. 6, 8) are a softmax over branches for each channel."
        )
        if self.gsf:
            found.append("GSF is pointwise, and joins Eq. 7 as one more gated branch.")
        if self.lambda_sic and self.sic != "none":
            rows = f"{self.sic_points} random points" if self.sic_points else "all points"
            found.append(
                f"SIC ({self.sic}) compares {rows} of each cloud, standardised, with a kernel "
                "variance equal to the channel count, over all pairs of Eq. 11 as printed."
            )
        return found
