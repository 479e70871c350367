"""The run folder: opening one, finding one, and holding one while it is written."""

import contextlib
import dataclasses
import filecmp
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pointmtl_tf import files, paths
from pointmtl_tf.config import catalogue
from pointmtl_tf.data import profile
from pointmtl_tf.data.store import Dataset, open_dataset
from pointmtl_tf.errors import UserError
from pointmtl_tf.records import checkpoints
from pointmtl_tf.records.card import Card
from pointmtl_tf.records.formats import Arrays, read_arrays, read_json, write_arrays

CARD = "run.json"
WEIGHTS = "weights.npz"
PROFILE = "trained_on.npz"
EXPORT_EXTRAS = "assets.extra"
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder, or the copy of its card and weights inside an export."""

    path: Path
    card: Card

    @property
    def weights(self) -> Path:
        return self.path / WEIGHTS

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def history(self) -> Path:
        return self.path / "history.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def previews(self) -> Path:
        return self.path / "previews.npz"

    @property
    def views(self) -> Path:
        return self.path / "views.npz"

    @property
    def export(self) -> Path:
        return self.path / "saved_model"

    @property
    def is_exported(self) -> bool:
        """Whether its export is whole, and of its present weights."""
        copy = self.export / EXPORT_EXTRAS / WEIGHTS
        both = copy.exists() and self.is_trained
        stale = both and not filecmp.cmp(copy, self.weights, shallow=False)
        return (self.export / "saved_model.pb").exists() and not stale

    @property
    def is_pretrained(self) -> bool:
        """Whether it comes with the package, which is never written to."""
        return self.path.resolve() in paths.pretrained().values()

    @property
    def is_trained(self) -> bool:
        return self.weights.is_file()

    @property
    def report(self) -> Path:
        return self.path / "report.md"

    def read_weights(self) -> Arrays:
        """The final weights or, of a run that was stopped, those of its newest checkpoint."""
        if self.is_trained:
            stored = read_arrays(self.weights).items()  # A pretrained model's are halved.
            return {k: v.astype("f4") if v.dtype == "f2" else v for k, v in stored}
        if (newest := checkpoints.load_newest(self.checkpoints)) is None:
            raise UserError(f"{self.path} has no weights yet. Run its command again.")
        arrays = newest[1]
        print(
            f"{self.path} has not finished training: these are its weights after "
            f"{arrays['step']:,} of {arrays['total_steps']:,.0f} updates.",
            file=sys.stderr,
        )
        return {
            k.removeprefix("weights/"): v for k, v in arrays.items() if k.startswith("weights/")
        }

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.metrics)

    def read_profile(self, dataset: Dataset | None = None) -> profile.Profile | None:
        """What the model is trained on. It is measured and stored the first time that it is needed.

        None means that a run of format 1 has lost its data.
        """
        path, card = self.path / PROFILE, self.card
        if path.is_file():
            return profile.Profile.from_arrays(read_arrays(path))
        with contextlib.suppress(UserError):
            dataset = dataset or (open_dataset(card.data_dir) if card.data_dir else None)
        if dataset is None or not card.is_of(dataset):
            return None
        clouds = dataset.clouds(*card.recipe.train_splits)
        found = profile.Profile.of(
            clouds, card.recipe.inputs.arrays, not card.recipe.sampling.OBJECTS
        )
        with contextlib.suppress(UserError):
            earlier = open_run(card.init_from).read_profile() if card.init_from else None
            found = found.after(earlier) if earlier else found
        with contextlib.suppress(OSError, UserError):  # The folder may be read-only, or in use.
            write_arrays(path, found.to_arrays())
        return found


def open_run(path: str | Path) -> Run:
    """Opens a run folder or an export."""
    path = card_folder(Path(path))
    if not (path / CARD).is_file():
        problem = f"it has no {CARD}" if path.is_dir() else "there is no such folder"
        raise UserError(f"{path} is not a run or an export: {problem}.")
    return Run(path, Card.read(path / CARD))


def folder_of(run_dir: str | Path | None, pretrained: str | None, flag: str) -> str | None:
    """The folder that `flag` gave, or that of a model that comes with the package; not both."""
    if not pretrained:
        return str(run_dir) if run_dir else None
    if run_dir:
        raise UserError(f"Give --{flag} or --pretrained, not both.")
    if pretrained not in (known := paths.pretrained()):
        raise UserError(f"The pretrained models are: {', '.join(known)}; got {pretrained!r}.")
    return str(known[pretrained])


def open_model(path: str | Path, model: str | type | None) -> Run:
    """Opens a run in order to use its network, which the user must name if it is theirs."""
    run = open_run(path)
    own = run.card.recipe.model
    name = catalogue.introduce(model) if model else own.name
    if name != own.name and not (":" in name and ":" in own.name):
        raise UserError(f"{run.path} holds {own.name}, not {name}.")
    if name != own.name:  # The class has moved; its weights are checked one for one.
        catalogue.introduce(catalogue.network_class(name), own.name)
    catalogue.require(own.kind)
    return run


def card_folder(path: Path) -> Path:
    """Where a run folder or an export keeps its card."""
    is_export = (path / EXPORT_EXTRAS / CARD).is_file() and not (path / CARD).is_file()
    return path / EXPORT_EXTRAS if is_export else path


def stored_in(path: str | Path | None) -> Run | None:
    """The run that a folder holds, if it is named and holds one."""
    return open_run(path) if path and Path(path, CARD).is_file() else None


def locate(parent: Path, cards: Sequence[Card]) -> list[Path]:
    """For each card, the folder in `parent` that holds that run under any name, or a new one."""
    stored = []
    for path in sorted(parent.glob(f"*/{CARD}")):
        with contextlib.suppress(UserError, OSError):
            stored.append(open_run(path.parent))
    stored.sort(key=lambda run: (not run.metrics.exists(), not run.is_trained))
    found = []
    for card in cards:
        alike = (run for run in stored if run.card.fingerprint == card.fingerprint)
        same = (run.path for run in alike if not card.differences_from(run.card))
        found.append(next(same, parent / card.folder_name()))
    return found


@contextlib.contextmanager
def claim(path: Path, card: Card, overwrite: bool = False) -> Iterator[Run]:
    """Holds a new run folder, or one of the same run, against other processes."""
    import filelock

    others = (e for e in path.glob("*") if e.name != _LOCK and not files.is_temporary(e))
    if not (path / CARD).exists() and any(others) and not overwrite:
        raise UserError(
            f"{path} holds files that are not a run. Give a new --run_dir, or --overwrite to write "
            "among them."
        )
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is using {path}. Give another --run_dir.") from None
    try:
        stored = stored_in(path)
        card = same_as(stored, card)
        if stored is None or stored.card != card:
            card.write(path / CARD)
        yield Run(path, card)
    finally:
        lock.release()


def same_as(stored: Run | None, card: Card) -> Card:
    """The card to go on with: that of any stored run, after checking that `card` describes it."""
    if stored is None:
        return card
    if causes := card.differences_from(stored.card):
        again = " Or prepare its own data again." * (card.fingerprint != stored.card.fingerprint)
        raise UserError(
            f"{stored.path} holds another run: {'; '.join(causes)}. Give another --run_dir, with "
            f"--init_from to start from this one's weights.{again}"
        )
    return dataclasses.replace(stored.card, data_dir=card.data_dir)
