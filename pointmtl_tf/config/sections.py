"""The settings that do not depend on the network or on the way to sample."""

from dataclasses import dataclass
from typing import Literal

from pointmtl_tf.config.settings import Settings, setting
from pointmtl_tf.data import fields
from pointmtl_tf.errors import UserError


@dataclass(frozen=True)
class Inputs(Settings):
    """How raw points become coordinates and features."""

    features: tuple[str, ...] = setting(
        (), f"Input features, in order: {', '.join(fields.TABLE)}, or any field of your files."
    )
    frame: Literal["ball", "centered", "floor", "lowest", "scanner"] = setting(
        "ball",
        "ball scales a sample into the unit ball and centered subtracts its mean. The others "
        "centre xy, and take z from the cloud's floor, the sample's lowest point, or as scanned.",
    )
    unit: float = setting(1.0, "Length, in the data's units, that the network sees as 1.", 1e-6)
    relative_intensity: bool = setting(
        False, "Standardise intensity within each sample, so that no sensor's scale matters."
    )
    ranges: tuple[tuple[str, float, float], ...] = ()
    """Fields whose values in the training data, from low to high, the network sees as 0 to 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "features", tuple(map(fields.spelt, self.features)))

    @property
    def arrays(self) -> tuple[str, ...]:
        """The arrays of a cloud that the features need, beside `xyz`."""
        return tuple(name for name in self.features if not fields.get(name).positional)

    @property
    def droppable(self) -> tuple[str, ...]:
        """Those that `drop_features` acts on. Without a range, 0 is a value like any other."""
        ranged = [name for name, _, _ in self.ranges]
        rows = map(fields.get, self.arrays)
        return tuple(r.name for r in rows if r.droppable and (not r.ranged or r.name in ranged))


@dataclass(frozen=True)
class Augmentation(Settings):
    """Random changes to training samples; z is up."""

    augment_share: float = setting(1.0, "Share of samples that are augmented.", 0, 1)
    rotate: bool = setting(False, "Rotate by any angle about z.")
    tilt: float = setting(0.0, "Deviation of a small rotation about each axis, in radians.", 0, 1)
    relief: float = setting(
        0.0, "Typical slope of the random terrain that a scene is laid on.", 0, 2
    )
    scale: tuple[float, ...] = setting((1.0, 1.0), "Smallest and largest scale.", 0.01)
    scale_each_axis: bool = setting(False, "Draw a scale for each axis.")
    mirror: bool = setting(False, "Mirror x in half of the samples.")
    shift: float = setting(0.0, "Largest shift along each axis.", 0)
    jitter: float = setting(0.0, "Deviation of the noise on each coordinate.", 0)
    jitter_clip: float = setting(0.05, "Largest noise on each coordinate.", 0)
    blur: float = setting(
        0.0, "Most noise of a poor sensor in x and y, in point spacings; z gets a third.", 0, 2
    )
    outliers: float = setting(
        0.0, "Share of points that are thrown up or down, and left out of the loss.", 0, 0.5
    )
    drop_features: float = setting(
        0.0, "Share of samples that lose each field, such as colour.", 0, 1
    )
    plain_epochs: int = setting(0, "Last epochs that are not augmented.", 0)
    augment_graph: bool = setting(True, "Search neighbours among the augmented points.")
    augment_votes: bool = setting(False, "Augment test crops too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.scale) != 2:
            raise UserError(f"scale takes two numbers, such as 0.8,1.25; got {self.scale}.")


@dataclass(frozen=True)
class Training(Settings):
    """The loss, the optimizer and their schedules. Periods count samples, not updates."""

    epochs: int = setting(50, "Passes over the training samples.", 1)
    max_steps: int | None = setting(None, "Train for this many updates instead of --epochs.", 1)
    min_steps: int = setting(0, "Fewest updates, where --epochs of a small set are too few.", 0)
    minutes: float | None = setting(
        None, "Train for this long instead of --epochs, with the schedule fitted to it.", 0.01
    )
    most_minutes: float | None = setting(
        None, "Shorten the schedule if its pace shows that it would take longer.", 0.01
    )
    batch_size: int = setting(8, "Samples in one update, over all devices.", 1, 65536)
    num_devices: int = setting(1, "GPUs that share each batch, over all hosts.", 1, 1024)
    accumulate: int = setting(
        1, "Run each batch in this many parts, to save memory; batch norm sees one part.", 1
    )
    optimizer: Literal["adam", "adamw", "muon", "lamb"] = setting("adam", "The optimizer.")
    learning_rate: float = setting(1e-3, "Initial learning rate.", 0)
    weight_decay: float = setting(0.0, "Decoupled decay of kernels, for all but adam.", 0)
    clip_norm: float = setting(0.0, "Largest global gradient norm; 0 for no limit.", 0)
    schedule: Literal["staircase", "cosine"] = setting("staircase", "Learning-rate schedule.")
    decay_rate: float = setting(0.5, "Factor of each stair.", 0, 1)
    decay_samples: int = setting(300_000, "Samples in each stair.", 1)
    min_learning_rate: float = setting(1e-5, "Floor of the learning rate.", 0)
    bn_momentum: float = setting(0.99, "Batch-norm momentum, or the top of its ramp.", 0, 1)
    bn_ramp_samples: int = setting(
        300_000, "Momentum starts at 0.5 and halves its gap to 1 at this period; 0 for no ramp.", 0
    )
    frozen_bn: float = setting(
        0.0, "Last share of training in which batch norm keeps to its moving statistics.", 0, 1
    )
    sync_bn: bool = setting(False, "Share batch-norm statistics between devices (not compiled).")
    label_smoothing: float = setting(0.0, "Share of each label spread over all classes.", 0, 1)
    within_category: bool = setting(
        False, "For parts, the loss chooses among those of the shape's category alone."
    )
    class_weights: Literal["none", "cube_root", "inverse"] = setting(
        "none", "cube_root: (largest count / count)^(1/3). inverse: 1 / (share + 0.02)."
    )
    average_weights: float = setting(
        0.0, "Keep the mean weights of this last share of training as the result.", 0, 1
    )
    precision: Literal["float32", "mixed", "mixed_bfloat16", "mixed_float16"] = setting(
        "float32", "Precision of features; mixed picks what suits the card."
    )
    seed: int = setting(0, "Seed of the weights, the samples and all noise.", 0, 2**31 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_steps and self.minutes:
            raise UserError("Give max_steps or minutes, not both.")
        if self.batch_size % (self.num_devices * self.accumulate):
            raise UserError(
                f"batch_size ({self.batch_size}) must be a multiple of num_devices times "
                f"accumulate ({self.num_devices} x {self.accumulate})."
            )
        if self.weight_decay and self.optimizer == "adam":
            raise UserError("weight_decay needs --optimizer=adamw, muon or lamb.")

    @property
    def part_size(self) -> int:
        """The samples that one device runs at a time."""
        return self.batch_size // (self.num_devices * self.accumulate)
