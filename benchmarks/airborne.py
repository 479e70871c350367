"""Lite and the pretrained model beside the classical tools, on labelled airborne surveys.

    python benchmarks/airborne.py --survey=DIR [--elsewhere=DIR,DIR] [--num_seeds=3]

DIR holds LAS or LAZ files in train, val and test. Lite is trained by `pointmtl prepare folder` and
`pointmtl train`, at their defaults; the same command resumes. Each tool then labels the test tiles
and each folder of --elsewhere. PDAL's SMRF is included if `pdal` is on PATH.
"""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import classical
import laspy
import numpy as np
from absl import flags

import pointmtl_tf
from pointmtl_tf import paths, records
from pointmtl_tf.cli import frame
from pointmtl_tf.cli.frame import SHOWN
from pointmtl_tf.data import metrics
from pointmtl_tf.data.cloud import relabel
from pointmtl_tf.errors import UserError
from pointmtl_tf.reports import text

FLAGS = flags.FLAGS
NAMES = ("other", "ground", "vegetation", "building")
CLASS_OF = {0: 0, 1: 0, 2: 1, 3: 2, 4: 2, 5: 2, 6: 3}
ID_OF = np.array([1, 2, 5, 6, -1])
HEADER = ["Tiles", "Tool", *NAMES, "Ground error, %", "Training, s", "Points/s"]
Tool = Callable[[laspy.LasData], np.ndarray]


def read(folder: Path) -> list[laspy.LasData]:
    if not (files := sorted(folder.glob("*.[lL][aA][sSzZ]"))):
        raise UserError(f"{folder} holds no LAS or LAZ file.")
    scans = [laspy.read(path) for path in files]
    for scan in scans:
        if scan.intensity.max() == 1:  # Copies of the ISPRS samples keep the answer there.
            scan.intensity[:] = 0
    return scans


def truth(scan: laspy.LasData) -> np.ndarray:
    return relabel(np.array(scan.classification), CLASS_OF)


def with_model(model: Any, scan: laspy.LasData) -> np.ndarray:
    names = ("intensity", "return_number", "number_of_returns")
    return model.predict(scan.xyz, **{name: np.array(scan[name]) for name in names})


def train_lite(survey: Path, seed: int) -> tuple[Tool, float]:
    """The model, and the seconds that its updates took."""
    data, run = Path(FLAGS.run_dir, "data"), Path(FLAGS.run_dir, f"seed{seed}")
    classes = ",".join(f"{i}:{NAMES[label]}" for i, label in CLASS_OF.items() if i)
    labels = [f"--classes={classes}", "--ignore=9,17,64,65,66,67"]
    for arguments in (
        ["prepare", "folder", f"--raw_dir={survey}", f"--data_dir={data}", *labels],
        ["train", f"--data_dir={data}", f"--run_dir={run}", f"--seed={seed}"],
    ):
        program = [sys.executable, "-m", "pointmtl_tf.cli", *arguments]
        if subprocess.run(program, stdout=sys.stderr).returncode:
            raise UserError(f"pointmtl {arguments[0]} failed.")
    history = records.read_json(records.open_run(run).history)
    return functools.partial(with_model, pointmtl_tf.load(run)), history["steps"] * history[
        "step_ms"
    ] / 1e3


def tools(survey: Path) -> Iterator[tuple[str, list[tuple[Tool, float]]]]:
    """Each tool's name, and its repeats with their training time."""
    if FLAGS.num_seeds:
        yield "Lite", [train_lite(survey, seed) for seed in range(FLAGS.num_seeds)]
    model = pointmtl_tf.load(pretrained="airborne")
    yield "Pretrained", [(functools.partial(with_model, model), 0.0)]
    scans, began = read(survey / "train"), time.monotonic()
    trees = classical.BoostedTrees(scans, [ID_OF[truth(scan)] for scan in scans])
    yield "Boosted trees", [(trees, time.monotonic() - began)]
    if shutil.which("pdal"):
        yield "SMRF", [(classical.smrf, 0.0)]


def measure(tool: Tool, scans: list[laspy.LasData]) -> list[float | None]:
    """Each class's IoU, the mean over tiles of the share wrong about ground, and the rate."""
    tool(min(scans, key=len))  # Start-up is not counted.
    began = time.monotonic()
    found = [relabel(tool(scan), CLASS_OF) for scan in scans]
    rate = sum(map(len, scans)) / (time.monotonic() - began)
    matrices = [
        metrics.confusion(truth(s), f, len(NAMES)) for s, f in zip(scans, found, strict=True)
    ]
    errors = [100 * (m[1].sum() + m[:, 1].sum() - 2 * m[1, 1]) / m.sum() for m in matrices]
    total = np.sum(matrices, axis=0)
    ious = metrics.scores(total, NAMES)["iou"].values()
    present = (iou if row.any() else None for iou, row in zip(ious, total, strict=True))
    return [*present, float(np.mean(errors)), rate]


def degraded(folder: Path) -> dict[str, list[laspy.LasData]]:
    """The tiles with a random quarter of their points, without intensity, and without returns."""
    rng = np.random.default_rng(0)
    quarter, dark, single = (read(folder) for _ in range(3))
    for scans in zip(quarter, dark, single, strict=True):
        scans[0].points = scans[0].points[rng.random(len(scans[0])) < 0.25]
        scans[1].intensity[:] = scans[2].return_number[:] = scans[2].number_of_returns[:] = 0
    return {"a quarter of test": quarter, "test, no intensity": dark, "test, no returns": single}


def main() -> None:
    survey, cells = Path(FLAGS.survey), [HEADER]
    places = {"test": read(survey / "test")}
    places |= {folder: read(Path(folder)) for folder in map(os.path.abspath, FLAGS.elsewhere)}
    for name, repeats in tools(survey):
        more = degraded(survey / "test") if name == "Pretrained" else {}
        for place, scans in (places | more).items():
            *scores, rates = zip(*(measure(tool, scans) for tool, _ in repeats), strict=True)
            shown = [text.mean_and_spread([s for s in own if s is not None]) for own in scores]
            seconds = np.mean([own for _, own in repeats])
            cells.append([place, name, *shown, f"{seconds:.0f}", f"{np.mean(rates):,.0f}"])
            print(*cells[-1], sep=" | ", file=sys.stderr, flush=True)
    print(text.markdown(cells))


if __name__ == "__main__":
    flags.DEFINE_string("survey", None, "Holds train, val and test.", required=True, **SHOWN)
    flags.DEFINE_list("elsewhere", [], "Folders of tiles from other places.", **SHOWN)
    flags.DEFINE_integer("num_seeds", 3, "Runs of lite; 0 for none.", 0, **SHOWN)
    flags.DEFINE_string("run_dir", str(paths.home() / "runs/airborne"), "Holds them.", **SHOWN)
    frame.run(main, __doc__)
