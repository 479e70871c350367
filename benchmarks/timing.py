"""Times TensorFlow calls on the CPU or GPU, and prints Markdown tables."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import tensorflow as tf

Call = Callable[[], object]


def median_ms(call: Call, seconds: float = 1.0, least_runs: int = 3) -> float:
    """The median wall time of `call`, device work included, after one call to warm up.

    Args:
        call: Takes no arguments.
        seconds: How long to keep repeating it.
        least_runs: How many timed runs to make even if they take longer.
    """
    has_gpu = bool(tf.config.get_visible_devices("GPU"))

    def run() -> float:
        start = time.perf_counter()
        call()
        if has_gpu:
            tf.test.experimental.sync_devices()
        return time.perf_counter() - start

    run()
    times: list[float] = []
    while len(times) < least_runs or sum(times) < seconds:
        times.append(run())
    return 1e3 * statistics.median(times)


def queued_ms(call: Call, delay: Call, repeats: int = 20) -> float:
    """The time for which `call` occupies the GPU, without the host's time to issue it.

    A call from Python takes longer than a short kernel. So the calls are issued while the GPU is
    busy with `delay`, which must outlast issuing them, and the time of `delay` is subtracted.
    The result is only as steady as `delay` is, divided by `repeats`.
    """

    def delayed(count: int) -> float:
        def issue() -> None:
            delay()
            for _ in range(count):
                call()

        return median_ms(issue, seconds=0, least_runs=5)

    return (delayed(repeats + 1) - delayed(1)) / repeats


def hardware() -> str:
    """Names the GPU if TensorFlow sees one, else the CPU, and TensorFlow's version."""
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "a GPU")
    else:
        listing = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.+)", listing.read_text() if listing.exists() else "")
        name = model[1] if model else platform.machine()
    return f"{name}, TensorFlow {tf.__version__}"


def format_ms(milliseconds: float | None) -> str:
    """Three significant figures, or more for thousands; empty for None."""
    if milliseconds is None:
        return ""
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}"


def print_header(columns: Iterable[str]) -> None:
    """Starts a Markdown table."""
    names = list(columns)
    print_row(names)
    print_row(["---"] * len(names))


def print_row(cells: Iterable[str]) -> None:
    """Prints a table row at once, so that a long benchmark shows its progress."""
    print(f"| {' | '.join(cells)} |", flush=True)
