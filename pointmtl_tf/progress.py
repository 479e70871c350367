"""A progress bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Callable, Iterator

_SECONDS_BETWEEN_LINES = 20


@contextlib.contextmanager
def bar(title: str, unit: str, quiet: bool = False) -> Iterator[Callable[..., None]]:
    """Yields `show(done, total, note="")`, which displays the rate and the time left.

    The rate is counted from the first call, so that start-up does not weigh on it.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    terminal = sys.stderr.isatty() and not quiet
    columns = (title, BarColumn(20), TextColumn("{task.description}", markup=False))
    first: tuple[float, int] | None = None
    printed = -math.inf
    with Progress(*columns, console=Console(stderr=True), disable=not terminal) as display:
        task = display.add_task("starting", total=None)

        def show(done: int, total: int, note: str = "") -> None:
            nonlocal first, printed
            now = time.monotonic()
            first = first or (now, done)
            text = f"{done:,}/{total:,} {unit}"
            if done > first[1] and now > first[0] + 1:
                rate = (done - first[1]) / (now - first[0])
                left = datetime.timedelta(seconds=round((total - done) / rate))
                text += f", {rate:,.1f}/s, {left} left"
            text += f", {note}" if note else ""
            display.update(task, completed=done, total=total, description=text)
            if not (terminal or quiet) and (
                now - printed > _SECONDS_BETWEEN_LINES or done >= total
            ):
                print(f"{title}: {text}", file=sys.stderr, flush=True)
                printed = now

        yield show
