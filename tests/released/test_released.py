"""What each release stored still opens, predicts and resumes."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from pointmtl_tf import runs
from pointmtl_tf.data import store
from pointmtl_tf.predict import Predictor
from pointmtl_tf.training.loop import Trainer
from tests import tiny


@pytest.mark.parametrize("name", ["scene-pointmtl", "scene-mfnet", "shape-mfnet"])
@pytest.mark.parametrize("version", ["0.1.0"])
def test_data_weights_and_checkpoints(tmp_path, capsys, version, name):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    data, run = store.open_dataset(tmp_path / name / "data"), runs.open_run(tmp_path / name / "run")
    (found,) = Predictor.load(run, tiny.NO_XLA).label(data.clouds("val"))
    expected = np.load(tmp_path / name / "confidence.npy")
    np.testing.assert_allclose(found.confidence, expected, atol=2e-3)

    last = runs.read_json(run.history)["curve"][-1]
    Trainer(run, data, tiny.NO_XLA).train()
    assert "Resuming at update 1 of 2" in capsys.readouterr().err
    assert runs.read_json(run.history)["curve"][-1] == pytest.approx(last, rel=0.01)
