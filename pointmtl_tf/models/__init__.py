"""The networks of the two papers, as Keras models."""

from pointmtl_tf.config import ModelConfig
from pointmtl_tf.models.mfnet import MFNet
from pointmtl_tf.models.mfnet_s import MFNetS
from pointmtl_tf.models.network import Network
from pointmtl_tf.models.pointmtl import PointMTL

__all__ = ["MFNet", "MFNetS", "Network", "PointMTL", "build_model"]


def build_model(
    config: ModelConfig, task: str, num_classes: int, num_categories: int = 0
) -> Network:
    """The network that `config` describes."""
    kinds: dict[type, type[Network]] = {cls.CONFIG: cls for cls in (PointMTL, MFNet, MFNetS)}
    return kinds[type(config)](config, task, num_classes, num_categories)
