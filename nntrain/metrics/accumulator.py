"""The interface through which a metric is computed one batch at a time."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from nntrain.errors import warn
from nntrain.graph import Array


class UndefinedError(ArithmeticError):
    """The metric has no value for these samples. The message says why."""


class Accumulator:
    """Adds up what one or more metrics need. `sums` is its whole state."""

    key: ClassVar[str]
    """The name under which checkpoints store `sums`. It must never change."""
    classifies: ClassVar[bool] = True
    """Whether it compares probabilities with classes, and not values with regression targets."""
    sums: Array

    def __init__(self, units: int) -> None:
        raise NotImplementedError

    def add(self, outputs: Array, labels: Array, real: Array | None = None) -> None:
        """Add a batch of shape (samples, ..., units). Each step of a sequence counts as a row.

        `real` is false at padding. Without it, a step whose classes are all 0 is padding.
        """
        samples, units = len(labels), labels.shape[-1]
        if real is not None:
            real = np.broadcast_to(real.any(-1), labels.shape[:-1]).ravel()
        outputs, labels = outputs.reshape(-1, units), labels.reshape(-1, units)
        if real is None and self.classifies and len(labels) > samples and units > 1:
            real = np.asarray(labels.any(1))
        if real is not None:
            outputs, labels = outputs[real], labels[real]
        if len(labels):
            self.add_rows(outputs, labels)

    def add_rows(self, outputs: Array, labels: Array) -> None:
        """Add outputs and labels of shape (rows, units)."""
        raise NotImplementedError

    def merged(self, shares: Sequence[Array]) -> Array:
        """Combine the `sums` of several ranks into those of all their samples."""
        return np.sum(shares, axis=0)


class Collector(Accumulator):
    """Keeps a row for each sample, for a metric that no sums can give."""

    _blocks: list[Array]

    @property
    def sums(self) -> Array:
        self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0]

    @sums.setter
    def sums(self, table: Array) -> None:
        self._blocks = [table]

    def merged(self, shares: Sequence[Array]) -> Array:
        return np.concatenate(shares)


def value_or_nan(name: str, compute: Callable[[], float]) -> float:
    """Compute a metric. One that is undefined is NaN, with a warning that says why."""
    try:
        return float(compute())
    except UndefinedError as reason:
        warn(f"{name} is undefined: {reason}")
        return math.nan
