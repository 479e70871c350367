"""Times whole commands with PointMTL at its S3DIS size: train, evaluate, serve and predict.

    python benchmarks/commands.py --data_dir=data/s3dis --steps=2000 --points=1000000,10000000

Without --data_dir it uses the generated rooms, whose blocks are sparser than real ones.
"""

import functools
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from absl import flags

from pointmtl_tf import paths, recipes, records
from pointmtl_tf.cli import frame
from pointmtl_tf.config import as_typed
from pointmtl_tf.data import io, samples
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.recipes.choice import Choice, resolve

SHOWN = frame.SHOWN
DENSITY = 11  # Points per square metre of an airborne survey.


def train(data_dir: Path, run_dir: Path, steps: int, until: str | None = None) -> dict[str, float]:
    """Runs the main job; returns when each stage first and last printed, in seconds."""
    script = str(paths.bundled("experiments") / "s3dis_area5.py")
    paper = recipes.POINTMTL_S3DIS
    undone = paper.changes_from(recipes.small(paper)) | {"max_steps": steps}
    typed = [f"--{as_typed(name, value)}" for name, value in undone.items()]
    arguments = [sys.executable, script, f"--data_dir={data_dir}", f"--run_dir={run_dir}", *typed]
    began, seen = time.monotonic(), dict[str, float]()
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        assert job.stdout
        for line in job.stdout:
            if stage := re.match("Training(?=:)|Evaluating|Exporting|Report", line):
                seen.setdefault(f"first {stage[0]}", time.monotonic() - began)
                seen[stage[0]] = time.monotonic() - began
            if until in seen:
                job.kill()
                return seen
    if job.returncode:
        raise UserError(f"The main job failed: {line}")
    return seen


def time_training(data_dir: Path, scratch: Path, steps: int) -> None:
    """A run with an empty tuning cache, then the start of another with a full one."""
    cold = train(data_dir, scratch / "run", steps)
    warm = train(data_dir, scratch / "again", steps, until="Training")
    run = records.open_run(scratch / "run")
    history, scores = records.read_json(run.history), run.read_metrics()
    print(history["device"])
    print(f"First updates: {cold['first Training']:.0f} s cold, {warm['Training']:.0f} s warm")
    print(f"Training loop: {history['step_ms']:.2f} ms an update")
    seconds = cold["Evaluating"] - cold["Training"]
    print(f"Evaluation, compiling included: {seconds:.1f} s for {scores['scored']:,} points")
    print(f"Export, check and report: {cold['Report'] - cold['Exporting']:.1f} s", flush=True)


def make_exports(run_dir: Path) -> dict[str, Path]:
    """The run's own export, and the two other kinds."""
    from pointmtl_tf.config import Options
    from pointmtl_tf.inference.export import saving
    from pointmtl_tf.inference.predictor import Predictor

    run = records.open_run(run_dir)
    predictor = Predictor.load(run, Options(jit_compile=False))
    folders = {name: run_dir / name for name in ("jit_compile", "custom_ops")}
    for name, folder in folders.items():
        saving.export(predictor, run, folder, **{name: True})
    return {"portable": run.export, **folders}


def time_serving(folders: dict[str, Path]) -> None:
    """Each export on a batch of 8 raw blocks of 4,096 points, in a process that never trained."""
    import tensorflow as tf
    import timing

    from pointmtl_tf import ops
    from pointmtl_tf.inference.preparation import random_batch

    ops.library.status()  # Loads the compiled ops.
    batch = random_batch(records.open_run(folders["portable"]).card.recipe, "scene", 8)
    batch |= {"xyz": batch["xyz"].astype(float), "floor": np.zeros(8)}
    inputs = {name: tf.constant(array) for name, array in batch.items()}
    for name, folder in folders.items():
        model = tf.saved_model.load(str(folder))
        serve = functools.partial(model.signatures["with_shape_values"], **inputs)
        print(f"SavedModel, {name}: {timing.median_ms(serve):.1f} ms a batch", flush=True)


