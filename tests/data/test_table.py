import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmtl_tf.data import io
from pointmtl_tf.data.io import table
from pointmtl_tf.errors import UserError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
numbers = st.integers(-(10**10), 10**10).map(lambda thousandths: thousandths / 1000)


@seeded
@given(
    rows=st.lists(st.tuples(numbers, numbers, numbers), min_size=1, max_size=6),
    style=st.sampled_from(
        [(d, ".") for d in (" ", "   ", ",", ", ", ";", "\t", "|")] + [(d, ",") for d in " ;\t"]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([None, "x y z", "//X Y Z", '"X" "Y" "Z"', "Easting Northing Elevation"]),
    options=st.sets(st.sampled_from(["bom", "title", "count", "blank", "trailing", "unended"])),
)
def test_every_way_to_save_a_table_reads_alike(
    tmp_path_factory, rows, style, newline, header, options
):
    delimiter, mark = style
    lines = [delimiter.join(f"{value:.3f}".replace(".", mark) for value in row) for row in rows]
    if "trailing" in options:
        lines = [line + delimiter for line in lines]
    if "blank" in options:
        lines = [spaced for line in lines for spaced in ("", line, delimiter * 2)]
    lines[:0] = [header.replace(" ", delimiter)] if header else []
    lines[:0] = [str(len(rows))] if "count" in options else []
    lines[:0] = ["Survey of site 12", ""] if "title" in options else []
    text = newline.join(lines) + ("" if "unended" in options else newline)
    path = tmp_path_factory.getbasetemp() / "styled.txt"
    path.write_bytes(text.encode("utf-8-sig" if "bom" in options else "utf-8"))
    np.testing.assert_array_equal(table.read(path, width=3), rows)
    assert io.read(path).origin == tuple(np.min(rows, axis=0))


@seeded
@given(st.text('0123456789.,;- \t\n\r"#xyzen\0', max_size=60))
def test_any_text_gives_finite_points_or_a_user_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    for start in ("", "1,2,3\n", "x y z\n"):
        path.write_text(start + text)
        try:
            assert np.isfinite(io.read(path).xyz).all()
        except UserError as error:
            assert "fuzz.csv" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("x,y,z\n", "no row of numbers"),
        ("1 2\n3 4\n", "line 1: expected at least x, y and z"),
        ("1 2 3\n\n4 5", "line 3: expected 3 values, found 2"),
        ("1 2 3\n4 5 6 7\n", "line 2: expected 3 values, found 4"),
        ("1 2 3\n4 nan 6\n", "line 2: column 2 must be a finite number.*'nan'"),
        ("1 2 oops\n4 5 6\n", "line 1: column 3"),
        ("#DIV/0!,2,3\n4,5,6\n", "line 1: column 1"),
        ("x;y;z\n1,234;2.5;3\n", "line 2: column 1.*thousands"),
        ("id,x,y,z\nA,1,2,3\nTotal,1,2,3\n", "line 3 is a total"),
        ("3\n1 2 3\n4 5 6\n", "declares 3 points but holds 2"),
        ("u,v,w\n1,2,3\n", "no columns x, y and z, only u, v, w"),
        ("x,y,z,X\n1,2,3,4\n", "two columns named 'X'"),
        ("1 2 3\n".encode("utf-16").decode("latin-1"), "save it as UTF-8"),
        pytest.param("1" * 200_000, "not rows of plain text", id="endless"),
    ],
)
def test_a_bad_table_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "scan.txt").write_bytes(content.encode("latin-1"))
    with pytest.raises(UserError, match=rf"scan\.txt.*{message}"):
        io.read(tmp_path / "scan.txt")


def test_line_numbers_run_on_across_blocks(tmp_path):
    path = tmp_path / "scan.txt"
    path.write_text("title\n" + "1 2 3\n\n" * 50 + "1 2 x\n")
    layout = table.inspect(path)
    with pytest.raises(UserError, match="line 102: column 3"):
        for number, text in table.blocks(layout, size=20):
            table.parse(layout, text.split("\n"), number)


def test_a_pts_file_may_hold_several_counted_scans(tmp_path):
    (tmp_path / "two.pts").write_text("2\n0 0 0\n1 0 0\n1\n2 0 0\n")
    assert io.read(tmp_path / "two.pts").xyz[:, 0].tolist() == [0, 1, 2]


def test_named_columns_may_come_in_any_order_among_text(tmp_path):
    path = tmp_path / "scan.csv"
    path.write_text('Note,Class,Z (m),Y (m),X (m),Time\n"a, b\tc",7,3,2,1,\nP 2,9,6,5,4,12:30\n')
    cloud, ids = io.read_labelled(path)
    assert (cloud.origin, ids.tolist()) == ((1, 2, 3), [7, 9])


@pytest.mark.parametrize(
    ("name", "extra", "fields"),
    [
        ("a.xyz", "0.25", {"intensity"}),
        ("a.pts", "-100", {"intensity"}),
        ("a.xyz", "10 20 30", {"rgb"}),
        ("a.xyz", "0 0.6 -0.8", {"normals"}),
        ("a.pts", "5 10 20 30", {"intensity", "rgb"}),
        ("a.txt", "-900 10 20 30", {"intensity", "rgb"}),
        ("a.xyz", "10 20 30 0 0 1", {"rgb", "normals"}),
    ],
)
def test_unnamed_columns_are_used_where_their_values_are_telling(tmp_path, name, extra, fields):
    (tmp_path / name).write_text(f"1 2 3 {extra}\n")
    assert io.read(tmp_path / name).point_arrays().keys() == {"xyz", *fields}


def test_ambiguous_columns_are_not_guessed(tmp_path, caplog):
    path = tmp_path / "scan.txt"
    path.write_text("1 2 3 10 20 30 4\n")
    cloud, ids = io.read_labelled(path)
    assert cloud.rgb is None and ids is None
    assert "--columns" in caplog.text
    cloud, ids = io.read_labelled(path, ["x", "y", "z", "r", "g", "b", "label"])
    assert (cloud.rgb.tolist(), ids.tolist()) == ([[10, 20, 30]], [4])
    with pytest.raises(UserError, match="7 columns, but 3 names"):
        io.read(path, ["x", "y", "z"])
