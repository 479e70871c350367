"""Several runs with one report: the rows and folds of a table, seeds, and the values of a sweep."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pointmtl_tf import records
from pointmtl_tf.config import Options, as_typed
from pointmtl_tf.data import tasks
from pointmtl_tf.data.store import Dataset
from pointmtl_tf.recipes.choice import Choice
from pointmtl_tf.reports import plots, results, table_report, text
from pointmtl_tf.runs import pipeline
from pointmtl_tf.tables import Row, Table


class Sweep(NamedTuple):
    """A setting, `model` or `recipe`, and the values to give it."""

    name: str
    values: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Series:
    """What to run.

    Attributes:
        name: For the report's folder.
        choice: What all runs share.
        sweep: What varies between them, beside the rows.
        num_seeds: Repeats, from the seed of `choice` on.
        wanted: Whether a run of a row is to be trained now; finished ones are reported anyway.
    """

    name: str
    choice: Choice
    sweep: Sweep | None = None
    num_seeds: int = 1
    wanted: Callable[[Row, records.Card], bool] = lambda row, card: True

    def choices(self) -> list[Choice]:
        """One for each value of the sweep."""
        if self.sweep is None:
            return [self.choice]
        return [self.choice.with_value(self.sweep.name, value) for value in self.sweep.values]


class _Job(NamedTuple):
    """One row at one value of the sweep; `repeats` has each seed's run of each fold."""

    place: int
    table: Table
    row: Row
    repeats: list[list[records.Run]]


def complete(
    series: Series,
    dataset: Dataset,
    parent: Path,
    options: Options,
    table_for: Callable[[Choice], Table] | None = None,
) -> str | None:
    """Finishes the runs in `parent` and reports on them.

    Args:
        series: What to run.
        dataset: The data.
        parent: Holds the runs and the report's folder.
        options: How to execute.
        table_for: Gives the rows for a choice; by default one, as `pointmtl train` would train it.

    Returns:
        A summary for the terminal or, on any host but the first, None.
    """
    jobs = []
    for place, choice in enumerate(series.choices()):
        table = table_for(choice) if table_for else _own_table(series.choice, choice, dataset)
        for row in table.rows:
            bases = row.recipes() if table_for else [None]
            cards = [pipeline.card_for(choice, dataset, base) for base in bases]
            jobs.append(_Job(place, table, row, _repeats(cards, series.num_seeds, parent)))
    finished = [
        pipeline.complete(run.path, run.card, dataset, options)
        for job in jobs
        for run in itertools.chain(*job.repeats)
        if series.wanted(job.row, run.card)
    ]
    return _report(series, jobs, parent, options) if all(finished) else None


def _own_table(shared: Choice, choice: Choice, dataset: Dataset) -> Table:
    """A table without published rows, whose row is the run without the swept setting."""
    model = pipeline.recipe_for(choice, dataset).model.name
    plain = dataclasses.replace(choice, model=model, settings=shared.settings)
    recipe, data = pipeline.recipe_for(plain, dataset), dataset.manifest
    task = tasks.named(data.task)
    keys = sorted(task.COLUMNS, key=lambda key: key == task.HEADLINE)
    columns = {task.COLUMNS[key]: key for key in keys}
    return Table("Scores", data.dataset, data.dataset, columns, (Row(recipe.model.name, recipe),))


def _repeats(cards: list[records.Card], seeds: int, parent: Path) -> list[list[records.Run]]:
    repeats = []
    for offset in range(seeds):
        recipes = (card.recipe.replace(seed=card.recipe.training.seed + offset) for card in cards)
        own = [dataclasses.replace(c, recipe=r) for c, r in zip(cards, recipes, strict=True)]
        repeats.append(list(map(records.Run, records.locate(parent, own), own)))
    return repeats


def _report(series: Series, jobs: list[_Job], parent: Path, options: Options) -> str:
    found = [(job, results.from_planned(job.row, job.repeats)) for job in jobs]
    sections = []
    for title in dict.fromkeys(job.table.title for job in jobs):
        own = [(job, result) for job, result in found if job.table.title == title]
        rows = tuple(dict.fromkeys(job.row for job, _ in own))
        table = dataclasses.replace(own[0][0].table, rows=rows)
        sections.append((table, [result for _, result in own if result]))
    first = jobs[0].repeats[0][0]
    digest = hashlib.sha256(f"{first.path.name} {series.sweep}".encode()).hexdigest()[:8]
    words = ["sample"] * first.card.data.sample + [series.name]
    words += [f"sweep-{series.sweep.name}"] if series.sweep else []
    folder, images = parent / records.as_name("-".join([*words, digest])), {}
    if series.sweep:
        images["sweep.png"] = _sweep_plot(series.sweep, found)
    gaps = _gaps(series, found)
    closing = [text.bullets(gaps)] * bool(gaps)
    table_report.write(sections, folder, closing, images=images, overwrite=options.overwrite)
    lines = [*(table_report.summary(*section) for section in sections), *gaps]
    lines += [f"Plot: {folder / name}" for name in images]
    return "\n".join([*lines, f"Report: {folder / 'report.md'}"])


def _gaps(series: Series, found: list[tuple[_Job, results.Result | None]]) -> list[str]:
    """How far each row or value lies from the first, in the last column."""
    column, key = list(found[0][0].table.columns.items())[-1]

    def name(job: _Job) -> str:
        swept = (
            [as_typed(series.sweep.name, series.sweep.values[job.place])] if series.sweep else []
        )
        return ", ".join([job.row.label or job.row.key] * job.table.ablation + swept)

    scores = [(name(job), result.values(key)) for job, result in found if result]
    return [
        f"{label} against {scores[0][0]}: {text.difference(own, scores[0][1])} {column}"
        for label, own in scores[1:]
        if own and scores[0][1]
    ]


def _sweep_plot(sweep: Sweep, found: list[tuple[_Job, results.Result | None]]) -> bytes:
    first = found[0][0]
    column, key = list(first.table.columns.items())[-1]
    lines: dict[str, list[tuple[int, float, float]]] = {}
    for job, result in found:
        if result and (mean := result.mean(key)) is not None:
            name = (job.row.label or job.row.key) if job.table.ablation else ""
            lines.setdefault(name, []).append((job.place, mean, result.spread(key) or 0))
    ticks = [as_typed("", value)[1:] for value in sweep.values]
    caveat = "GENERATED SAMPLE DATA" * first.repeats[0][0].card.data.sample
    return plots.sweep(sweep.name, ticks, column, lines, caveat)
