"""From what a user asks for to a recipe."""

import dataclasses
from collections.abc import Collection
from typing import Any

from pointmtl_tf import recipes
from pointmtl_tf.config import Recipe, catalogue
from pointmtl_tf.data import fields, tasks
from pointmtl_tf.data.cloud import Manifest
from pointmtl_tf.errors import UserError
from pointmtl_tf.recipes import variants


@dataclasses.dataclass(frozen=True)
class Choice:
    """What a command or a call asks for; None leaves it to the data, or to a run that resumes.

    Attributes:
        model: A name that `catalogue.introduce` gave.
        recipe: One of `recipes.NAMES`. The default is `paper` on a benchmark, else `modern`.
        init_from: The run whose network to fine-tune.
        settings: Any others, by their flag names.
        validate: Score on validation data; see `variants.validating`.
    """

    model: str | None = None
    recipe: str | None = None
    init_from: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    validate: bool = False

    def __post_init__(self) -> None:
        if self.recipe not in (None, *recipes.NAMES):
            raise UserError(f"recipe must be {' or '.join(recipes.NAMES)}; got {self.recipe!r}.")

    def applied_to(self, recipe: Recipe, data: Manifest) -> Recipe:
        """`recipe` with the settings and the splits that are asked for."""
        recipe = recipe.overridden(self.settings)
        return variants.validating(recipe, data) if self.validate else recipe

    def with_value(self, name: str, value: Any) -> "Choice":
        """The same with one more thing chosen."""
        if name in ("model", "recipe"):
            return dataclasses.replace(self, **{name: value})
        return dataclasses.replace(self, settings=self.settings | {name: value})


def resolve(
    choice: Choice,
    data: Manifest,
    stored: Collection[str] = (),
    base: Recipe | None = None,
    source: Recipe | None = None,
) -> Recipe:
    """The recipe of a new run.

    Args:
        choice: What was asked for.
        data: Describes the data.
        stored: The arrays that all its clouds have.
        base: The recipe of a table's row; by default a paper's for the model and the data.
        source: That of the run which `init_from` names.
    """
    if not choice.model:
        model = source.model.name if source else "pointmtl" if base else _default(choice, data)
        return resolve(dataclasses.replace(choice, model=model), data, stored, base, source)
    recipe, is_benchmark = (base, True) if base else _start(choice.model, data)
    if (kind := choice.settings.get("sampling", recipe.sampling.kind)) != recipe.sampling.kind:
        recipe = recipe.replace(sampling=kind)
    if (
        (choice.recipe or (recipe.model.RECIPE if is_benchmark else "modern"))
        == "modern"
        != recipe.name
    ):
        recipe = variants.modern(recipe, data.task)
    if not is_benchmark:
        recipe = variants.fitted(recipe, data, stored)
    if data.sample:
        recipe = variants.small(recipe)
    if source and source.model.kind == recipe.model.kind:
        recipe = variants.with_network_of(source, recipe, fields.available(stored))
    return choice.applied_to(recipe, data)


def _default(choice: Choice, data: Manifest) -> str:
    """Lite for users' own data, unless a setting or the recipe that was typed is PointMTL's."""
    if data.dataset in {name for name, _ in recipes.PAPER} or choice.recipe == "paper":
        return "pointmtl"
    paper, lite = (_start(model, data)[0] for model in ("pointmtl", "lite"))
    own = paper.settings().keys() & choice.settings.keys()
    lite = lite.replace(sampling=choice.settings.get("sampling", lite.sampling.kind))
    return "pointmtl" if own - lite.settings().keys() else "lite"


def _start(model: str, data: Manifest) -> tuple[Recipe, bool]:
    """A paper's recipe with that network, and whether it is one for this very dataset."""
    named = model not in catalogue.PAPER_NAMES
    paper = "pointmtl" if model == "pointmtl" else "mfnet"
    paper = catalogue.settings_class(model).PAPER if named else paper
    known = recipes.paper_for(data.dataset, paper, or_other=named)
    recipe = known or recipes.PAPER[tasks.named(data.task).BENCHMARK, paper]
    if named:
        recipe = variants.with_network(recipe, model, data.task)
    return recipes.gapnet(recipe) if model == "gapnet" else recipe, known is not None
