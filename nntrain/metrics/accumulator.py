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

    def add(self, outputs: Array, labels: Array) -> None:
        """Add a batch of shape (samples, ..., units). Each step of a sequence counts as a row."""
        samples, units = len(labels), labels.shape[-1]
        outputs, labels = outputs.reshape(-1, units), labels.reshape(-1, units)
        if self.classifies and len(labels) > samples and units > 1:
            real = labels.any(1)  # A step whose label is all zeros is padding.
            outputs, labels = outputs[real], labels[real]
        if len(labels):
            self.add_rows(outputs, labels)

    def add_rows(self, outputs: Array, labels: Array) -> None:
        """Add outputs and labels of shape (rows, units)."""
        raise NotImplementedError

    def merged(self, shares: Sequence[Array]) -> Array:
        """Combine the `sums` of several ranks into those of all their samples."""
        return np.sum(shares, axis=0)


def value_or_nan(name: str, compute: Callable[[], float]) -> float:
    """Compute a metric. One that is undefined is NaN, with a warning that says why."""
    try:
        return float(compute())
    except UndefinedError as reason:
        warn(f"{name} is undefined: {reason}")
        return math.nan