def write_survey(path: Path, points: int, seed: int = 0) -> Path:
    """A square of rolling ground with flat-roofed blocks on it, flown in strips."""
    import laspy

    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = [870_000, 6_618_000, 0], [0.01] * 3
    rng, side = np.random.default_rng(seed), (points / DENSITY) ** 0.5
    with laspy.open(path, "w", header=header) as writer:
        for start in range(0, points, 1_000_000):
            rows = np.arange(start, min(points, start + 1_000_000))
            x, y = (rows + rng.random(len(rows))) / points * side, rng.random(len(rows)) * side
            record = laspy.ScaleAwarePointRecord.zeros(len(rows), header=header)
            record.x, record.y = x + header.offsets[0], y + header.offsets[1]
            roof = (x % 40 < 12) & (y % 40 < 12)
            record.z, record.classification = 200 + 5 * np.sin(x / 50) + 8 * roof, 2 + 4 * roof
            record.red, record.green, record.blue = rng.integers(65536, size=(3, len(rows)))
            writer.write_points(record)
    return path


def time_prediction(scratch: Path, sizes: list[int], network: str) -> None:
    """LAZ to LAZ with a network for users' scenes; its speed needs no training."""
    import laspy

    from pointmtl_tf.config import Options
    from pointmtl_tf.inference import labelling, runtime
    from pointmtl_tf.inference.crop_model import CropModel
    from pointmtl_tf.inference.trained_model import TrainedModel
    from pointmtl_tf.models import weights

    splits: dict[str, tuple[str, ...]] = {"train": ("",), "val": ("",)}
    data = Manifest(
        "folder", "scene", ("ground", "roof"), splits, (2, 6), block_size=22.0, cell_size=0.34
    )
    recipe = resolve(Choice(network), data, {"rgb"})
    run = records.Run(scratch / "survey", records.Card(recipe, data, "", ""))
    runtime.start(Options())
    records.write_arrays(run.weights, weights.read_values(CropModel(recipe, data).weights))
    model, output = TrainedModel(run), scratch / "labelled.laz"
    request = labelling.Request(options=Options(overwrite=True))
    model.predict(np.eye(3), np.eye(3))  # Compiles.
    for size in sizes:
        source, began = write_survey(scratch / "survey.laz", size), time.monotonic()
        labelling.label_file(model, source, io.inspect(source, request.reading), output, request)
        seconds = time.monotonic() - began
        with laspy.open(output) as written:
            if written.header.point_count != size:
                raise UserError(f"{output} lacks points.")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"predict, {size:,} points: {size / seconds:,.0f}/s, peak {peak:.1f} GB", flush=True)


def main() -> None:
    data_dir = flags.DEFINE_string("data_dir", None, "Prepared S3DIS.", **SHOWN)
    steps = flags.DEFINE_integer("steps", 20, "Updates to time; 0 times only predict.", **SHOWN)
    points = flags.DEFINE_list("points", "1000000", "Sizes of the scans to label.", **SHOWN)

    network = flags.DEFINE_string("model", "pointmtl", "The network that labels them.", **SHOWN)

    def run() -> None:
        data = Path(data_dir.value or samples.ensure("s3dis"))
        context = multiprocessing.get_context("spawn")
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
        ):
            scratch = Path(folder)
            (scratch / "build").mkdir()  # The built ops, but no tuning results.
            (paths.home() / "build/ops").mkdir(parents=True, exist_ok=True)
            (scratch / "build/ops").symlink_to(paths.home() / "build/ops")
            os.environ["POINTMTL_HOME"] = folder
            if steps.value:
                time_training(data, scratch, steps.value)
                pool.submit(
                    time_serving, pool.submit(make_exports, scratch / "run").result()
                ).result()
            if points.value:
                pool.submit(
                    time_prediction, scratch, list(map(int, points.value)), network.value
                ).result()

    frame.run(run, __doc__)


if __name__ == "__main__":
    main()
