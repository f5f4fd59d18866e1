"""Samples without preprocessing, as an exported model takes them: it standardizes by itself."""

import itertools
from collections.abc import Iterator

import numpy as np

from nntrain.data import Feed
from nntrain.graph import Array

_BATCH = 16
_MAX_BATCHES = 32


def raw_batches(feed: Feed, skip: int = 0) -> Iterator[tuple[list[Array], list[Array]]]:
    """Yield inputs and labels in their original units, after skipping `skip` batches."""
    signature, learned = feed.signature, feed.learned
    inputs, labels = (
        [np.empty((_BATCH, *port.shape), np.float32) for port in ports]
        for ports in (signature.inputs, signature.labels)
    )
    scalings = [learned.input_coding(index).scaling for index in range(len(inputs))]
    for batch in feed.batches(inputs, labels, skip=skip):
        xs, ys = ([array[: batch.count].copy() for array in side] for side in (inputs, labels))
        yield [each.undo(x) if each else x for x, each in zip(xs, scalings)], learned.outputs(ys)


def spread_samples(feed: Feed) -> list[Array]:
    """Return up to 512 raw inputs from all over a set, as it may be sorted by class or by time."""
    batches = -(-(feed.count or 0) // _BATCH)
    if batches <= _MAX_BATCHES:
        taken = list(itertools.islice(raw_batches(feed), _MAX_BATCHES))
    else:
        taken = [next(raw_batches(feed, n * batches // _MAX_BATCHES)) for n in range(_MAX_BATCHES)]
    return [np.concatenate(parts) for parts in zip(*(inputs for inputs, _ in taken))]
