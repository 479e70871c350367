"""Times each command on users' own data, small and large, to show what does not scale.

    python benchmarks/sizes.py [--points=20000,2000000] [--shapes=20,2000]

The scans and shapes are generated. Training makes ten updates, so it times all around them.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
from absl import flags
from commands import write_survey

from pointmtl_tf.cli import frame
from pointmtl_tf.errors import UserError
from pointmtl_tf.reports import text

FLAGS = flags.FLAGS
_PREPARE = "prepare folder --raw_dir=raw --data_dir=data"
_AFTERWARDS = {
    "train": "train --data_dir=data --run_dir=run --max_steps=10",
    "evaluate": "evaluate --run_dir=run --test_splits=train",
    "export": "export --run_dir=run --output=exported",
    "report": "report run",
}


def on_scans(folder: Path, points: int) -> dict[str, str]:
    """Writes three scans of that size, and returns the commands by name."""
    for seed, name in enumerate(("raw/train/a.laz", "raw/val/b.laz", "new.laz")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        scan = laspy.read(write_survey(folder / name, points, seed))
    np.savetxt(folder / "new.txt", scan.xyz, "%.2f")
    return {
        "prepare": _PREPARE,
        **_AFTERWARDS,
        "predict": "predict --run_dir=run new.laz --output=labelled.laz",
        "predict text": "predict --run_dir=run new.txt",
        "predict with picture and page": "predict --run_dir=run new.laz --picture --html",
        "score": "score labelled.laz --truth=new.laz",
    }


def on_shapes(folder: Path, count: int) -> dict[str, str]:
    """The same for that many balls and rods of 1,024 points."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / "raw" / ("ball", "rod")[number % 2] / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, rng.normal(size=(1024, 3)) * [1, 1, 1 + 4 * (number % 2)], "%.4f")
    files = " ".join(str(path.relative_to(folder)) for path in folder.glob("raw/*/*"))
    return {
        "prepare": f"{_PREPARE} --task=shape",
        **_AFTERWARDS,
        "predict": f"predict --run_dir=run {files}",
    }


def seconds(command: str, folder: Path) -> float:
    began, program = time.monotonic(), [sys.executable, "-m", "pointmtl_tf.cli", *command.split()]
    done = subprocess.run(program, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{command[:80]} failed: {done.stderr[-500:]}")
    return time.monotonic() - began


def main() -> None:
    columns = {}
    for write, unit in ((on_scans, "points"), (on_shapes, "shapes")):
        for size in map(int, getattr(FLAGS, unit)):
            with tempfile.TemporaryDirectory() as name:
                commands = write(Path(name), size).items()
                columns[f"{size:,} {unit}"] = {k: seconds(v, Path(name)) for k, v in commands}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = ([name, *(text.number(own.get(name)) for own in columns.values())] for name in names)
    print(text.markdown([["Seconds", *columns], *rows]))


if __name__ == "__main__":
    flags.DEFINE_list("points", "20000,2000000", "Sizes of a scan.", **frame.SHOWN)
    flags.DEFINE_list("shapes", "20,2000", "Numbers of shapes.", **frame.SHOWN)
    frame.run(main, __doc__)
