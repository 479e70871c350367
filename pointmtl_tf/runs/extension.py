"""Training a finished run for longer."""

import dataclasses
import shutil

from pointmtl_tf import records
from pointmtl_tf.config import Recipe
from pointmtl_tf.errors import UserError
from pointmtl_tf.records import checkpoints

_LENGTH = ("max_steps", "minutes", "epochs", "min_steps", "most_minutes", "plain_epochs")


def is_longer(run: records.Run, recipe: Recipe) -> bool:
    """Whether the run has finished, and `recipe` differs from its own just by a greater length."""
    if not (_only_length_differs(run, recipe) and run.is_trained and run.history.exists()):
        return False
    done, asked, old = records.read_json(run.history), recipe.training, run.card.recipe.training
    if asked.minutes:
        return asked.minutes > (old.minutes or done["steps"] * (done["step_ms"] or 0) / 60_000)
    if asked.max_steps:
        return asked.max_steps > done["steps"]
    return asked.epochs >= round(done["epochs"]) + 1


def check_length(run: records.Run, recipe: Recipe) -> None:
    """Raises if `recipe` is the run's own at another length."""
    if _only_length_differs(run, recipe):
        old, new = run.card.recipe.settings(), recipe.settings()
        name = max((n for n in _LENGTH if old[n] != new[n]), key=lambda n: bool(new[n]))
        raise UserError(
            f"{run.path} holds a run of another length: {name} was {old[name] or 'not set'}, not "
            f"{new[name]}. A run is never shortened, and is lengthened only once it has finished, "
            "on one host. Resume it as it began, or give another --run_dir, with --init_from."
        )


def extended(run: records.Run, recipe: Recipe) -> records.Card:
    """The card of a finished run that is to go on under a longer `recipe`."""
    ends = (*run.card.earlier_ends, records.read_json(run.history)["steps"])
    return dataclasses.replace(run.card, recipe=recipe, earlier_ends=ends)


def reopen(run: records.Run, card: records.Card) -> None:
    """Gives a finished run an `extended` card. Its result so far stays, as a run inside it."""
    end = card.earlier_ends[-1]
    if not checkpoints.named(run.checkpoints, end).is_file():
        raise UserError(
            f"{run.path} has lost its last checkpoint, so it cannot go on. Start a new run from "
            "its weights with --init_from."
        )
    with records.claim(run.path, run.card):
        kept = run.path / "earlier" / f"step-{end}"
        kept.mkdir(parents=True, exist_ok=True)
        results = [run.metrics, run.history, run.weights]
        for path in (*results, run.path / records.PROFILE, run.path / records.CARD):
            if path.exists():
                shutil.copy(path, kept)
        # Killed in between, the run only writes these again from its last checkpoint.
        for path in (run.metrics, run.weights):
            path.unlink(missing_ok=True)
        card.write(run.path / records.CARD)


def _only_length_differs(run: records.Run, recipe: Recipe) -> bool:
    changes = {name for name, _ in recipe.settings().items() - run.card.recipe.settings().items()}
    return bool(changes) and changes.issubset(_LENGTH)
