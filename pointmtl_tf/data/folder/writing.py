"""Storing a folder's objects, and its scans cut into pieces."""

import dataclasses
import functools
import itertools
from collections import Counter
from pathlib import Path

import numpy as np

from pointmtl_tf.data import geometry, parallel, store, strays, survey
from pointmtl_tf.data.boxes import Box, inside
from pointmtl_tf.data.cloud import Cloud, Manifest
from pointmtl_tf.data.folder.sources import Options, Source, labelled_chunks, read_whole
from pointmtl_tf.data.folder.splits import by_split, plan
from pointmtl_tf.data.io import npy
from pointmtl_tf.errors import UserError


def add_shapes(
    writer: store.Writer,
    manifest: Manifest,
    sources: list[Source],
    options: Options,
    workers: int | None,
) -> Manifest:
    """Stores objects, for either task on them."""
    if all(source.split == "train" for source in sources):
        raise UserError("Validation needs a second file of some class, or files in a val folder.")
    read = functools.partial(read_shape, options)
    for shape in parallel.track("Writing", read, sources, workers, backlog=64):
        writer.add(shape)
    estimated = () if all("normals" in source.fields for source in sources) else ("normals",)
    return dataclasses.replace(manifest, splits=by_split(sources), estimated=estimated)


def read_shape(options: Options, source: Source) -> Cloud:
    """An object in the unit ball. One with part labels keeps all its points but the strays."""
    if not options.task.PER_POINT:
        shape = read_whole(options, source)
    else:
        whole = joined(source.name, list(labelled_chunks(options, source)))
        shape = strays.clear_shape(whole)[0]
    return dataclasses.replace(geometry.as_shape(shape), name=source.name, category=source.category)


def joined(name: str, chunks: list[Cloud]) -> Cloud:
    """Chunks of one origin as one cloud."""
    parts = [chunk.point_arrays() for chunk in chunks]
    arrays = {field: np.concatenate([part[field] for part in parts]) for field in parts[0]}
    return Cloud.from_arrays(name, chunks[0].origin, arrays)


def add_scenes(
    writer: store.Writer,
    manifest: Manifest,
    sources: list[Source],
    options: Options,
    val_fraction: float,
    workers: int | None,
) -> Manifest:
    """Stores scans. Each passes through scratch files, so that a large one is never held whole."""
    scale = survey.typical([source.scale for source in sources if source.scale])
    block, cell = survey.propose_sizes(scale)
    doubts = survey.doubts(scale)
    extent = " x ".join(f"{length:,.4g}" for length in scale.extent)
    notes = [f"A typical scan spans {extent}. Proposed sizes: blocks {block:g}, cells {cell:g}."]
    for units, count in Counter(
        s.summary.stated_units for s in sources if s.summary.converted
    ).items():
        notes.append(
            f"{count} scan(s) were converted to metres from {options.reading.units or units}."
        )

    has_val = any(source.split == "val" for source in sources)
    plans = [plan(s, None if has_val or s.split != "train" else val_fraction) for s in sources]
    if not has_val and any(source.split == "train" for source in sources):
        notes.append("Validation is a strip along one side of the only training scan.")
    pieces = list(itertools.chain(*plans))
    folders = {piece.name: writer.scratch / str(i) for i, piece in enumerate(pieces)}
    jobs = [
        (dataclasses.replace(source, scan=None), [(p.box, folders[p.name]) for p in its_pieces])
        for source, its_pieces in zip(sources, plans, strict=True)
    ]
    origins = list(parallel.track("Cutting", functools.partial(cut, options), jobs, workers))
    parts = [(p.name, o, folders[p.name]) for ps, o in zip(plans, origins, strict=True) for p in ps]
    marked, far = sum(source.noise for source in sources), 0
    for cloud, count in parallel.track("Writing", finish_piece, parts, workers, backlog=2):
        writer.add(cloud)
        far += count
    if marked or far:
        notes.append(
            f"{marked + far:,} points are noise, and are neither trained on nor scored: {marked:,} "
            f"withheld or classed as such, and {far:,} far from the rest."
        )
    return dataclasses.replace(
        manifest,
        splits=by_split(pieces),
        notes=(*notes, *(f"Warning: {doubt}" for doubt in doubts)),
        block_size=block,
        cell_size=cell,
    )


def cut(options: Options, job: tuple[Source, list[tuple[Box, Path]]]) -> tuple[float, float, float]:
    """Deals a scan's points into a folder for each box; returns their origin."""
    source, boxes = job
    for number, chunk in enumerate(labelled_chunks(options, source)):
        for box, folder in boxes:
            folder.mkdir(exist_ok=True)
            part = chunk.take(inside(chunk.xyz, box))
            with (folder / f"{number:08d}.npz").open("wb") as file:
                npy.write(file, part.point_arrays())
    return chunk.origin


def finish_piece(job: tuple[str, tuple[float, float, float], Path]) -> tuple[Cloud, int]:
    """One stored cloud from its scratch folder, and the number of strays that it is rid of."""
    name, origin, folder = job
    chunks = []
    for path in sorted(folder.iterdir()):
        with np.load(path) as archive:
            chunks.append(Cloud.from_arrays(name, origin, dict(archive)))
        path.unlink()
    cloud, stray = strays.clear_scene(joined(name, chunks))
    return cloud, int(stray.sum())
