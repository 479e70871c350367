"""Weights as arrays keyed by attribute path: the one form that both Keras versions load alike."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pointmtl_tf.errors import UserError
from pointmtl_tf.records import Arrays

# Paths that releases up to 0.2.0 stored, after any prefix of a checkpoint, and what they are now.
_GAP_LAYER = r"^((?:\w+/)?(?:align|mfels/\d+/local)/attention)"
_RENAMED = (
    (rf"{_GAP_LAYER}/own/", r"\1/point_code/"),
    (rf"{_GAP_LAYER}/own_score/", r"\1/point_score/"),
)
# Their PointMTL had no pooling beside its units.
_OF_POINTMTL, _POOL = r"(\w+/)?units/0/encoder/edge_kernel", r"(\w+/)?pools/\d+/.*"


def walk(node: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every public attribute of a layer and of the layers below it, with its path."""
    if id(node) in above:
        return
    yield path, node
    children: Iterable[tuple[Any, Any]] = ()
    if isinstance(node, keras.Model) and above and not hasattr(node, "make_layers"):
        children = enumerate(node.layers)  # A sequential or functional model.
    elif isinstance(node, keras.layers.Layer):
        children = [(k, v) for k, v in sorted(vars(node).items()) if not k.startswith("_")]
    elif isinstance(node, list | tuple | dict):
        children = node.items() if isinstance(node, dict) else enumerate(node)
    for name, child in children:
        yield from walk(child, f"{path}/{name}".lstrip("/"), (*above, id(node)))


def named(network: keras.layers.Layer) -> dict[str, Any]:
    """A built network's weights by path, such as `units/0/encoder/edge_kernel`.

    A weight that no public attribute holds, as in Keras's own layers, takes its own name after the
    path of the innermost layer that has it.
    """
    left, nodes = {id(weight) for weight in network.weights}, list(walk(network))
    found = {}

    def add(path: str, weight: Any) -> None:
        if id(weight) in left:
            left.remove(id(weight))
            found[path] = weight

    for path, node in nodes:
        add(path, node)
    layers = [(path, node) for path, node in nodes if isinstance(node, keras.layers.Layer)]
    for path, layer in sorted(layers, key=lambda own: -own[0].count("/") - bool(own[0])):
        for weight in layer.weights if left else ():
            name = weight.name.rpartition("/")[2].partition(":")[0]
            paths = (f"{path}/{f'{n}/' * bool(n)}{name}".lstrip("/") for n in itertools.count())
            add(next(own for own in paths if own not in found), weight)
    return found


def random_states(network: keras.layers.Layer) -> dict[str, Any]:
    """The variables that are no weights: the generators of Keras's own dropout and noise."""
    weights = {id(weight) for weight in network.weights}
    others = (own for own in network.non_trainable_variables if id(own) not in weights)
    return {str(number): variable for number, variable in enumerate(others)}


def read_values(variables: Mapping[str, Any]) -> Arrays:
    """Copies of the variables' values."""
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def migrated(arrays: Arrays, variables: Mapping[str, Any]) -> Arrays:
    """Weights or a checkpoint of any release, as today's `variables` take them.

    A layer that has been added since keeps its initial values, at a gain of 0.
    """

    def renamed(name: str) -> str:
        for old, new in _RENAMED:
            name = re.sub(old, new, name)
        return name

    def matching(pattern: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, name)]

    arrays = {renamed(name): array for name, array in arrays.items()}
    if matching(_OF_POINTMTL, arrays) and not matching(_POOL, arrays):
        added = read_values({name: variables[name] for name in matching(_POOL, variables)})
        arrays |= {name: own * (not name.endswith("/gamma")) for name, own in added.items()}
    return arrays


def assign(variables: Mapping[str, Any], arrays: Arrays, source: Path) -> None:
    """Sets every variable, after checking that the names and shapes match one for one."""
    arrays = migrated(arrays, variables)
    for name in sorted(variables.keys() | arrays.keys()):
        wanted = tuple(variables[name].shape) if name in variables else "no such weight"
        stored = arrays[name].shape if name in arrays else "nothing"
        if wanted != stored:
            raise UserError(f"{source} has {stored} for {name}, where the model has {wanted}.")
    for name, variable in variables.items():
        variable.assign(arrays[name])
