"""How many updates a run makes, which may follow from the time that it is given."""

import datetime
import sys

import tensorflow as tf

from pointmtl_tf.config import Training
from pointmtl_tf.training.journal import Journal

_SECONDS_TO_PACE = 10
_GUESSED_PER_MINUTE = 3000  # It is replaced as soon as updates are timed.


class Length:
    """The length of a run, on the host and in the schedule's variable.

    Args:
        settings: The recipe's training section.
        planned: The length by its epochs or its `max_steps`.
        variable: `Schedule.total_steps`. Reading it would wait for the device.
        alone: Whether the run is on one host. Several could not agree on a pace.

    Attributes:
        total: The number of updates.
    """

    def __init__(
        self, settings: Training, planned: int, variable: tf.Variable, alone: bool
    ) -> None:
        self._settings, self._variable, self._alone = settings, variable, alone
        self.set(round(settings.minutes * _GUESSED_PER_MINUTE) if settings.minutes else planned)

    def set(self, total: int) -> None:
        """Changes both copies."""
        self.total = total
        self._variable.assign(total)

    def describe(self) -> str:
        """The plan in a sentence."""
        minutes, most = self._settings.minutes, self._settings.most_minutes
        if minutes:
            return f"Training for {minutes:g} minutes in all."
        limit = f", or fewer to fit {most:g} minutes" if most else ""
        return f"Training for {self.total:,} updates{limit}."

    def keep_time(self, journal: Journal, quiet: bool) -> None:
        """Fits the run to `minutes` or, once the pace is known, keeps it within `most_minutes`."""
        minutes, most, pace = self._settings.minutes, self._settings.most_minutes, journal.pace
        assert pace
        if minutes:
            self.set(_fitting(journal, minutes))
        elif journal.seconds >= _SECONDS_TO_PACE:
            if most and self._alone and (fitting := _fitting(journal, most)) < self.total:
                self.set(fitting)
            if not (journal.paced or quiet):
                time_in_all = datetime.timedelta(seconds=round(self.total * pace))
                print(f"{self.total:,} updates will take about {time_in_all}.", file=sys.stderr)
            journal.paced = True

    def extend(self, journal: Journal) -> None:
        """Goes on from a finished run, whose settings now ask for more."""
        minutes, journal.paced = self._settings.minutes, False
        timed = minutes and journal.pace and _fitting(journal, minutes)
        self.set(int(timed or max(journal.step + 1, self.total)))


def _fitting(journal: Journal, minutes: float) -> int:
    """The length of a run that ends after `minutes` in all, at its pace so far."""
    assert journal.pace
    return journal.step + max(1, int((minutes * 60 - journal.seconds) / journal.pace))
