"""OFF and OBJ meshes: their vertices in file order, and points sampled from their faces."""

import re
from pathlib import Path

import numpy as np

from pointmtl_tf.data import geometry
from pointmtl_tf.data.io import ply, roles, table
from pointmtl_tf.errors import UserError

_FACE_LINE = re.compile(r"^[ \t]*f[ \t]", re.MULTILINE)
# ModelNet writes many headers with the counts fused on, as in `OFF1046 900 0`.
_OFF_HEADER = re.compile(r"\s*(C?N?)OFF\s*(\d+)\s+(\d+)[ \t\d]*\n", re.IGNORECASE)


def read_off(path: Path) -> roles.Columns:
    """The vertices, with normals and colours if the header announces them."""
    return _parse_off(path)[0]


def read_obj(path: Path) -> roles.Columns:
    """The `v` lines with any colours, and the `vn` lines if they pair off with them."""
    text = _without_comments(path)
    lines = [line.split(None, 1) for line in text.split("\n")]

    def rows_of(keyword: str) -> np.ndarray:
        picked = [words[-1] if words and words[0] == keyword else "" for words in lines]
        width = len(next(filter(None, picked), "").split())
        return table.parse(table.Layout(path, max(width, 3)), picked, 1)

    vertices, normals = rows_of("v"), rows_of("vn")
    names = roles.XYZ + (roles.RGB if vertices.shape[1] >= 6 else ())
    columns = dict(zip(names, vertices.T, strict=False))
    corners = re.findall(r"(\d+)/\d*/(\d+)", text)
    if len(normals) == len(vertices) and all(vertex == normal for vertex, normal in corners):
        columns.update(zip(roles.NORMAL, normals.T, strict=False))
    return columns


def sample_faces(path: Path, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """`count` points spread by area, always the same, and their normals; None without faces.

    Winding is unreliable in CAD models, so each normal is made to face away from the mean.
    """
    import trimesh

    suffix = path.suffix.lower()
    if suffix == ".off":
        columns, faces = _parse_off(path)
        if not any(faces):
            return None
    elif suffix == ".obj":
        read_obj(path)
        if not _FACE_LINE.search(table.read_text(path)):
            return None
    elif suffix == ".ply" and ply.has_faces(path):
        ply.read(path)
    else:
        return None
    try:
        if suffix == ".off":
            vertices = np.stack([columns[axis] for axis in roles.XYZ], axis=1)
            mesh = trimesh.Trimesh(vertices, _triangles(faces, len(vertices)), process=False)
        else:
            mesh = trimesh.load(path, force="mesh", process=False, skip_materials=True)
        if not mesh.area > 0:
            raise ValueError("they have no area")
    except (ValueError, LookupError, TypeError, UnboundLocalError) as error:
        raise UserError(f"{path} has faces that cannot be sampled: {error}.") from error
    xyz, picked = trimesh.sample.sample_surface(mesh, count, seed=0)
    normals = mesh.triangles_cross[picked] / (2 * mesh.area_faces[picked, None])
    return np.asarray(xyz), geometry.facing_out(normals.astype(np.float32), xyz)


def _without_comments(path: Path) -> str:
    return re.sub(r"#.*", "", table.read_text(path))


def _parse_off(path: Path) -> tuple[roles.Columns, list[str]]:
    """The vertices, and the lines of the faces."""
    text = _without_comments(path)
    header = _OFF_HEADER.match(text)
    if header is None:
        raise UserError(f"{path} does not start with OFF and the counts of vertices and faces.")
    flags, vertices, faces = header[1].upper(), int(header[2]), int(header[3])
    if not vertices:
        raise UserError(f"{path} holds no points.")
    lines = text[header.end() :].split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    table.check_count(path, min(len(filled), vertices + faces), vertices + faces, "rows")
    names = roles.XYZ + (roles.NORMAL if "N" in flags else ()) + (roles.RGB if "C" in flags else ())
    layout = table.Layout(path, max(len(names), len(lines[filled[0]].split())))
    values = table.parse(layout, lines[: filled[vertices - 1] + 1], header[0].count("\n") + 1)
    face_lines = [lines[number] for number in filled[vertices : vertices + faces]]
    return dict(zip(names, values.T, strict=False)), face_lines


def _triangles(face_lines: list[str], vertices: int) -> np.ndarray:
    """OFF polygons as fans of triangles."""
    triangles = []
    for line in face_lines:
        size, *rest = line.split()
        corners = [int(corner) for corner in rest[: int(size)]]
        if len(corners) != int(size) or not all(0 <= corner < vertices for corner in corners):
            raise ValueError(f"{line.strip()!r} is cut short or names a vertex that is absent")
        triangles += [(corners[0], corners[i - 1], corners[i]) for i in range(2, len(corners))]
    return np.array(triangles, np.int64).reshape(-1, 3)
