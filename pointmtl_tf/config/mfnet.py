"""The settings of MFNet and MFNet-S."""

from dataclasses import dataclass
from typing import ClassVar

from pointmtl_tf.config.network import Changes, PaperNetwork
from pointmtl_tf.config.settings import setting
from pointmtl_tf.data.cloud import Manifest

GAPNET = {
    "coordinate_channel": False,
    "rbf": False,
    "spp": False,
    "senet": False,
    "score_relu": True,
}
"""The settings that turn MFNet or MFNet-S into its GAPNet baseline."""


@dataclass(frozen=True)
class MFELSettings(PaperNetwork):
    """What MFNet and MFNet-S share. With all four modules off, each is its GAPNet baseline."""

    PAPER = "mfnet"
    SIZES = frozenset({"width_multiplier", "level_widths", "edge_xyz"})
    FRAME: ClassVar[str]

    num_heads: int = setting(4, "Attention heads; h in the paper.", 1, 64)
    num_centers: int = setting(40, "RBF centres; t in the paper.", 1, 4096)
    coordinate_channel: bool = setting(True, "Aggregate the coordinate channel (Eq. 4-5).")
    rbf: bool = setting(True, "Use the RBFLayer.")
    spp: bool = setting(True, "Use the spatial position perceptron.")
    senet: bool = setting(True, "Use the SENet block.")
    score_relu: bool = setting(False, "Rectify both attention scores, as GAPNet does.")

    @property
    def name(self) -> str:
        return "gapnet" if GAPNET.items() <= self.values().items() else "mfnet"

    def notes(self) -> list[str]:
        rbf = ["Eq. 8 is a softmax with learned widths, and Eq. 9 a mean over points."] * self.rbf
        return [
            "Attention (Eq. 2) is a softmax over neighbours.",
            *rbf,
            f"What the paper leaves out of the network and recipe follows {self.FRAME}.",
        ]


@dataclass(frozen=True)
class MFNetConfig(MFELSettings):
    """MFNet for shapes and parts; the defaults are those of ModelNet40."""

    FRAME = "GAPNet"

    kind: str = "mfnet"
    num_neighbors: int = setting(20, "Neighbours of each point, itself included.", 1, 256)
    edge_widths: tuple[int, ...] = setting((16,), "C1 of each MFEL.", 1)
    coordinate_widths: tuple[int, ...] = setting((16,), "C2 of each MFEL.", 1)


@dataclass(frozen=True)
class MFNetSConfig(MFELSettings):
    """MFNet-S for scenes; the defaults are those of S3DIS."""

    FRAME = "RandLA-Net, with graphs in xyz"

    kind: str = "mfnet_s"
    num_neighbors: int = setting(32, "Neighbours of each point, itself included.", 1, 256)
    num_heads: int = setting(2, "Attention heads; h in the paper.", 1, 64)
    num_centers: int = setting(13, "RBF centres; t in the paper.", 1, 4096)
    level_widths: tuple[int, ...] = setting(
        (16, 64, 128, 256), "Base width of each level; a level keeps a quarter of its points.", 2
    )
    edge_xyz: bool = setting(False, "Give each edge its offset in xyz, as RandLA-Net does.")

    def for_modern_recipe(self, task: str) -> Changes:
        return {"edge_xyz": True, "features": ("height", "rgb", "shape_values")}

    def for_own_data(self, data: Manifest) -> Changes:
        return {"num_centers": max(2, len(data.classes))}

    def fewest_searched(self, num_points: int) -> int:
        return num_points // 4 ** (len(self.level_widths) - 1)
