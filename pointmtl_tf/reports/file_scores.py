"""`pointmtl score`: any tool's labelled files against their truth."""

import collections
import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from pointmtl_tf import files
from pointmtl_tf.data import converter, geometry, io, las_classes, metrics
from pointmtl_tf.data.cloud import IGNORED, relabel
from pointmtl_tf.errors import UserError
from pointmtl_tf.reports import pictures, text

SAME_PLACE = 0.02  # Metres; a copy may be rounded to centimetres.
_SHOWN_POINTS = 500_000
_OURS = ".labelled"


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `pointmtl score`."""

    reading: io.Reading = dataclasses.field(default_factory=io.Reading)
    truth_field: str | None = None
    names: dict[int, str] = dataclasses.field(default_factory=dict)
    ignored: Collection[int] = ()
    output: Path | None = None
    picture: bool = False
    overwrite: bool = False


@dataclasses.dataclass
class _Points:
    xyz: np.ndarray
    origin: np.ndarray
    ids: np.ndarray
    standard: bool
    unjudged: np.ndarray  # A confidence of 0, which `predict` gives where it keeps a class.


def score(labelled: Path, truth: Path, request: Request) -> str:
    """Scores a file, or a folder of them, and writes what was asked for; returns the table."""
    pairs, unpaired = _pairs(labelled, truth)
    drawn = {path: path.with_suffix(".errors.png") for path in pairs if request.picture}
    for path in filter(None, [request.output, *drawn.values()]):
        if path.resolve() in {own.resolve() for pair in pairs.items() for own in pair}:
            raise UserError(f"{path} is an input, which is never overwritten.")
        files.check_replaceable(path, request.overwrite)
    counts = collections.Counter[tuple[str | None, str | None]]()
    for own, true in pairs.items():
        counts += _compare(own, true, request, drawn.get(own))
    rows, remarks = _table(counts, request.names.values() or las_classes.NAMES.values())
    if unpaired:
        remarks.append(f"Left out, as {labelled} has no file for them: {converter.some(unpaired)}.")
    if request.output:
        files.write(request.output, text.as_csv(rows), request.overwrite)
    cells = [[text.number(c) if isinstance(c, float) else str(c) for c in row] for row in rows]
    return "\n".join([text.plain(cells), *remarks, *map(str, drawn.values())])


def _pairs(labelled: Path, truth: Path) -> tuple[dict[Path, Path], list[str]]:
    """Each labelled file's truth, and the names of any that a labelled folder lacks.

    In folders, the truth is the file of the same name less `.labelled`.
    """
    for path in (labelled, truth):
        if not path.exists():
            raise UserError(f"There is no file or folder {path}.")
    if not truth.is_dir():
        if labelled.is_dir():
            raise UserError(f"{labelled} is a folder, so --truth must be one too.")
        return {labelled: truth}, []

    def clouds(folder: Path) -> list[Path]:
        found = converter.files(folder, "**/*") if folder.is_dir() else [folder]
        return [path for path in found if path.suffix.lower() in io.SUFFIXES and path.is_file()]

    candidates = clouds(labelled)
    candidates = [path for path in candidates if path.stem.endswith(_OURS)] or candidates
    by_name = collections.defaultdict(list)
    for path in set(clouds(truth)) - set(candidates):
        by_name[path.stem].append(path)
    pairs = {}
    for path in candidates:
        if len(found := by_name[path.stem.removesuffix(_OURS)]) != 1:
            raise UserError(f"{truth} must hold one file named as {path}; it has {len(found)}.")
        pairs[path] = found[0]
    if not pairs:
        raise UserError(f"{labelled} holds no point clouds ({', '.join(io.SUFFIXES)}).")
    spare = {path for own in by_name.values() for path in own} - {*pairs.values()}
    return pairs, sorted(p.name for p in spare if labelled.is_dir() and not p.stem.endswith(_OURS))


def _read(path: Path, reading: io.Reading, flag: str, noise_ids: Collection[int] | None) -> _Points:
    """A labelled file's points; or, with `noise_ids`, a truth's, whose noise loses its label."""
    summary, places, labels, unjudged = io.inspect(path, reading), [], [], []
    names = io.CONFIDENCE_NAMES if noise_ids is None else ()
    standard, confidence = summary.standard_ids, [n for n in names if n in summary.extras][:1]
    for chunk in io.scan(path, dataclasses.replace(reading, extras=confidence)):
        if chunk.ids is None:
            raise UserError(f"{path} has no labels. Name their field with --{flag}.")
        noise = noise_ids is not None and las_classes.is_noise(chunk, noise_ids if standard else ())
        places.append(chunk.cloud.xyz)
        labels.append(np.where(noise, io.NO_LABEL, chunk.ids))
        extras = chunk.cloud.extras
        unjudged.append(
            extras[confidence[0]].ravel() == 0 if extras else np.zeros(len(chunk.ids), bool)
        )
    xyz, ids, marks = map(np.concatenate, (places, labels, unjudged))
    return _Points(xyz, np.array(chunk.cloud.origin), ids, standard, marks)


def _matched(own: _Points, true: _Points) -> tuple[np.ndarray, np.ndarray]:
    """Each true point's `ids` and `unjudged` in the labelled file, whatever its order."""
    xyz = own.xyz + (own.origin - true.origin).astype(np.float32)
    if len(xyz) == len(true.xyz) and np.abs(xyz - true.xyz).max() <= SAME_PLACE:
        return own.ids, own.unjudged
    from scipy.spatial import KDTree

    rows = KDTree(xyz).query(true.xyz, distance_upper_bound=SAME_PLACE, workers=-1)[1]
    return np.append(own.ids, io.NO_LABEL)[rows], np.append(own.unjudged, False)[rows]


