"""Kills `prepare` and `train` at random moments, and checks that nothing is lost or changed.

    python benchmarks/faults.py --kills=20

An unbroken job, whose host memory is sampled, is followed by one that is killed and started again.
Both must end with the same data, weights, training curve and scores, bit for bit.
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from pointmtl_tf import command, runs
from pointmtl_tf.data import samples, store
from pointmtl_tf.errors import UserError

SHOWN: dict[str, Any] = {"module_name": command.MODULE}
SMALL = (
    "--num_points=128 --level_sizes=32 --width_multiplier=0.1 --batch_size=4 --nojit_compile "
    "--deterministic --checkpoint_seconds=0"  # Always writing, so that kills land in a write.
)


def start(*arguments: str) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        [sys.executable, "-m", "pointmtl_tf.cli", *arguments], stdout=quiet, stderr=quiet
    )


def write_raw(folder: Path) -> None:
    """The sample's rooms as a user's labelled text files."""
    folder.mkdir()
    dataset = store.open_dataset(samples.ensure("s3dis"))
    for number, cloud in enumerate(dataset.clouds(*dataset.manifest.splits)):
        assert cloud.labels is not None
        table = np.column_stack([cloud.xyz, cloud.labels])
        np.savetxt(folder / f"{number}.xyz", table, "%.3f %.3f %.3f %d", header="x y z label")


def run_unbroken(arguments: Sequence[str], watched: Path) -> tuple[float, float, list[int]]:
    """Seconds until `watched` appears and until the end; resident megabytes in between."""
    began, job, appeared, sizes = time.monotonic(), start(*arguments), 0.0, []
    while job.poll() is None:
        if watched.exists() and not watched.with_name(runs.WEIGHTS).exists():
            appeared = appeared or time.monotonic() - began
            status = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{job.pid}/status").read_text())
            sizes += [int(status[1]) // 1024] if status else []
        time.sleep(0.1)
    if job.returncode:
        raise UserError(f"`pointmtl {' '.join(arguments)}` failed.")
    return appeared, time.monotonic() - began, sizes


def run_killed(arguments: Sequence[str], delays: Sequence[float]) -> int:
    """Kills the command after each delay, then lets it finish; returns the kills that landed."""
    landed = 0
    for delay in delays:
        job = start(*arguments)
        try:
            job.wait(delay)
        except subprocess.TimeoutExpired:
            job.kill()
            job.wait()
            landed += 1
    if start(*arguments).wait():
        raise UserError(f"`pointmtl {' '.join(arguments)}` failed after {landed} kills.")
    return landed


def check(folder: Path, kills: int, steps: int) -> None:
    rng = random.Random(0)
    write_raw(folder / "raw")

    def prepare(name: str) -> list[str]:
        return ["prepare", "folder", f"--raw_dir={folder}/raw", f"--data_dir={folder}/{name}-data"]

    def train(name: str) -> list[str]:
        places = [f"--data_dir={folder}/{name}-data", f"--run_dir={folder}/{name}"]
        return ["train", *places, f"--max_steps={steps}", *SMALL.split()]

    _, seconds, _ = run_unbroken(prepare("unbroken"), folder / "nothing")
    delays = [seconds * rng.uniform(0.2, 0.8) for _ in range(kills // 3)]
    print(f"Kills during prepare: {run_killed(prepare('killed'), delays)}", flush=True)
    ready, seconds, sizes = run_unbroken(train("unbroken"), folder / "unbroken/checkpoints")
    tenths = [int(np.median(part)) for part in np.array_split(sizes, 10)]
    print(f"Resident MB in each tenth of {steps:,} updates: {tenths}", flush=True)
    left = kills - len(delays)
    delays = [ready + (seconds - ready) / left * rng.uniform(0, 1.5) for _ in range(left)]
    print(f"Kills during train: {run_killed(train('killed'), delays)}")

    def outcome(name: str) -> list[Any]:
        run = runs.open_run(folder / name)
        curve = runs.read_json(run.history)["curve"]
        return [run.card.fingerprint, runs.read_arrays(run.weights), curve, run.read_metrics()]

    np.testing.assert_equal(outcome("killed"), outcome("unbroken"))
    print("Data, weights, curve and scores are identical.")


def main() -> None:
    kills = flags.DEFINE_integer("kills", 20, "A third of them fall in prepare.", 1, **SHOWN)
    steps = flags.DEFINE_integer("steps", 3000, "Updates of each run.", 100, **SHOWN)

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder), kills.value, steps.value)

    command.run(run, __doc__)


if __name__ == "__main__":
    main()
