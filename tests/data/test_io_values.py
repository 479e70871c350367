"""No extreme or missing value changes how the other points are read."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmtl_tf.data import io
from pointmtl_tf.errors import UserError
from tests.data.io_samples import CORNER, axes, joined, label, scene, write_las, write_ply

XYZ = scene(1000)
UNIFORM = np.random.default_rng(1).random(1000)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
INTENSITIES = {
    "unit": UNIFORM,
    "a little above 1": UNIFORM * 1.4,
    "tiny": UNIFORM * 1e-4,
    "signed unit": UNIFORM * 2 - 1,
    "decibels": UNIFORM * 20 - 21,
    "whole decibels": (UNIFORM * 30 - 25).round(),
    "signed bytes": (UNIFORM * 255 - 128).round(),
    "Leica": (UNIFORM * 4095 - 2048).round(),
    "hundredths of decibels": (UNIFORM * 3000 - 2500).round(),
    "signed 16 bits": (UNIFORM * 65535 - 32768).round(),
    "12 bits moved down": (UNIFORM * 4095 - 32768).round(),
    "bytes": (UNIFORM * 255).round(),
    "16 bits": (UNIFORM * 65535).round(),
    "24 bits": (UNIFORM * 2**24).round(),
    "just above 16 bits": (UNIFORM * 90_000).round(),
}


def intensity_of(values):
    return io.scan_arrays(XYZ, intensity=values)[0].intensity[:, 0]


@pytest.mark.parametrize("share", [0.001, 0.3, 0.7])
def test_millimetres_survive_zeros_among_map_coordinates(tmp_path, share):
    xyz, zero = XYZ + CORNER, share > UNIFORM
    zero[0], xyz[zero] = True, 0
    xyz[0] = 0
    cloud = io.read(write_ply(tmp_path / "a.ply", **axes(xyz)))
    assert cloud.origin == tuple(xyz[~zero].min(axis=0))
    np.testing.assert_allclose((cloud.xyz + cloud.origin)[~zero], xyz[~zero], rtol=0, atol=1e-5)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("zeros", [0, 1, 30_000])
def test_a_streamed_origin_is_the_corner_unless_that_is_a_stray(tmp_path, suffix, zeros):
    xyz = (scene(100_000) + CORNER).round(2)
    xyz[:zeros] = 0
    path = write_las(tmp_path / f"a{suffix}", xyz, scales=(0.01,) * 3, offsets=(0, 0, 0))
    np.testing.assert_allclose(joined(path, size=20_000)["xyz"][zeros:], xyz[zeros:], 0, 1e-5)
    origin = next(io.scan(path, size=20_000)).cloud.origin
    np.testing.assert_allclose(origin, xyz[zeros:].min(axis=0), 0, 1 if zeros else 1e-9)


def test_the_origin_of_a_scan_that_thins_out_is_its_minimum_corner():
    rng = np.random.default_rng(0)
    xyz = rng.normal(size=(5000, 3)) * rng.lognormal(0, 1.5, (5000, 1)) * (1, 1, 0)
    assert io.scan_arrays(xyz)[0].origin == tuple(xyz.min(axis=0))


@pytest.mark.parametrize("name", INTENSITIES)
def test_intensity_keeps_its_order_and_spread_in_any_unit(name):
    found = intensity_of(INTENSITIES[name])[np.argsort(UNIFORM)]
    assert found.dtype == np.float32 and 0 <= found[0] <= found[-1] <= 1
    assert (np.diff(found) >= 0).all() and found[950] - found[50] > 0.25


def test_the_scales_that_stored_models_know_are_unchanged():
    for name, expected in [
        ("unit", lambda v: v),
        ("Leica", lambda v: (v + 2048) / 4095),
        ("bytes", lambda v: np.log(1 + v) / np.log(65536)),
        ("16 bits", lambda v: np.log(1 + v) / np.log(65536)),
    ]:
        values = INTENSITIES[name]
        np.testing.assert_allclose(intensity_of(values), expected(values), rtol=1e-6)


def test_many_counts_of_minus_one_change_no_other():
    found = intensity_of(np.r_[[-1] * 200, INTENSITIES["bytes"][200:]])
    np.testing.assert_array_equal(found[200:], intensity_of(INTENSITIES["bytes"])[200:])


def test_two_readings_in_decibels_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text("X,Y,Z,Reflectance[dB]\n1,2,3,-18.2\n4,5,6,-1.5\n")
    assert np.ptp(io.read(tmp_path / "a.csv").intensity) > 0.4


odd_values = st.lists(
    st.sampled_from([-0.01, 1.02, -9999, 256, 7e4, 3e38, -1e300, np.inf, np.nan]),
    min_size=1,
    max_size=10,
)


@seeded
@given(name=st.sampled_from(list(INTENSITIES)), odd=odd_values)
def test_a_few_odd_intensities_change_no_other(name, odd):
    found = intensity_of(np.r_[odd, INTENSITIES[name][len(odd) :]])
    np.testing.assert_array_equal(found[len(odd) :], intensity_of(INTENSITIES[name])[len(odd) :])
    assert 0 <= found.min() <= found.max() <= 1


@seeded
@given(top=st.sampled_from([1, 255, 65535]), odd=odd_values)
def test_a_few_odd_colours_change_no_other(top, odd):
    rgb = np.random.default_rng(0).integers(256, size=(1000, 3))
    given = rgb * top / 255
    given[: len(odd), 0] = odd
    found = io.scan_arrays(XYZ, rgb=given)[0].rgb
    np.testing.assert_array_equal(found[len(odd) :], rgb[len(odd) :])


@pytest.mark.parametrize("nothing", [0, np.nan])
def test_a_field_of_zeros_or_gaps_is_absent_despite_one_value(nothing):
    triples = np.full((1000, 3), float(nothing))
    triples[7] = 1
    cloud, _ = io.scan_arrays(XYZ, rgb=triples, normals=triples, intensity=triples[:, 0])
    assert cloud.point_arrays().keys() == {"xyz"}


def test_missing_normals_and_labels_are_missing(tmp_path):
    ones, ids = np.array([1, np.nan, 1, 1], "f4"), np.array([2, 6, np.nan, 2], "f4")
    columns = {"nx": ones, "ny": 0 * ones, "nz": 0 * ones, "scalar_Label": ids}
    found = joined(write_ply(tmp_path / "a.ply", **axes(XYZ[:4]), **columns))
    assert found["normals"].tolist() == [[1, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert found["ids"].tolist() == [2, 6, io.NO_LABEL, 2]


@pytest.mark.parametrize("suffix", [".ply", ".csv", ".npz"])
@pytest.mark.parametrize("gap", [np.nan, np.inf, 3.4e38])
def test_rows_without_a_position_or_a_new_label_keep_their_own(tmp_path, suffix, gap):
    xyz = XYZ[:4].copy()
    xyz[1, 2] = gap
    source = write_ply(tmp_path / "a.ply", **axes(xyz), label=np.array([5, 6, 7, np.nan]))
    assert joined(source)["ids"].tolist() == [5, 7, io.NO_LABEL]
    copy = label(source, [1, io.NO_LABEL, io.NO_LABEL], suffix)
    with np.load(label(copy, [io.NO_LABEL] * 3, ".npz")) as rows:
        assert rows["label"].tolist() == [1, 6, 7, 0]
        np.testing.assert_array_equal(rows["z"], xyz[:, 2])
    assert joined(copy, io.Reading(extras=["confidence"]))["confidence"].tolist() == [
        [0.5],
        [0],
        [0],
    ]


def test_arrays_follow_the_rules_of_files():
    xyz = np.array([[0, 0, 0], [np.nan, 0, 0], [1000, 2000, 3000]])
    reading = io.Reading(units="mm", up="y")
    cloud, placed = io.scan_arrays(xyz, reading, normals=np.eye(3), echo=[4, 5, 6])
    assert placed.tolist() == [True, False, True]
    np.testing.assert_allclose(cloud.xyz + cloud.origin, [[0, 0, 0], [1, -3, 2]])
    assert cloud.normals.tolist() == [[1, 0, 0], [0, -1, 0]]
    assert cloud.extras["echo"].tolist() == [[4], [6]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"xyz": XYZ[:, :2]}, r"xyz must have shape \[N, 3\], got \(1000, 2\)"),
        ({"xyz": None}, "xyz must have shape"),
        ({"xyz": [[1, 2, 3], [4]]}, "several sizes"),
        ({"xyz": XYZ, "rgb": XYZ[:5]}, "rgb must have shape"),
        ({"xyz": XYZ, "intensity": XYZ}, r"intensity must have shape \[N\], got \(1000, 3\)"),
        ({"xyz": XYZ * np.nan}, "no points with a position"),
        ({"xyz": XYZ * 1e30}, "damaged"),
        ({"xyz": XYZ, "rgb": XYZ - 25}, "has colours from"),
    ],
)
def test_bad_arrays_are_refused(arrays, message):
    with pytest.raises(UserError, match=message):
        io.scan_arrays(**arrays)


def test_other_fields_are_offered_and_read_by_name(tmp_path):
    returns = np.arange(1000) % 3 + 1
    path = write_las(tmp_path / "a.laz", XYZ, return_number=returns, withheld=returns == 2)
    offered = set(io.inspect(path).extras)
    assert {"return_number", "gps_time"} <= offered and not {"x", "red", "classification"} & offered
    found = joined(path, io.Reading(extras=["ReturnNumber", "absent"]), size=300)
    assert found.keys() == {"xyz", "ids", "withheld", "ReturnNumber"}
    np.testing.assert_array_equal(found["ReturnNumber"], returns[:, None].astype("f4"), strict=True)
    np.testing.assert_array_equal(found["withheld"], returns == 2, strict=True)


def test_a_stray_does_not_shrink_a_shape(tmp_path):
    clean = io.read_shape(write_ply(tmp_path / "a.ply", **axes(XYZ)))
    noisy = io.read_shape(write_ply(tmp_path / "b.ply", **axes(np.r_[XYZ, [[900, 900, 900]]])))
    np.testing.assert_allclose(noisy.xyz, clean.xyz, atol=1e-6)
