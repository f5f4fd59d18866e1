"""Rebuilding a learner for a changed description, without losing what it has learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array, Shape
from nntrain.network import Description, Network
from nntrain.training import state
from nntrain.training.learner import Learner
from nntrain.training.saving import open_learner


def rebuilt(old: Learner, description: Description) -> Learner:
    """Weights may grow. A new unit starts as the mean of the old ones, so it never scores best."""
    new = open_learner(Network(description), replace(old.opened, complete=False), old.parts)
    new.engine.check_room()
    new.opened, new.last_checkpoint = old.opened, old.last_checkpoint
    new.trained = old.trained
    new.data.learned, new.data.inherited = old.data.learned, old.data.inherited
    specs = new.engine.store.specs
    facts, arrays = state.capture(old.stepper)
    weights = old.engine.weights.items()
    new.engine.assign({name: _grown(x, specs[name].shape, "mean") for name, x in weights})
    for key, array in arrays.items():
        name = key.split("/", 2 if key.startswith("optimizer/") else 1)[-1]
        is_weight = key.startswith(state.LATEST)
        arrays[key] = _grown(array, specs[name].shape, "mean" if is_weight else "constant")
    state.restore(new.stepper, state.State(facts, arrays))
    return new


def _grown(array: Array, shape: Shape, filling: Literal["mean", "constant"]) -> Array:
    return np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape)], filling)


def with_more_classes(old: Learner, classes: int | Sequence[str], output: str | None) -> Learner:
    network = old.network
    index, preprocessing = _label_index(network, output), old.preprocessing
    port, known = network.signature.labels[index], preprocessing.classes(index)
    if port.shape[-1] == 1:
        raise ConfigError(f"the output {port} has one unit for two classes; give it one for each")
    units = port.shape[-1]
    if isinstance(classes, int | np.integer) and classes > 0:
        names, count = list[str](), int(classes)
    else:
        count = len(names := _checked_names(classes, known))
    name, key = _sizing_layer(network, port.name)
    size = getattr(network.layers[name].layer, key) + count
    description = old.parts.describe(network.description.model)
    layers = [s.with_values(**{key: size}) if s.name == name else s for s in description.layers]
    new = rebuilt(old, replace(description, layers=tuple(layers)))
    if new.network.signature.labels[index].shape[-1] != units + count:
        raise ConfigError(f"the classes of {port} are not the units of {name!r}, so cannot grow")
    if known or names:
        # Classes that have no names are named by their numbers.
        known = known or tuple(map(str, range(units)))
        names = _checked_names(names or [str(units + n) for n in range(count)], known)
        new.data.learned = _with_classes(preprocessing, index, (*known, *names))
    return new


def _label_index(network: Network, output: str | None) -> int:
    ports = network.signature.labels
    choices = {port.name: index for index, port in enumerate(ports) if port.categorical}
    if not choices:
        raise ConfigError("the model is no classifier: it has no cross-entropy loss")
    if output is None and len(choices) == 1:
        return next(iter(choices.values()))
    if (name := str(output).lower()) not in choices:
        raise ConfigError(f"output must name a classifier; {suggest(name, choices)}")
    return choices[name]


def _checked_names(classes: object, known: Sequence[str] | None) -> list[str]:
    names = np.atleast_1d(classes).tolist() if isinstance(classes, str | np.ndarray) else classes
    if not (isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)):
        raise ConfigError(f"expected a number of new classes, or their names, got {classes!r:.60}")
    if twice := [name for name, times in Counter([*(known or ()), *names]).items() if times > 1]:
        raise ConfigError(f"there is a class {twice[0]!r} already; give the new one another name")
    return list(names)


def _sizing_layer(network: Network, output: str) -> tuple[str, str]:
    """Return the last layer before an output that sets its width, and the key that sets it."""
    node = network.layers[output]
    while not (keys := [key for key in ("unit", "filters") if key in node.section]):
        if len(node.sources) != 1:
            raise ConfigError(f"no single layer's unit sets the classes of {output!r}")
        node = network.layers[node.sources[0].layer]
    return node.name, keys[0]


def _with_classes(
    preprocessing: Preprocessing, index: int, classes: tuple[str, ...]
) -> Preprocessing:
    count = max(index + 1, len(preprocessing.label_codings))
    codings = [preprocessing.label_coding(each) for each in range(count)]
    codings[index] = replace(codings[index], classes=classes)
    return replace(preprocessing, label_codings=tuple(codings))
