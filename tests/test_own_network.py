"""A user's own network, PointNet++, sweeps and `pointmtl_tf.train`."""

import csv
import shutil
import subprocess
import sys
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

import pointmtl_tf
from pointmtl_tf import models, ops, records
from pointmtl_tf.errors import UserError
from tests import test_docs, tiny

TINY = {"max_steps": 2, "batch_size": 4, "num_points": 64, "jit_compile": False}
FLAGS = ("--max_steps=2", "--batch_size=4", "--num_points=64", "--nojit_compile")


def rows_of(folder):
    with (folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_manuals_network_goes_to_a_saved_model_and_a_report_with_the_installed_wheel(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    for name in ("pointmtl_tf", "experiments", "data_prep", "tf_ops"):
        shutil.copytree(test_docs.ROOT / name, source / name, ignore=ignored)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(test_docs.ROOT / name, source)
    pip, alone = (sys.executable, "-m", "pip", "--quiet"), ("--no-deps", "--no-index")
    subprocess.run(
        [*pip, "wheel", *alone, "--no-build-isolation", "-w", tmp_path, source], check=True
    )
    subprocess.run([*pip, "install", *alone, "--target", site, *tmp_path.glob("*.whl")], check=True)
    assert (site / "pointmtl_tf/pretrained/airborne/weights.npz").is_file()
    (code,) = (
        b[3] for b in test_docs.blocks(test_docs.ROOT / "docs/own-network.md") if b[0] == "file"
    )
    work.mkdir()
    (work / "mine.py").write_text(f"{code}\nprint('imported with', models.__file__)\n")
    assert len(code.splitlines()) < 60

    def pointmtl(*arguments, status=0):
        variables = {"PYTHONPATH": str(site), "POINTMTL_HOME": str(work)}
        variables["POINTMTL_OPS_LIBRARY"] = str(ops.library.status().path)
        return tiny.finish(
            tiny.start(site / "bin/pointmtl", *arguments, cwd=work, **variables), status
        )

    main = ("reproduce", "s3dis_area5", "--run_dir=run", "--max_steps=20", "--num_points=128")
    printed = pointmtl(*main, "--model=mine:MyNetwork", "--ball=0.3")
    assert f"imported with {site}" in printed and "mine:MyNetwork on" in printed
    assert "PointMTL Table 1: PointMTL" in printed and "MFNet Table 6: MFNet-S" in printed
    for command in (main, ("evaluate", "--run_dir=run"), ("train", "--run_dir=run")):
        printed = pointmtl(*command, status=1)
        assert "name it again: --model=mine:MyNetwork" in printed and "imported" not in printed

    printed = pointmtl("report", "run", "--output=report")
    assert "imported" not in printed and "ball=0.3" in printed
    tables = {row["table"] for row in rows_of(work / "report") if row["row"] == "mine:MyNetwork"}
    assert tables == {"PointMTL Table 1", "MFNet Table 6", ""}
    xyz = np.random.default_rng(0).random((2, 300, 3))
    inputs = {"xyz": xyz, "rgb": np.zeros(xyz.shape, np.uint8), "floor": np.zeros(2)}
    inputs["shape_values"] = np.zeros((2, 300, 6), np.float32)
    assert tiny.serve_alone(work / "run/saved_model", inputs, tmp_path)["labels"].shape == (2, 300)


class Stock(models.Network):
    """Keras's own layers, in the containers that people use."""

    TASKS = ("scene", "shape")

    @dataclass(frozen=True)
    class Settings(models.NetworkSettings):
        hidden: tuple[int, ...] = models.setting((8, 8), "Widths.", 1)

    def make_layers(self):
        dense = [keras.layers.Dense(width, "relu") for width in self.settings.hidden]
        self.parts = {
            "body": keras.Sequential([*dense, keras.layers.BatchNormalization(momentum=0.8)])
        }
        self.drop, self.last = keras.layers.Dropout(0.1), keras.layers.Dense(self.num_classes)

    def call(self, inputs, training=None):
        x = self.drop(self.parts["body"](inputs["features"], training=training), training=training)
        return self.last(tf.reduce_max(x, 1) if self.task == "shape" else x)


def yards(count=3, **extra):
    """Level ground, whose classes only the field NIR tells apart."""
    rng = np.random.default_rng(0)
    for labels in rng.choice([3, 70], (count, 800)):
        nir = rng.normal(np.where(labels == 3, 20_000, 24_000), 300)
        yield {"xyz": rng.random((800, 3)) * (9, 9, 0.1), "labels": labels, "NIR": nir, **extra}


def test_stock_layers_learn_any_field_from_arrays_and_resume_exactly(home, tmp_path):
    flags = TINY | {"max_steps": 60, "model": Stock, "hidden": [8, 4], "features": ["NIR"]}
    flags |= {"classes": {3: "grass", 70: "turf"}, "checkpoint_seconds": 0, "test_passes": 1}
    model = pointmtl_tf.train(yards(), tmp_path, **flags)
    new = list(yards(5))[-1]
    assert model.classes == {3: "grass", 70: "turf"} and model.scores["miou"] > 98
    assert np.mean(model.predict(new["xyz"], nir=new["NIR"]) == new["labels"]) > 0.98
    assert "This run" in repr(model)
    with pytest.raises(UserError, match="its nir runs from"):
        model.predict(new["xyz"], nir=new["NIR"] / 256)

    run = records.open_run(tmp_path)
    unbroken = records.read_arrays(run.weights)
    assert "parts/body/1/kernel" in unbroken
    for path in (run.weights, max(run.checkpoints.iterdir())):
        path.unlink()
    pointmtl_tf.train(yards(), tmp_path, **flags)
    np.testing.assert_equal(records.read_arrays(run.weights), unbroken)
    with pytest.raises(UserError, match="the data differs"):
        pointmtl_tf.train(yards(4), tmp_path, **flags)


def test_shapes_from_arrays_keep_their_own_labels(home, tmp_path):
    rng = np.random.default_rng(0)
    sizes = {10: (1, 1, 0.05), 2: (0.1, 0.1, 1)}
    shapes = [{"xyz": rng.random((64, 3)) * sizes[n], "label": n} for n in [10, 2] * 10]
    flags = TINY | {"max_steps": 80, "batch_size": 8, "learning_rate": 0.03, "test_votes": 0}
    model = pointmtl_tf.train(
        shapes, tmp_path, model=Stock, classes={10: "mat", 2: "pole"}, **flags
    )
    assert model.classes == {10: "mat", 2: "pole"}
    assert [model.predict(shape["xyz"]) for shape in shapes[:2]] == [10, 2]


class Flat(Stock):
    def call(self, inputs, training=None):
        return super().call(inputs, training)[:, 0]


@pytest.mark.parametrize(
    ("clouds", "flags", "message"),
    [
        ([], {}, "no clouds"),
        ([np.zeros((5, 3))], {}, "must be a dict with 'xyz'"),
        ([{"xyz": np.eye(3), "labels": [1, 2]}], {}, "cloud_000000 has 3 points"),
        (list(yards()), {"optimiser": "adam"}, "optimiser does not apply"),
        (list(yards()), {"epochs": 2.5}, "epochs must be a whole number"),
        (list(yards()), {"model": dict}, "must be a subclass"),
        (list(yards()), {"model": Flat}, r"logits of shape \[B, 4096, 2\]; it gives \[B, 2\]"),
        (list(yards(category="a")), {"model": Stock}, "labels scene or shape data, not part"),
    ],
)
def test_mistakes_in_python_are_named(home, tmp_path, clouds, flags, message):
    with pytest.raises(UserError, match=message):
        pointmtl_tf.train(clouds, tmp_path, **flags)


def test_a_sweep_plots_its_scores_and_lists_its_runs(pointmtl, tmp_path):
    data = tiny.terraces(tmp_path / "data")
    flags = (
        f"--data_dir={data.path}",
        f"--run_dir={tmp_path}",
        f"--model={__file__}:Stock",
        *FLAGS,
    )
    sys.modules.setdefault("test_own_network", sys.modules[__name__])
    printed = pointmtl("train", *flags, "--sweep=hidden:4,4/6")
    (plot,) = tmp_path.glob("*/sweep.png")
    assert str(plot) in printed and "hidden=6 against hidden=4,4: " in printed
    listed = {
        row["hidden"]: row for row in rows_of(plot.parent) if row["run"] and row["metric"] == "mIoU"
    }
    assert listed.keys() == {"4,4", "6"} and "learning_rate" not in listed["6"]
    scores = records.open_run(tmp_path / listed["6"]["run"]).read_metrics()
    assert float(listed["6"]["ours"]) == pytest.approx(scores["miou"], abs=1e-4)


def test_pointnet2_stands_beside_its_published_row_and_labels_parts(pointmtl, tmp_path):
    run = f"--run_dir={tmp_path / 'run'}"
    printed = pointmtl("reproduce", "shapenet_part", "--model=pointnet2", run, *FLAGS)
    assert "PointMTL Table 4: PointNet++" in printed and "85.10" in printed
    np.savetxt(tmp_path / "mug.xyz", np.random.default_rng(0).random((200, 3)))
    data = records.open_run(tmp_path / "run").card.data
    name, parts = list(data.categories.items())[1]
    flags = (run, tmp_path / "mug.xyz", "--nojit_compile", "--allow_mismatch")
    assert "category must be one of" in pointmtl("predict", *flags, status=1)
    pointmtl("predict", *flags, f"--category={name.upper()}", "--picture")
    labels = np.loadtxt(tmp_path / "mug.labelled.xyz")[:, 3]
    assert len(labels) == 200 and set(labels) <= {data.ids[part] for part in parts}


def test_shapes_are_fine_tuned_and_classified_through_the_command(pointmtl, tmp_path):
    rng = np.random.default_rng(0)
    for name, size in (("mat", (1, 1, 0.05)), ("pole", (0.1, 0.1, 1))):
        (tmp_path / "raw" / name).mkdir(parents=True)
        for number in range(6):
            np.savetxt(tmp_path / f"raw/{name}/{number}.xyz", rng.random((99, 3)) * size)
    data, first, second = (f"{tmp_path}/{name}" for name in ("data", "first", "second"))
    pointmtl(
        "prepare",
        "folder",
        f"--raw_dir={tmp_path}/raw",
        f"--data_dir={data}",
        "--task=shape",
        "--workers=1",
    )
    narrow = ("--model=pointnet2", "--width_multiplier=0.05")
    pointmtl("reproduce", "modelnet40", f"--run_dir={first}", *narrow, *FLAGS)
    tuning = (f"--data_dir={data}", f"--run_dir={second}", f"--init_from={first}", "--test_votes=0")
    printed = pointmtl("train", *tuning, *FLAGS, "--max_steps=150", "--learning_rate=0.02")
    assert "New weights: head/logits/bias, head/logits/kernel." in printed

    files, table = sorted(tmp_path.glob("raw/*/0.xyz")), tmp_path / "classes.csv"
    table.write_text("theirs")
    flags = (f"--run_dir={second}", *files, f"--output={table}", "--nojit_compile")
    assert "--overwrite" in pointmtl("predict", *flags, status=1)
    pointmtl("predict", *flags, "--overwrite")
    assert [line.split(",")[2] for line in table.read_text().split()] == ["class", "mat", "pole"]

    # Many are read by workers. A fault in the middle of a large file shows only there.
    many = [shutil.copy(files[n % 2], tmp_path / f"{n}.xyz") for n in range(200)]
    many[7].write_text("0 1 2\n" * 9000 + "3 4 five\n" + "6 7 8\n" * 9000)
    flags = (f"--run_dir={second}", *many, f"--output={table}", "--overwrite")
    printed = pointmtl("predict", *flags, status=1)
    assert "line 9001" in printed and "1 of 200 files failed: 7.xyz." in printed
    found = [(row["file"], row["class"]) for row in csv.DictReader(table.read_text().split())]
    assert found == [(str(many[n]), ("mat", "pole")[n % 2]) for n in range(200) if n != 7]
