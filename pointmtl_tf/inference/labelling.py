"""`pointmtl predict`: files in; labelled copies, a picture or a page out."""

import contextlib
import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from pointmtl_tf import files, progress, records
from pointmtl_tf.config import Options
from pointmtl_tf.data import fields, io, las_classes, parallel, sketches, tasks
from pointmtl_tf.data.cloud import Cloud, Manifest, relabel
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import loading
from pointmtl_tf.inference.neighbours import Neighbours
from pointmtl_tf.reports import pictures, text, viewer

if TYPE_CHECKING:
    from pointmtl_tf.inference.trained_model import TrainedModel

_SHOWN_POINTS = 500_000
_SHAPES_WORTH_WORKERS = 200
_FILE_ERRORS = (UserError, OSError, MemoryError)


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `pointmtl predict`."""

    output: str | None = None
    category: str | None = None
    reading: io.Reading = dataclasses.field(default_factory=io.Reading)
    picture: bool = False
    html: bool = False
    relabel: Literal["known", "all", "unclassified"] = "known"
    options: Options = dataclasses.field(default_factory=Options)


def label_files(run: records.Run, sources: Sequence[Path], request: Request) -> None:
    """Labels each file. A bad one is named, at once if that shows, and the command then fails."""
    if not sources:
        raise UserError("Name the files to label: pointmtl predict --run_dir=RUN scan.laz")
    shapes = not tasks.named(run.card.data.task).PER_POINT
    if shapes and (request.picture or request.html):
        raise UserError("--picture and --html show point labels; this model classifies shapes.")
    run.card.category_number(request.category)
    outputs = _table_for(sources, request) if shapes else _outputs(sources, request.output)
    failed: list[Path] = []

    @contextlib.contextmanager
    def skipping(source: Path) -> Iterator[None]:
        try:
            yield
        except _FILE_ERRORS as error:
            cause = f"Out of memory on {source}." if isinstance(error, MemoryError) else str(error)
            if len(outputs) == 1:
                raise UserError(cause) from error
            print(f"Skipped: {cause}", file=sys.stderr)
            failed.append(source)

    ready, summaries = {}, {}
    for source, output in outputs.items():
        with skipping(source):
            summaries[source] = io.inspect(source, request.reading)
            if not shapes:
                io.check_output(source, output, request.options.overwrite)
                for path in _views(output, request):
                    files.check_replaceable(path, request.options.overwrite)
            ready[source] = output
    for folder in {output.parent for output in ready.values()}:
        files.sweep(folder)
    if ready and shapes:
        rows = list(_classify(_load(run, request.options), summaries, request, skipping))
        if rows and request.output:
            table = text.as_csv([("file", "label", "class", "confidence"), *rows])
            files.write(outputs[sources[0]], table, request.options.overwrite)
    elif ready:
        model = _load(run, request.options)
        with _neighbours(run.card, ready, summaries, request) as neighbours:
            for source, output in ready.items():
                with skipping(source):
                    label_file(model, source, summaries[source], output, request, neighbours)
    if failed:
        names = ", ".join(source.name for source in failed)
        raise UserError(f"{len(failed)} of {len(outputs)} files failed: {names}.")


def label_file(
    model: "TrainedModel",
    source: Path,
    summary: io.Summary,
    output: Path,
    request: Request,
    neighbours: Neighbours | None = None,
) -> None:
    """Writes the labelled copy of one file, and the picture or page that was asked for."""
    data = model.card.data
    spared: list[tuple[np.ndarray, np.ndarray]] = []

    def clouds() -> Iterator[Cloud]:
        cloud = None
        for cloud in _seen(model.card, request, source, summary, spared):
            yield cloud
        if neighbours and cloud is not None:
            yield from neighbours.around(source, cloud)

    in_metres = bool(summary.stated_units or request.reading.units)
    with progress.bar("Labelling", "points") as show:
        found = model.label(
            clouds(),
            request.category,
            request.options.allow_mismatch,
            in_metres,
            show,
            output.parent,
        )
    unseen, keep = map(np.concatenate, zip(*spared, strict=True))
    seen = ~unseen
    found = type(found)(*(part[: np.count_nonzero(seen)] for part in found))
    ids = np.array(data.ids, np.int32)[found.classes]
    if (
        summary.standard_ids
        and data.standard_ids
        and las_classes.LOW_NOISE not in data.labels_by_id()
    ):
        ids[found.stray] = las_classes.LOW_NOISE
    labels, confidence = np.zeros(len(seen), np.int32), np.zeros(len(seen), np.float32)
    labels[seen], confidence[seen] = ids, found.confidence
    labels[keep] = io.NO_LABEL
    io.write_labelled(
        source, output, labels, confidence, request.reading, request.options.overwrite
    )

    remarks = [f"{output}: {len(labels):,} points"]
    if summary.converted:
        remarks.append(f"read in {request.reading.units or summary.stated_units}")
    remarks += [f"{keep.sum():,} kept their class"] * bool(keep.any())
    remarks += [f"{found.stray.sum():,} lie far from the rest"] * bool(found.stray.any())
    is_las = output.suffix.lower() in (".las", ".laz")
    if is_las and summary.standard_ids and not io.inspect(output, request.reading).standard_ids:
        remarks.append("an id does not fit its classification, so all are in the dimension label")
    print("; ".join(remarks))
    if views := _views(output, request):
        classes = np.full(len(seen), -1, np.int16)
        classes[seen] = np.where(found.stray, -1, found.classes)
        shown = _to_show(model, source, summary, classes, request)
        for path in views:
            is_picture = path.suffix == ".png"
            content = (
                pictures.compare([shown], data.classes)
                if is_picture
                else viewer.page(shown, data.classes)
            )
            files.write(path, content, request.options.overwrite)
            print(path)


def _load(run: records.Run, options: Options) -> "TrainedModel":
    loading.load_tensorflow()
    from pointmtl_tf.inference.trained_model import TrainedModel

    if run.card.data.sample:
        print("This model was trained on generated data, not on real scans.", file=sys.stderr)
    return TrainedModel(run, options)


@contextlib.contextmanager
def _neighbours(
    card: records.Card,
    outputs: dict[Path, Path],
    summaries: dict[Path, io.Summary],
    request: Request,
) -> Iterator[Neighbours | None]:
    reach, metres = card.recipe.sampling.reach(), card.data.metres
    if reach is None or len(outputs) < 2:
        yield None
        return

    def halo(density: float) -> float:
        return reach.halo_at(density * metres**2) * metres

    def read(source: Path) -> Iterator[Cloud]:
        return _seen(card, request, source, summaries[source], [])

    with contextlib.ExitStack() as stack:
        folder = None
        for output in outputs.values():  # One that cannot be written fails alone, in its turn.
            with contextlib.suppress(OSError):
                folder = folder or stack.enter_context(files.scratch(output.parent))
        yield Neighbours([*outputs], read, halo, folder) if folder else None


def _seen(
    card: records.Card,
    request: Request,
    source: Path,
    summary: io.Summary,
    spared: list[tuple[np.ndarray, np.ndarray]],
) -> Iterator[Cloud]:
    """What the network sees of a file. The masks of `_spared` are added to `spared`."""
    needed = fields.with_sources(card.recipe.inputs.arrays)
    reading, extras = _reading(card, request, summary)
    for chunk in io.scan(source, reading):
        cloud = fields.renamed(chunk.cloud, extras).only(needed)
        spared.append(_spared(chunk, card.data, summary, request.relabel))
        if not (noise := spared[-1][0]).all():
            yield cloud.take(np.flatnonzero(~noise)) if noise.any() else cloud


def _reading(
    card: records.Card, request: Request, summary: io.Summary
) -> tuple[io.Reading, dict[str, str]]:
    """How to read a file so as to get the model's fields, and their names in it."""
    extras = fields.in_file(summary.extras, fields.sources(card.recipe.inputs.arrays))
    return dataclasses.replace(request.reading, extras=[*extras.values()]), extras


