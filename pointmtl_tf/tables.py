"""The papers' tables: which recipe each row is, and what was published for it."""

import dataclasses
import functools
import json
import runpy
from pathlib import Path

from pointmtl_tf import paths, recipes
from pointmtl_tf.config import Recipe, described_fields
from pointmtl_tf.runs import Card

HIDDEN_TEST = (
    "Published figures are scores on the hidden test set, and ours are on the validation split. "
    "Upload a run's submission.zip to the benchmark for the figure that compares."
)
_SIZE_ONLY = {"width_multiplier", "level_sizes", "level_widths", "sic_points", "geometry_values"}


@dataclasses.dataclass(frozen=True)
class Row:
    """One result.

    Attributes:
        key: Its name in `published.json`, and for `--rows`.
        recipe: What is trained.
        label: Its name in reports, if not the key.
        folds: If given, one run holds out each of these areas, and their confusions are pooled.
    """

    key: str
    recipe: Recipe
    label: str = ""
    folds: tuple[str, ...] = ()

    def recipes(self) -> list[Recipe]:
        """The recipe of each of its runs."""
        return [recipes.holding_out(self.recipe, area) for area in self.folds] or [self.recipe]

    def fold_of(self, recipe: Recipe) -> int | None:
        """Which of its runs has the splits of `recipe`, if one has."""
        splits = [(own.train_splits, own.test_splits) for own in self.recipes()]
        own = (recipe.train_splits, recipe.test_splits)
        return splits.index(own) if own in splits else None

    def has_model_of(self, recipe: Recipe) -> bool:
        """Whether the two networks are the same, sizes aside."""
        if recipe.model.kind != self.recipe.model.kind:
            return False
        own = {field.name for field in described_fields(recipe.model)} - _SIZE_ONLY
        return not own & recipe.changes_from(self.recipe).keys()


@dataclasses.dataclass(frozen=True)
class Table:
    """One table of a paper.

    Attributes:
        title: Its name in `published.json`, such as `MFNet Table 2`.
        subject: What it shows.
        dataset: The converter's name of its data.
        columns: For each printed column, our key in `metrics.json`.
        rows: What we reproduce; its other published rows are shown for comparison.
        ablation: Whether a script runs all rows; otherwise `--model` picks one.
        notes: Errata and caveats that bear on reading it.
    """

    title: str
    subject: str
    dataset: str
    columns: dict[str, str]
    rows: tuple[Row, ...]
    ablation: bool = False
    notes: tuple[str, ...] = ()

    @property
    def published(self) -> dict[str, dict[str, float]]:
        """Every printed row, by key; none for a table of one's own."""
        return _published().get(self.title, {})


@functools.cache
def _published() -> dict[str, dict[str, dict[str, float]]]:
    return json.loads(Path(__file__).with_name("published.json").read_text())


def scripts(folder: str) -> dict[str, Path]:
    """The scripts of `experiments` or `data_prep`, by name."""
    return {path.stem: path for path in sorted(paths.bundled(folder).glob("[!_]*.py"))}


@functools.cache
def all_tables() -> list[tuple[str, Table]]:
    """Every table with the name of its script, in the papers' order."""
    found = [
        (name, table)
        for name, path in scripts("experiments").items()
        for table in runpy.run_path(str(path))["TABLES"]
    ]
    order = {title: number for number, title in enumerate(_published())}
    return sorted(found, key=lambda pair: order.get(pair[1].title, len(order)))


def published_for(card: Card) -> tuple[str, dict[str, float]]:
    """The name of the row closest to a single run, and its values by our keys and class names."""
    candidates = [
        (table, row)
        for _, table in all_tables()
        for row in table.rows
        if table.dataset == card.data.dataset
        and not row.folds
        and row.key in table.published
        and recipes.model_name(row.recipe) == card.model_name
        and row.recipe.test_splits == card.recipe.test_splits
        and (row.has_model_of(card.recipe) or not table.ablation)
    ]
    if not candidates:
        return "", {}
    table, row = min(candidates, key=lambda c: (not c[1].has_model_of(card.recipe), c[0].ablation))
    values = {table.columns.get(key, key): value for key, value in table.published[row.key].items()}
    return f"{table.title}: {row.label or row.key}", values
