"""`pointmtl predict`: files in; labelled copies, a picture or a page out."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointmtl_tf import files, progress, runs
from pointmtl_tf.data import io
from pointmtl_tf.errors import UserError
from pointmtl_tf.options import Options
from pointmtl_tf.reports import pictures, text, viewer

if TYPE_CHECKING:
    from pointmtl_tf.trained import TrainedModel

_SHOWN_POINTS = 500_000


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `pointmtl predict`."""

    output: Path | None = None
    category: str | None = None
    columns: Sequence[str] | None = None
    picture: bool = False
    html: bool = False


def label_files(run: runs.Run, sources: Sequence[Path], request: Request, options: Options) -> None:
    """Labels each file. A bad one is reported and skipped, and the command then fails."""
    if not sources:
        raise UserError("Name the files to label: pointmtl predict --run_dir=RUN scan.laz")
    shapes = run.card.data.task == "shape"
    if shapes and (request.picture or request.html):
        raise UserError("--picture and --html show point labels; this model classifies shapes.")
    outputs = [] if shapes else _outputs(sources, request.output)
    for output in [request.output] if shapes and request.output else outputs:
        if output.exists() and any(s.exists() and output.samefile(s) for s in sources):
            raise UserError(f"{output} is an input, which is never overwritten.")
    from pointmtl_tf.trained import TrainedModel

    model = TrainedModel(run, options)
    if run.card.data.sample:
        print("This model was trained on generated data, not on real scans.", file=sys.stderr)
    failures, classified = [], []
    for number, source in enumerate(sources):
        try:
            if shapes:
                classified.append(_classify(model, source, request))
            else:
                label_file(model, source, outputs[number], request)
        except UserError as error:
            if len(sources) == 1:
                raise
            print(f"Skipped: {error}", file=sys.stderr)
            failures.append(source.name)
    if classified and request.output:
        header = ("file", "label", "class", "confidence")
        files.write(request.output, text.as_csv([header, *classified]))
    if failures:
        raise UserError(f"{len(failures)} of {len(sources)} files failed: {', '.join(failures)}.")


def _outputs(sources: Sequence[Path], output: Path | None) -> list[Path]:
    """`output` itself for one file; else `NAME.labelled.EXT` in that folder or beside each."""
    named = output is not None and bool(output.suffix) and not output.is_dir()
    if output is not None and named and len(sources) > 1:
        raise UserError(f"--output must be a folder when there are several files; got {output}.")
    outputs = [
        output
        if output is not None and named
        else (output or source.parent) / f"{source.stem}.labelled{io.labelled_suffix(source)}"
        for source in sources
    ]
    for number, (source, own) in enumerate(zip(sources, outputs, strict=True)):
        if own in outputs[:number]:
            raise UserError(f"Two inputs would both be written to {own}. Label them separately.")
        if len(sources) == 1:
            io.check_output(source, own)
    return outputs


def _classify(model: "TrainedModel", source: Path, request: Request) -> tuple[str, int, str, float]:
    (label,), (confidence,) = model.label([io.read_shape(source, request.columns)])
    print(f"{source}: {model.classes[label]} ({confidence:.2f})")
    return str(source), int(label), model.classes[label], round(float(confidence), 4)


def label_file(model: "TrainedModel", source: Path, output: Path, request: Request) -> None:
    """Writes the labelled copy of one file, and the picture or page that was asked for."""
    io.check_output(source, output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with progress.bar("Labelling", "points") as show:
        chunks = io.read_chunks(source, request.columns)
        labels, confidence = model.label(chunks, request.category, show, output.parent)
    io.write_labelled(source, output, labels, confidence, request.columns)
    print(f"{output}: {len(labels):,} points")
    if not (request.picture or request.html):
        return
    shown, classes = _to_show(model, source, labels, request), list(model.classes.values())
    if request.picture:
        pictures.compare([shown], classes, output.with_suffix(".png"))
        print(output.with_suffix(".png"))
    if request.html:
        viewer.write(shown, classes, output.with_suffix(".html"))
        print(output.with_suffix(".html"))


def _to_show(
    model: "TrainedModel", source: Path, labels: np.ndarray, request: Request
) -> runs.Arrays:
    """An even share of the points with their class indices, and the file's own if it has any."""

    def indices(ids: np.ndarray) -> np.ndarray:
        return np.select([ids == own for own in model.classes], range(len(model.classes)), -1)

    rng, start = np.random.default_rng(0), 0
    parts: list[runs.Arrays] = []
    for cloud, truth in io.read_labelled_chunks(source, request.columns):
        rows = np.flatnonzero(rng.random(len(cloud)) < _SHOWN_POINTS / len(labels))
        parts.append({"xyz": cloud.xyz[rows], "predicted": indices(labels[start + rows])})
        parts[-1] |= {} if cloud.rgb is None else {"rgb": cloud.rgb[rows]}
        parts[-1] |= {} if truth is None else {"truth": indices(truth[rows])}
        start += len(cloud)
    shown = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "truth" in shown and shown["truth"].max() < 0:
        del shown["truth"]
    return {**shown, "name": np.array(source.name)}
