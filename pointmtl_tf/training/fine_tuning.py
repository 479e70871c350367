"""Starting from the weights of another run."""

import sys

import numpy as np

from pointmtl_tf import records
from pointmtl_tf.errors import UserError
from pointmtl_tf.inference import truth
from pointmtl_tf.inference.crop_model import CropModel
from pointmtl_tf.models import weights


def start_from(source: records.Run, model: CropModel) -> None:
    """Copies the weights of `source` that fit, and lists the rest, which keep their new values."""
    stored = weights.migrated(source.read_weights(), model.weights)
    network, old, new = model.network, source.card, model
    changed = {
        network.output_layers(): old.data.classes != new.data.classes,
        network.input_layers(): old.recipe.inputs.features != new.recipe.inputs.features,
        network.category_layers(): [*old.data.categories] != [*new.data.categories],
    }
    stale = tuple(f"{path}/" for paths, differs in changed.items() if differs for path in paths)
    fresh = []
    for name, weight in model.weights.items():
        if (
            name in stored
            and stored[name].shape == tuple(weight.shape)
            and not name.startswith(stale)
        ):
            weight.assign(stored[name])
        else:
            fresh.append(name)
    if changed[network.output_layers()]:
        _keep_known_classes(stored, source, model)
    loaded = [name for name in model.weights if name not in fresh]
    if 2 * len(loaded) < len(fresh):
        raise UserError(
            f"Only {len(loaded)} of {len(model.weights)} weights of {source.path} fit this "
            "network. Give it that run's model and widths."
        )
    modules = ", ".join(dict.fromkeys(name.split("/")[0] for name in loaded))
    print(f"Loaded {len(loaded)} weights from {source.path}, in: {modules}.", file=sys.stderr)
    print(f"New weights: {', '.join(fresh) or 'none'}.", file=sys.stderr)


def _keep_known_classes(stored: records.Arrays, source: records.Run, model: CropModel) -> None:
    """In a new head, the classes that `source` knows start from its outputs for them."""
    known = truth.class_table(model.data, source.card.data)
    heads = tuple(f"{path}/" for path in model.network.output_layers())
    for name, weight in model.weights.items():
        old, new = stored.get(name, np.empty(0)), np.array(weight.numpy())
        fits = old.shape == (*new.shape[:-1], len(source.card.data.classes))
        if name.startswith(heads) and fits and new.shape[-1:] == (len(model.data.classes),):
            new[..., [*known]] = old[..., [*known.values()]]
            weight.assign(new)
