import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from pointmtl_tf import recipes
from pointmtl_tf.data.cloud import Cloud
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference.tiles import Scan
from pointmtl_tf.sampling.batches import stack, training_batches
from pointmtl_tf.sampling.column_index import ColumnIndex
from pointmtl_tf.sampling.columns import Columns
from pointmtl_tf.sampling.nearest import NearestCrops, Possibility
from pointmtl_tf.sampling.patches import Cells, Patches
from pointmtl_tf.sampling.whole import WholeShapes
from tests import tiny

QUICK = settings(max_examples=25, derandomize=True, deadline=None, database=None)
KINDS = [
    Columns(num_points=32),
    Columns(num_points=32, test_overlap=3, test_passes=2),
    NearestCrops(num_points=64, cell_size=0.1),
    Patches(num_points=64, cell_size=0.1),
    WholeShapes(num_points=32),
]


@st.composite
def clouds(draw):
    """Scattered, flat, all-equal and on-the-grid-lines clouds."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    extent = [draw(st.sampled_from([0, 0.5, 3])) for _ in range(3)]
    xyz = rng.random((draw(st.sampled_from([1, 3, 100, 700])), 3)) * extent
    return Cloud("", (xyz.round(1) if draw(st.booleans()) else xyz).astype(np.float32))


@QUICK
@given(clouds(), st.integers(-3, 12), st.integers(-3, 12), st.integers(1, 9))
def test_a_window_holds_the_points_of_its_cells(cloud, x, y, side):
    index, first = ColumnIndex(cloud.xyz, 0.25), np.array([x, y])
    cells = (cloud.xyz[:, :2].astype(float) - cloud.xyz[:, :2].min(0)) // 0.25 - first
    expected = np.flatnonzero(((cells >= 0) & (cells < side)).all(1))
    assert index.count(first, side) == len(expected)
    assert sorted(index.rows(first, side)) == expected.tolist()
    assert sorted(index.rows(first, side, np.arange(len(expected)))) == expected.tolist()


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
@QUICK
@given(cloud=clouds())
def test_every_point_is_scored(kind, cloud):
    cover = kind.make_cover(cloud)
    for cut in itertools.islice(cover.cuts(), 5000):
        crop = cut(np.random.default_rng(0))
        assert crop.indices.shape == (kind.num_points,)
        cover.add(*cover.locate(crop, np.tile(np.float32([0.25, 0.75]), (kind.num_points, 1))))
    labels, confidence = cover.result()
    assert labels.tolist() == [1] * len(cloud)
    np.testing.assert_allclose(confidence, 0.75, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
def test_labels_have_no_bearing_on_what_the_network_sees_in_a_test(kind):
    cloud = tiny.terrace(0, 300)

    def seen(labels):
        cover = kind.make_cover(dataclasses.replace(cloud, labels=labels))
        crops = [cut(np.random.default_rng(0)) for cut in cover.cuts()]
        return stack(crops, ["rgb"], "scene")

    for labels in (None, cloud.labels[::-1]):
        np.testing.assert_equal(seen(labels), seen(cloud.labels))


def test_unsampled_points_follow_the_three_neighbour_rule():
    rng = np.random.default_rng(0)
    cloud = Cloud("", rng.random((300, 3), np.float32) * 0.9)
    cover = KINDS[0].make_cover(cloud)
    (crop,) = (cut(rng) for cut in cover.cuts())
    scores = rng.dirichlet(np.ones(5), 32).astype(np.float32)
    cover.add(*cover.locate(crop, scores))
    distances = np.linalg.norm(cloud.xyz[:, None] - cloud.xyz[crop.indices], axis=2)
    near = distances.argsort(1)[:, :3]
    weights = 1 / np.maximum(np.take_along_axis(distances, near, 1), 1e-8)
    assert (cover.result()[0] == (scores[near] * weights[..., None]).sum(1).argmax(1)).all()


def test_training_columns_are_four_tilings_of_distinct_points():
    rng = np.random.default_rng(0)
    cloud = Cloud("", rng.random((20000, 3), np.float32) * np.float32(2.39))
    sampler = Columns(num_points=500, mask_margin=True).make_sampler([cloud], 2)
    corners = set()
    for cut in sampler.epoch(rng):
        crop = cut(rng)
        xy = cloud.xyz[crop.indices, :2]
        corner = (xy.min(0) / 0.6).round() * 0.6
        corners.add(tuple(corner.round(1)))
        assert len(set(crop.indices)) == 500 and np.ptp(xy, axis=0).max() <= 1.2
        assert np.mean(crop.counted == (np.abs(xy - corner - 0.6) < 0.5).all(1)) > 0.99
    assert len(corners) == sampler.epoch_size == 16


def test_wrong_units_are_refused():
    cloud = Cloud("", np.random.default_rng(0).random((500, 3), np.float32) * 5000)
    with pytest.raises(UserError, match="check the data's units"):
        Columns().make_sampler([cloud], 2)


def test_possibility_crops_are_the_nearest_points_and_even_out():
    rng = np.random.default_rng(0)
    cloud = Cloud("", rng.random((3000, 3), np.float32) * np.float32([6, 3, 1]))
    field = Possibility(NearestCrops(num_points=200, cell_size=0.05), cloud)
    for center in rng.uniform(-1, 7, (20, 3)).astype(np.float32):
        expected = ((cloud.xyz - center) ** 2).sum(1).argsort()[:200]
        assert set(field._nearest(center)[0]) == set(expected)
    field.reset(rng)
    visits = np.bincount(np.concatenate([field.visit(rng)(rng).indices for _ in range(60)]))
    assert len(visits) == 3000 and visits.min() >= 1


@pytest.mark.parametrize(
    "recipe",
    [recipes.POINTMTL_SCANNET, recipes.MFNET_SEMANTIC3D.replace(crops_per_epoch=10)],
    ids=["columns", "nearest"],
)
def test_a_batch_depends_only_on_the_seed_and_the_step(recipe):
    recipe = recipe.replace(num_points=64)

    def batches(first, share=slice(None), seed=0):
        sampler = recipe.sampling.make_sampler([tiny.terrace(n) for n in range(3)], 2)
        stream = training_batches(sampler, recipe.replace(seed=seed), "scene", first, share)
        return list(itertools.islice(stream, 7 - first))

    whole = batches(0)
    np.testing.assert_equal(batches(4), whole[4:])
    np.testing.assert_equal(batches(6, slice(2, 4))[0], {k: v[2:] for k, v in whole[6].items()})
    assert not np.array_equal(batches(6, seed=1)[0]["xyz"], whole[6]["xyz"])


def test_a_patch_is_one_point_from_each_of_the_nearest_cells():
    rng = np.random.default_rng(0)
    cloud = Cloud("", rng.random((9000, 3), np.float32) * np.float32([6, 3, 0.3]))
    cells = Cells(Patches(num_points=200, cell_size=0.15), cloud)
    assert len(cells) == len(np.unique(np.floor(cloud.xyz / 0.15), axis=0))
    for middle in rng.uniform(-1, 7, (20, 2)).astype(np.float32):
        near = cells.around(np.stack([middle, middle]), 200)
        assert set(near) == set(((cells.xyz[:, :2] - middle) ** 2).sum(1).argsort()[:200])
        assert (cells.cell_of[cells.crop(near, 200, rng).indices] == near).all()


def test_thinning_stops_at_its_density_however_sparse_the_scan():
    rng = np.random.default_rng(0)
    settings = Patches(num_points=400, cell_size=1, thinning=8)

    def areas_per_point(spacing):
        xyz = np.float32(spacing * np.mgrid[:120, :120, :1].reshape(3, -1).T + 0.5)
        sampler = settings.make_sampler([Cloud("", xyz)], 2)
        crops = [cut(rng) for cut in sampler.epoch(rng)]
        assert all(len(set(crop.indices)) == crop.length == 400 for crop in crops)
        return [ConvexHull(xyz[crop.indices, :2]).volume / 400 for crop in crops]

    dense, sparse = areas_per_point(1), areas_per_point(4)
    assert min(dense) < 1.1 and 3 < max(dense) < 8.5
    assert max(sparse) < 17


def test_slices_keep_low_plants_apart_from_the_ground():
    cloud = Cloud("", np.float32([[0.1, 0.1, 0.02], [0.2, 0.2, 0.25]]))
    assert [len(Cells(Patches(cell_size=0.3, slices=n), cloud)) for n in (1, 3)] == [1, 2]


def test_outliers_move_in_z_and_lose_their_labels():
    recipe = recipes.POINTMTL_S3DIS.replace(num_points=512, features=())
    sampler = recipe.sampling.make_sampler([tiny.terrace(0)], 2)
    plain, noisy = (
        next(training_batches(sampler, recipe.replace(outliers=share), "scene", 0, slice(None)))
        for share in (0, 0.05)
    )
    moved = plain["xyz"] != noisy["xyz"]
    assert not moved[..., :2].any() and 0.02 < moved[..., 2].mean() < 0.08
    np.testing.assert_equal(noisy["labels"], np.where(moved[..., 2], -1, plain["labels"]))


@pytest.mark.parametrize(("first_rows", "labelled"), [(True, False), (False, True)])
def test_a_shapes_points_come_once_each_and_in_a_new_order(first_rows, labelled):
    shape = tiny.terrace(0, 100)
    shape = dataclasses.replace(shape, labels=shape.labels if labelled else None)
    sampler = WholeShapes(num_points=80, first_rows=first_rows).make_sampler([shape], 2)
    rng = np.random.default_rng(0)
    first, second = (next(sampler.epoch(rng))(rng).indices for _ in range(2))
    assert len(set(first)) == 80 and (first != second).mean() > 0.9
    assert (set(first) == set(range(80))) == first_rows


def test_an_epoch_has_each_shape_once():
    shapes = [dataclasses.replace(tiny.terrace(n, 50), labels=None, category=n) for n in range(6)]
    recipe = recipes.MFNET_MODELNET40.replace(batch_size=3, num_points=8)
    sampler = recipe.sampling.make_sampler(shapes, 6)
    found = list(itertools.islice(training_batches(sampler, recipe, "shape", 0, slice(None)), 2))
    assert sorted([*found[0]["labels"], *found[1]["labels"]]) == list(range(6))


def test_balance_draws_small_categories_more_often():
    shapes = [dataclasses.replace(tiny.terrace(0, 10), category=int(n < 4)) for n in range(68)]
    sampler, rng = WholeShapes(8, balance=0.5).make_sampler(shapes, 2), np.random.default_rng(0)
    drawn = [cut(rng).cloud.category for _ in range(50) for cut in sampler.epoch(rng)]
    assert len(drawn) == 50 * 68 and np.mean(drawn) == pytest.approx(2 / (2 + 8), abs=0.01)


@pytest.mark.parametrize(
    ("size", "per_point", "draws"), [(50, True, 3), (8, True, 1), (50, False, 1)]
)
def test_parts_are_drawn_again_only_if_a_draw_leaves_points_out(size, per_point, draws):
    cover = WholeShapes(8, test_draws=3).make_cover(tiny.terrace(0, size), per_point)
    assert len(list(cover.cuts())) == draws


@QUICK
@given(clouds())
def test_tiles_label_each_point_once_and_keep_their_halo(tmp_path_factory, cloud):
    scratch = tmp_path_factory.mktemp("tiles")
    starts = range(0, len(cloud), 64)
    chunks = (Cloud("", cloud.xyz[start : start + 64].copy()) for start in starts)
    xyz, rows = cloud.xyz, []
    with Scan(chunks, scratch, limit=100) as scan:
        for tile in scan.tiles(lambda density: 0.2):
            rows += tile.rows.tolist()
            assert (tile.cloud.xyz[tile.own] == xyz[tile.rows]).all()
            near = np.abs(xyz[:, None, :2] - xyz[tile.rows, :2]).max(2).min(1) < 0.19
            assert set(map(tuple, xyz[near])) <= set(map(tuple, tile.cloud.xyz))
    assert sorted(rows) == list(range(len(cloud))) and not list(scratch.iterdir())
