import numpy as np
import pytest

from pointmtl_tf.data import samples, store
from pointmtl_tf.errors import UserError

AREAS = [f"Area_{number}" for number in range(1, 7)]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTMTL_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.mark.parametrize(
    ("name", "splits", "fields"),
    [
        ("s3dis", AREAS, {"rgb", "shape_values"}),
        ("scannet", ["train", "val", "test"], {"rgb"}),
        ("semantic3d", ["train", "val", "test"], {"rgb", "projection"}),
        ("shapenet_part", ["train", "val", "test"], {"normals"}),
        ("modelnet40", ["train", "test"], {"normals"}),
    ],
)
def test_a_sample_has_the_form_of_its_benchmark(name, splits, fields):
    dataset = store.open_dataset(samples.ensure(name))
    manifest = dataset.manifest
    assert (dataset.path.name, manifest.dataset, manifest.sample) == (f"sample-{name}", name, True)
    assert (list(manifest.splits), dataset.fields) == (splits, fields)
    assert manifest.shortfalls["all"]
    assert len(manifest.label_ids) == len(manifest.classes)
    seen = set()
    for cloud in dataset.clouds(*splits):
        if manifest.task == "scene":
            assert cloud.xyz.min() >= 0
            assert (cloud.labels is None) == (cloud.name in manifest.submission)
        else:
            assert np.linalg.norm(cloud.xyz, axis=1).max() == pytest.approx(1)
        if manifest.task == "part":
            assert set(cloud.labels) == set(list(manifest.categories.values())[cloud.category])
        seen |= {cloud.category} if cloud.labels is None else set(np.unique(cloud.labels))
    assert seen - {None, -1} == set(range(len(manifest.classes)))


def test_a_sample_is_reused_and_comes_back_the_same_when_damaged_or_stale(monkeypatch):
    path = samples.ensure("scannet")
    fingerprint, [points] = store.open_dataset(path).fingerprint, path.glob("*/xyz.bin")
    assert samples.ensure("scannet") == path and points.exists()
    points.unlink()
    [points] = samples.ensure("scannet").glob("*/xyz.bin")
    monkeypatch.setattr(samples, "_revision", lambda: "newer")
    assert store.open_dataset(samples.ensure("scannet")).fingerprint == fingerprint
    assert not points.exists()


def test_an_unknown_sample_is_refused():
    with pytest.raises(UserError, match="only of s3dis"):
        samples.ensure("kitti")


def test_a_points_own_values_do_not_give_furniture_away():
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import jaccard_score

    dataset = store.open_dataset(samples.ensure("s3dis"))

    def points(*areas):
        rooms = dataset.clouds(*areas)
        values = np.concatenate([np.hstack([r.xyz[:, 2:], r.rgb, r.shape_values]) for r in rooms])
        return values[::20], np.concatenate([room.labels for room in rooms])[::20]

    forest = RandomForestClassifier(15, random_state=0).fit(*points(*AREAS[:4], AREAS[5]))
    values, labels = points(AREAS[4])
    scores = jaccard_score(labels, forest.predict(values), average=None)
    assert dataset.manifest.classes[3:] == ("table", "sofa", "bookcase")
    assert scores[3:].mean() < 0.45
