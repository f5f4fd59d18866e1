"""Moving a learner's weights and training state into files, and back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nntrain import formats
from nntrain.data import Preprocessing
from nntrain.errors import Origin, located, warn
from nntrain.formats import model_file
from nntrain.formats.contents import check_fit
from nntrain.graph import Array
from nntrain.layers.rounding import RANGE_NAMES
from nntrain.network import Description, Network
from nntrain.training import state
from nntrain.training.datasets import Parts
from nntrain.training.learner import Learner


def open_learner(network: Network, contents: formats.Contents, parts: Parts) -> Learner:
    """Make a learner with whatever weights, state and preprocessing a model's file holds."""
    learner = Learner(network, parts)
    contents = replace(contents, weights=_without_unused_ranges(contents.weights, network))
    with located(Origin(network.description.model.origin.source)):
        if contents.weights:
            check_fit(contents.weights, network, complete=contents.complete)
            learner.engine.assign(contents.weights)
        _load_state(learner, contents)
    learner.opened = replace(contents, weights={}, metadata={}, arrays={})
    infos = network.trace.weights.items()
    has_all = all(name in contents.weights or info.optional for name, info in infos)
    learner.trained = contents.trained and has_all
    if network.settings.lora and contents.weights:
        _warn_of_frozen_first_values(network, contents.weights)
    if contents.complete:
        learner.data.learned = contents.preprocessing
    else:
        learner.data.inherited = contents.preprocessing
    return learner


def _without_unused_ranges(weights: Mapping[str, Array], network: Network) -> Mapping[str, Array]:
    """A model that was trained with `quantize` also opens with less of it."""
    unused = {n for n in weights if n.endswith(RANGE_NAMES) and n not in network.trace.weights}
    return {n: weights[n] for n in weights if n not in unused} if unused else weights


def _warn_of_frozen_first_values(network: Network, given: Collection[str]) -> None:
    for name, info in network.trace.weights.items():
        if not (name in given or info.trained):
            message = "it has no trained weights, and lora freezes it; add 'trainable = true'"
            warn(message, network.layers[info.layer].section.origin)
            return


def with_adapters(learner: Learner, folder: Path) -> Learner:
    """A learner with the same weights, and with the adapters in a folder."""
    from nntrain.interop.hub import adapters

    (network, contents), data = learner.snapshot(), learner.data
    contents = replace(contents, description=network.description, complete=bool(data.learned))
    contents = adapters.with_adapters(contents, folder)
    assert contents.description
    return open_learner(Network(contents.description), contents, learner.parts)


def load_weights(learner: Learner, contents: formats.Contents) -> None:
    """Replace the weights, and with them the optimizer's state and the preprocessing."""
    stored = contents.preprocessing
    if stored and not contents.complete:
        stored = stored.for_new_labels()  # The head is new, so the stored classes do not apply.
    if stored:
        stored.check(learner.network.signature)
    if not _load_state(learner, contents) and learner.network.optimizer:
        state.take_progress(learner.stepper, contents.progress or formats.Progress())
    learner.engine.assign(contents.weights)
    infos = learner.network.trace.weights
    learner.engine.initialize(n for n in infos if infos[n].optional and n not in contents.weights)
    learner.trained = contents.trained
    if stored and contents.complete:
        learner.data.learned = stored
    elif stored:
        learner.data.inherit(stored)


def _load_state(learner: Learner, contents: formats.Contents) -> bool:
    """Restore the training state, unless it is for another optimizer or other trained weights."""
    stored = state.stored_state(contents)
    if not (stored and state.fits(learner.stepper, stored)):
        return False
    state.restore(learner.stepper, stored)
    return True


def save_state(learner: Learner, path: Path, extra: state.State | None = None) -> None:
    """Write a model file with all that it takes to continue training to the same bits."""
    own, (network, contents) = state.capture(learner.stepper), learner.snapshot()
    facts, arrays = extra or ({}, {})
    whole = state.State({**own.facts, **facts, **parallelism(learner)}, own.arrays | arrays)
    model_file.write(
        path, network, replace(contents, metadata=whole.metadata(), arrays=whole.arrays)
    )


@dataclass(frozen=True)
class PackedLearner:
    """A learner as plain data, for pickling. Programs, memory and the back end are built anew."""

    description: Description
    contents: formats.Contents
    learned: Preprocessing | None
    inherited: Preprocessing | None
    assigned: bool

    @classmethod
    def of(cls, learner: Learner) -> Self:
        stored, engine, data = state.capture(learner.stepper), learner.engine, learner.data
        contents = replace(
            learner.opened,
            weights={name: x.copy() for name, x in engine.weights.items()},
            trained=learner.trained,
            metadata=stored.metadata(),
            arrays={name: x.copy() for name, x in stored.arrays.items()},
        )
        description = learner.network.description
        return cls(description, contents, data.learned, data.inherited, engine.assigned)

    def unpack(self, parts: Parts) -> Learner:
        learner = open_learner(Network(self.description), self.contents, parts)
        learner.data.learned, learner.data.inherited = self.learned, self.inherited
        learner.engine.assigned = self.assigned
        return learner


def parallelism(learner: Learner) -> dict[str, int]:
    """Return the numbers of threads and ranks, which decide the order of sums."""
    ranks = learner.engine.ranks
    return {"threads": learner.engine.target.threads, "ranks": ranks.size if ranks else 1}
