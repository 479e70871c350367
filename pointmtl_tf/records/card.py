"""The card of a run: what was trained, and on which data."""

import dataclasses
import functools
import hashlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

import pointmtl_tf.sampling  # noqa: F401  It registers the kinds that a card may name.
from pointmtl_tf.config import NamedNetwork, Recipe, Sampling, catalogue
from pointmtl_tf.data import fields, profile, tasks
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.data.store import Dataset, overlap
from pointmtl_tf.errors import UserError
from pointmtl_tf.records.formats import FORMAT, read_json, write_json


@dataclasses.dataclass(frozen=True)
class Card:
    """The content of `run.json`: all that is needed to rebuild a model and read its output.

    Attributes:
        recipe: The settings.
        data: The data's manifest, without its lists of clouds.
        fingerprint: The digest of the data.
        data_dir: Where the data was.
        init_from: The run whose weights this one started from.
        earlier_ends: The updates at which it had finished, and was then trained for longer.
    """

    recipe: Recipe
    data: Manifest
    fingerprint: str
    data_dir: str
    init_from: str | None = None
    earlier_ends: tuple[int, ...] = ()
    format: int = FORMAT

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset, init_from: Path | None = None) -> "Card":
        """The card of `recipe` on `dataset`, after checking that the two fit."""
        _check_fit(recipe, dataset)
        ranges = []
        for name in (name for name in recipe.inputs.arrays if fields.get(name).ranged):
            levels = profile.quantiles(dataset.clouds(*recipe.train_splits), name)
            low, high = float(levels.min()), float(levels.max())
            ranges.append((name, low, high if high > low else low + 1))
        return cls(
            dataclasses.replace(recipe, inputs=recipe.inputs.changed(ranges=tuple(ranges))),
            dataclasses.replace(dataset.manifest, splits={}, submission={}),
            dataset.fingerprint_with(recipe.inputs.arrays),
            str(dataset.path.resolve()),
            str(init_from.resolve()) if init_from else None,
        )

    @classmethod
    def read(cls, path: Path) -> "Card":
        """The card in a `run.json` of any release."""
        from pydantic import ValidationError

        content = read_json(path)
        try:
            parts = content["recipe"]
            kinds: dict[str, Any] = {
                "model": catalogue.PAPER_KINDS.get(parts["model"]["kind"], NamedNetwork),
                "sampling": Sampling.named(parts["sampling"]["kind"]),
            }
            parts |= {
                name: _reader(kind).validate_python(parts[name]) for name, kind in kinds.items()
            }
            card = _reader(Card).validate_python(content)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise UserError(f"{path} is damaged at {where}.") from error
        except (LookupError, TypeError) as error:
            raise UserError(f"{path} is damaged in its recipe.") from error
        if card.format == 1:
            return dataclasses.replace(card, data=card.data.from_format_1(), format=FORMAT)
        return card

    def write(self, path: Path) -> None:
        write_json(path, dataclasses.asdict(self))

    @property
    def model_name(self) -> str:
        """As `--model` takes it."""
        return self.recipe.model.name

    def is_of(self, dataset: Dataset) -> bool:
        """Whether that is the data of this run."""
        return dataset.fingerprint_with(self.recipe.inputs.arrays) == self.fingerprint

    def category_number(self, name: str | None) -> int | None:
        """For parts, the index of a category, which needs no name if it is the only one."""
        known = [own.lower() for own in self.data.categories]
        if name is None and len(known) < 2:
            return 0 if known else None
        if str(name).lower() not in known:
            names = ", ".join(self.data.categories)
            raise UserError(
                f"category must be one of {names}; got {name}."
                if known
                else "This model has no categories."
            )
        return known.index(str(name).lower())

    def differences_from(self, other: "Card") -> list[str]:
        """Why `other` describes another run; empty if it does not."""
        old = other.recipe.settings() | {"init_from": other.init_from}
        new = self.recipe.settings() | {"init_from": self.init_from}
        causes = [f"{k} was {old.get(k)}, not {v}" for k, v in new.items() if old.get(k) != v]
        if other.recipe.model.kind != self.recipe.model.kind:
            causes = [f"the model was {other.model_name}, not {self.model_name}"]
        if other.fingerprint != self.fingerprint:
            causes.insert(0, f"the data differs from what was in {other.data_dir}")
        return causes

    def folder_name(self) -> str:
        """The name for a new folder, which shows the main settings; `locate` finds an old one."""
        settings = self.recipe.settings()
        identity = json.dumps([settings, self.fingerprint, self.init_from], sort_keys=True)
        words = ["sample"] * self.data.sample + [self.data.dataset]
        words += [split.lower().replace("_", "") for split in self.recipe.test_splits]
        words += [self.model_name, self.recipe.name]
        if "lambda_sic" in settings:
            words.append(f"lambda{settings['lambda_sic']:g}")
        words += [f"seed{settings['seed']}", hashlib.sha256(identity.encode()).hexdigest()[:8]]
        return as_name("-".join(words))


def as_name(text: str) -> str:
    """`text` with only the characters that suit a folder's name."""
    return re.sub(r"[^\w.+-]", "_", text)


def _check_fit(recipe: Recipe, dataset: Dataset) -> None:
    data, available = dataset.manifest, fields.available(dataset.fields - {"projection"})
    recipe.check_sizes()
    for pair in itertools.product(recipe.train_splits, recipe.test_splits):
        if overlap(*pair):
            raise UserError(f"{max(pair)} cannot serve to both train and test.")
    if len(data.classes) < 2:
        raise UserError(
            f"Training needs at least two classes, and the data has only {data.classes[0]}."
        )
    if recipe.sampling.OBJECTS != tasks.named(data.task).OBJECTS:
        raise UserError(f"{recipe.sampling.kind} sampling does not suit {data.task} data.")
    if data.grid and recipe.settings().get("cell_size", data.grid) != data.grid:
        raise UserError(f"{dataset.path} is stored on a grid, so cell_size must be {data.grid}.")
    if missing := [name for name in recipe.inputs.features if name not in available]:
        raise UserError(
            f"The model needs {' and '.join(missing)}, which {dataset.path} lacks. There, "
            f"--features takes {', '.join(sorted(available))}."
        )
    for splits in (recipe.train_splits, recipe.test_splits):
        if not dataset.clouds(*splits):
            raise UserError(f"{dataset.path} has no clouds in {', '.join(splits)}.")


@functools.cache
def _reader(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