def _spared(
    chunk: io.Chunk, data: Manifest, summary: io.Summary, rule: str
) -> tuple[np.ndarray, np.ndarray]:
    """Which points the network does not see, and which keep their class."""
    known = data.labels_by_id().keys()
    if not summary.standard_ids or chunk.ids is None:
        return (noise := las_classes.is_noise(chunk, ())), noise
    noise = las_classes.is_noise(chunk, las_classes.NOISE - known)
    if rule == "all":
        return noise, noise
    free = [*las_classes.UNCLASSIFIED, *(known if rule == "known" else ())]
    return noise, noise | ~np.isin(chunk.ids, free)


def _views(output: Path, request: Request) -> list[Path]:
    wanted = {".png": request.picture, ".html": request.html}
    return [output.with_suffix(suffix) for suffix, asked in wanted.items() if asked]


def _is_folder(output: str) -> bool:
    """A new name is a folder unless it ends in a suffix, which a date such as 2027.01.02 is not."""
    path = Path(output)
    return (
        output.endswith(os.sep)
        or path.is_dir()
        or not (path.suffix[1:2].isalpha() or path.exists())
    )


def _outputs(sources: Sequence[Path], output: str | None) -> dict[Path, Path]:
    """`output` itself for one file; else `NAME.labelled.EXT` in that folder or beside each.

    An input that is another's labelled copy, as when a command with `*` is repeated, is left out.
    """
    sources = list({source.resolve(): source for source in sources}.values())
    if output and not _is_folder(output):
        if len(sources) > 1:
            raise UserError(
                f"--output must be a folder when there are several files; got {output}."
            )
        return {sources[0]: Path(output)}

    def copy_of(source: Path, folder: str | None) -> Path:
        return Path(folder or source.parent, f"{source.stem}.labelled{io.labelled_suffix(source)}")

    copies = {copy_of(source, folder).resolve() for source in sources for folder in (None, output)}
    outputs = {s: copy_of(s, output) for s in sources if s.resolve() not in copies}
    if skipped := len(sources) - len(outputs):
        print(f"Left out {skipped} labelled copies of the other inputs.", file=sys.stderr)
    if twice := [path for path, count in Counter(outputs.values()).items() if count > 1]:
        raise UserError(f"Two inputs would both be written to {twice[0]}. Label them separately.")
    return outputs