def _compare(
    path: Path, truth: Path, request: Request, picture: Path | None
) -> collections.Counter[tuple[str | None, str | None]]:
    """How many points have each true and each given class; None stands for no class."""
    truth_reading = dataclasses.replace(request.reading, label_field=request.truth_field)
    true = _read(truth, truth_reading, "truth_field", las_classes.NOISE - request.names.keys())
    if true.standard and np.isin(true.ids, (0, io.NO_LABEL)).all():
        raise UserError(f"{truth} was never classified, so it cannot be the truth.")
    given, unjudged = _matched(_read(path, request.reading, "label_field", None), true)
    if np.mean(given == io.NO_LABEL) > 0.5:
        raise UserError(f"Most points of {truth} have no labelled point at their place in {path}.")
    found = {*np.unique(true.ids).tolist(), *np.unique(given).tolist()} - {io.NO_LABEL}
    names = request.names or {i: f"class_{i}" for i in found}
    if true.standard:
        names = las_classes.completed(request.names, found)
    classes = list(dict.fromkeys(names.values()))
    table = {i: classes.index(name) for i, name in names.items()}
    scored = {i: label for i, label in table.items() if i not in request.ignored}
    labels, predicted = relabel(true.ids, scored), relabel(given, table)
    labels[unjudged & (given == true.ids)] = IGNORED  # The answer was copied, not found.
    if picture:
        rows = geometry.sample(np.arange(len(labels)), _SHOWN_POINTS)
        shown = {"xyz": true.xyz[rows], "truth": labels[rows], "predicted": predicted[rows]}
        content = pictures.compare([shown | {"name": np.array(truth.name)}], classes, errors=True)
        files.write(picture, content, request.overwrite)
    matrix, keys = metrics.confusion(labels + 1, predicted + 1, len(classes) + 1), [None, *classes]
    return collections.Counter(
        {(keys[a], keys[b]): int(matrix[a, b]) for a, b in np.argwhere(matrix)}
    )


def _table(
    counts: collections.Counter[tuple[str | None, str | None]], order: Iterable[str]
) -> tuple[list[list[object]], list[str]]:
    """A point that was given no known class counts as wrong."""
    scored = {pair: count for pair, count in counts.items() if pair[0] is not None}
    if not scored:
        raise UserError("No point of the truth has a label that is scored.")
    present = {name for pair in scored for name in pair if name is not None}
    classes = [name for name in dict.fromkeys([*order, *sorted(present)]) if name in present]
    keys = [*classes, None]
    matrix = np.array([[scored.get((true, given), 0) for given in keys] for true in keys])
    result = metrics.scores(matrix, [*classes, ""])
    rows: list[list[object]] = [["Class", "Points", "IoU", "Accuracy"]]
    for name, size in zip(classes, matrix.sum(axis=1).tolist(), strict=False):
        rows.append([name, size, result["iou"][name], result["accuracy"][name] if size else "n/a"])
    mean_iou = float(np.mean([result["iou"][name] for name in classes]))
    rows.append(["Mean of the classes", int(matrix.sum()), mean_iou, result["macc"]])
    rows.append(["All points", int(matrix.sum()), "n/a", result["oa"]])
    remarks = []
    if unscored := counts.total() - int(matrix.sum()):
        share = unscored / counts.total()
        causes = "are noise, are in no class, or only kept their class"
        remarks.append(f"{unscored:,} points ({share:.1%}) {causes}, and are unscored.")
    if missed := int(matrix[:, -1].sum()):
        remarks.append(
            f"{missed:,} points are absent or have an unknown class, and count as wrong."
        )
    return rows, remarks
