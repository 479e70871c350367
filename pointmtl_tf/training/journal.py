"""The part of a run's state that the host keeps."""

import dataclasses


@dataclasses.dataclass
class Journal:
    """What the host has counted so far; it is stored in each checkpoint.

    Attributes:
        step: Updates done.
        seconds: Time spent on them, without the call that compiled.
        timed_steps: The updates that `seconds` covers.
        averaged: Snapshots in the weight average.
        curve: For each interval, its last step, its rate and the means of `TERMS`.
        pending: The terms of each step since the last interval.
        validation: For each check, its step and the validation scores.
        paced: Whether the time has been stated.
    """

    step: int = 0
    seconds: float = 0.0
    timed_steps: int = 0
    averaged: int = 0
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    pending: list[list[float]] = dataclasses.field(default_factory=list)
    validation: list[dict[str, float]] = dataclasses.field(default_factory=list)
    paced: bool = False

    @property
    def pace(self) -> float | None:
        """Seconds for an update, once one has been timed."""
        return self.seconds / self.timed_steps if self.timed_steps else None