def _table_for(sources: Sequence[Path], request: Request) -> dict[Path, Path]:
    """The one CSV file in which the classes of all shapes go."""
    table = Path(request.output or "")
    if request.output:
        table = (
            table / "classes.csv" if request.output.endswith(os.sep) or table.is_dir() else table
        )
        if table.resolve() in {source.resolve() for source in sources}:
            raise UserError(f"{table} is an input, which is never overwritten.")
        files.check_replaceable(table, request.options.overwrite)
    return dict.fromkeys(sources, table)


def _classify(
    model: "TrainedModel",
    summaries: dict[Path, io.Summary],
    request: Request,
    skipping: Callable[[Path], contextlib.AbstractContextManager[None]],
) -> Iterator[tuple[str, int, str, float]]:
    """Each shape's row of the table. Reading, with its normals, costs more than the network."""
    jobs = ((source, *_reading(model.card, request, own)) for source, own in summaries.items())
    workers = 1 if len(summaries) < _SHAPES_WORTH_WORKERS else None
    data, shapes = model.card.data, parallel.imap(_read_shape, jobs, workers, backlog=256)
    for source, shape in zip(summaries, shapes, strict=True):
        with skipping(source):
            if isinstance(shape, Exception):
                raise shape
            found = model.label([shape], allow_mismatch=request.options.allow_mismatch)
            label, confidence = found.classes[0], float(found.confidence[0])
            print(f"{source}: {data.classes[label]} ({confidence:.2f})")
            yield str(source), data.ids[label], data.classes[label], round(confidence, 4)


def _read_shape(job: tuple[Path, io.Reading, dict[str, str]]) -> Cloud | Exception:
    source, reading, extras = job
    try:
        return fields.renamed(io.read_shape(source, reading), extras)
    except _FILE_ERRORS as error:  # Raised in a worker, it would end the other files too.
        return error


def _to_show(
    model: "TrainedModel", source: Path, summary: io.Summary, classes: np.ndarray, request: Request
) -> records.Arrays:
    """An even share of the points that have a class, with the file's own if it has any."""
    known = model.card.data.labels_by_id(model.card.category_number(request.category))
    seen = sketches.Register(model.profile.sketches) if model.profile else ()
    rng, start = np.random.default_rng(0), 0
    trained_on, classified = False, not summary.standard_ids
    parts: list[records.Arrays] = []
    for cloud, ids, _ in io.scan(source, request.reading):
        own = classes[start : (start := start + len(cloud))]
        rows = np.flatnonzero((rng.random(len(cloud)) < _SHOWN_POINTS / len(classes)) & (own >= 0))
        parts.append({"xyz": cloud.xyz[rows], "predicted": own[rows]})
        parts[-1] |= {} if cloud.rgb is None else {"rgb": cloud.rgb[rows]}
        parts[-1] |= {} if ids is None else {"truth": relabel(ids[rows], known)}
        classified |= ids is not None and not np.isin(ids, las_classes.UNCLASSIFIED).all()
        trained_on = trained_on or cloud in seen
    shown = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if not len(shown["xyz"]):
        raise UserError(f"{source} holds only noise, so there is nothing to draw.")
    if "truth" in shown and not (classified and shown["truth"].max() >= 0):
        del shown["truth"]
    return {**shown, "name": np.array(source.name + " (trained on)" * trained_on)}
