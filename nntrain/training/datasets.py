"""A model's data sets, prepared for its network, and the preprocessing that was fitted to them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from nntrain.config import Section
from nntrain.data import Dataset, Feed, Preprocessing, prepare
from nntrain.errors import DataError
from nntrain.graph import Array
from nntrain.network import Description, Network

_BATCH = 16
_MAX_BATCHES = 32


class Parts(Protocol):
    """The owner of a model's sections. Its data sets may change after the model is compiled."""

    def open_datasets(self) -> dict[str, Dataset]: ...

    def describe(self, model: Section) -> Description: ...


_NONE = Preprocessing()


class _Prepared(NamedTuple):
    datasets: dict[str, Dataset]
    feeds: dict[str, Feed]
    preprocessing: Preprocessing


class ModelData:
    """Reads the data sets when they are first needed, and again only after they have changed."""

    def __init__(self, network: Network, parts: Parts) -> None:
        self._network, self._parts = network, parts
        self.learned: Preprocessing | None = None
        """The preprocessing that the weights were trained with."""
        self.inherited: Preprocessing | None = None
        """A backbone's preprocessing, which the training data completes."""
        self._prepared: _Prepared | None = None

    def inherit(self, preprocessing: Preprocessing) -> None:
        """Start again from a backbone's preprocessing."""
        self.learned, self.inherited, self._prepared = None, preprocessing, None

    def has(self, role: str) -> bool:
        return role in self._parts.open_datasets()

    def prepare(self, only: str | None = None) -> _Prepared:
        """Prepare all data sets, or `only` the one with this role unless all are ready."""
        datasets, cached = self._parts.open_datasets(), self._prepared
        if only and not (cached and cached.datasets == datasets):
            datasets = {only: datasets[only]}
        if not (
            cached
            and cached.datasets == datasets
            and (not self.learned or self.learned is cached.preprocessing)
        ):
            signature, seed = self._network.signature, self._network.settings.seed
            feeds, used = prepare(datasets, signature, seed, self.learned, inherited=self.inherited)
            self.learned = self.learned and used
            cached = self._prepared = _Prepared(datasets, feeds, used)
        return cached

    @property
    def preprocessing(self) -> Preprocessing:
        """The weights' preprocessing. If they bring none, it is fitted to the training data."""
        if self.learned:
            return self.learned
        train = self._parts.open_datasets().get("train")
        # There is nothing to fit to plain records, so their file need not exist.
        if train is None or (
            train.section.get("type").lower() == "file"
            and not (train.source.standardize or train.source.classes or train.source.scale_labels)
        ):
            return self.inherited or _NONE
        return self.prepare().preprocessing

    def evaluation_set(self) -> tuple[str, Feed]:
        """Return the role and the feed of the test set, or else the validation or training set."""
        # Weights that bring their preprocessing can be evaluated without the training set.
        held_out = next(filter(self.has, ("test", "valid")), None)
        feeds = self.prepare(held_out if self.learned else None).feeds
        for role in ("test", "valid", "train"):
            if role in feeds:
                return role, feeds[role].unaugmented()
        message = "the model has no data; add a [test_set] section, or call set_dataset"
        raise DataError(message, self._network.description.model.origin)

    def calibration(self) -> list[Array]:
        """Return raw inputs from all over the training set, if there is one."""
        if not self.has("train"):
            return []
        return _spread_samples(self.prepare().feeds["train"].unaugmented())


def raw_batches(feed: Feed, skip: int = 0) -> Iterator[tuple[list[Array], list[Array]]]:
    """Yield inputs and labels in their original units, after skipping `skip` batches.

    An exported model takes them so, as it standardizes by itself.
    """
    signature, learned = feed.signature, feed.learned
    inputs, labels = (
        [np.empty((_BATCH, *port.shape), np.float32) for port in ports]
        for ports in (signature.inputs, signature.labels)
    )
    scalings = [learned.input_coding(index).scaling for index in range(len(inputs))]
    for batch in feed.batches(inputs, labels, skip=skip):
        xs, ys = ([array[: batch.count].copy() for array in side] for side in (inputs, labels))
        yield [each.undo(x) if each else x for x, each in zip(xs, scalings)], learned.outputs(ys)


def _spread_samples(feed: Feed) -> list[Array]:
    """Return up to 512 raw inputs from all over a set, as it may be sorted by class or by time."""
    batches = -(-(feed.count or 0) // _BATCH)
    if batches <= _MAX_BATCHES:
        taken = list(itertools.islice(raw_batches(feed), _MAX_BATCHES))
    else:
        taken = [next(raw_batches(feed, n * batches // _MAX_BATCHES)) for n in range(_MAX_BATCHES)]
    return [np.concatenate(parts) for parts in zip(*(inputs for inputs, _ in taken))]
