"""Resolves `class_weights = balanced` from the labels of the training data."""

from dataclasses import replace

import numpy as np

from nntrain.config import Section
from nntrain.data import Dataset, Preprocessing, prepare
from nntrain.data.feed import SampleFeed
from nntrain.data.ports import Array, chunks
from nntrain.errors import ConfigError
from nntrain.network.description import Description
from nntrain.network.network import Network

_KEY = "class_weights"


def resolve_balanced(
    description: Description, data: Dataset | None, inherited: Preprocessing | None
) -> Description:
    """Write the weights as numbers, so that saved models and exports do not need the data."""
    sections = (description.model, *description.layers)
    asking = [section for section in sections if section.get(_KEY).lower() == "balanced"]
    if not asking:
        return description
    model, *layers = (each.without(_KEY) if each in asking else each for each in sections)
    network = Network(replace(description, model=model, layers=tuple(layers)))
    feeds, _ = prepare({"train": data} if data else {}, network.signature, 0, inherited=inherited)

    def resolved(section: Section) -> Section:
        if section not in asking:
            return section
        labels = list(network.trace.labels.items())
        own = [
            i
            for i, (name, _) in enumerate(labels)
            if section is sections[0] or name == section.name
        ]
        if not isinstance(feed := feeds.get("train"), SampleFeed):
            problem = "needs a training set that is no generator, to count its classes"
        elif len(own) != 1 or not labels[own[0]][1].categorical or labels[own[0]][1].tokens:
            problem = "needs exactly one output, with a unit for each class and a cross-entropy"
        else:
            weights = _balanced(feed, own[0], labels[own[0]][1].binary)
            return section.with_values(**{_KEY: [f"{weight:.6g}" for weight in weights]})
        message = f"{_KEY} = balanced {problem}; write the weights as numbers"
        raise ConfigError(message, section.origin_of(_KEY))

    model, *layers = map(resolved, sections)
    return replace(description, model=model, layers=tuple(layers))


def _balanced(feed: SampleFeed, index: int, binary: bool) -> Array:
    """The weights that give all classes the same total. A class without samples gets 1."""
    port, labels = feed.signature.labels[index], feed.arrays[len(feed.signature.inputs) + index]
    units, rows = port.shape[-1], len(feed.rows) * port.size // port.shape[-1]
    counts = np.zeros(units)
    for chunk in chunks(feed.rows, port.size):
        counts += labels[chunk].reshape(-1, units).sum(0, dtype=np.float64)
    if binary and units > 1:  # Each unit's weight is on its label 1 alone.
        return np.divide(
            rows - counts, counts, np.ones(units), where=(counts > 0) & (counts < rows)
        )
    if binary:
        counts = np.array([rows - counts[0], counts[0]])
    mean = counts.sum() / max(np.count_nonzero(counts), 1)
    return np.divide(mean, counts, np.ones_like(counts), where=counts > 0)
