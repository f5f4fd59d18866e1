"""Standardization: computing means and deviations in one pass, and applying them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nntrain.data.ports import Array, Shape

Granularity = Literal["value", "column", "channel", "all"]


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map `(x - mean) / deviation`. Both are float64, and broadcast against one sample."""

    mean: Array
    deviation: Array

    @property
    def offset(self) -> float:
        """How many deviations the farthest mean lies from 0."""
        return float((np.abs(self.mean) / self.deviation).max())

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would round the original values to a thousandth of their deviation."""
        return self.offset > 1e4

    def undo(self, values: Array) -> Array:
        return (values * self.deviation + self.mean).astype(values.dtype)


def write_scaled(values: Array, scaling: Scaling | None, out: Array) -> None:
    """Scale raw samples into `out`, which has exactly their size."""
    if scaling:
        # Subtract in float32 only if that holds the values exactly. Rounding wider values first
        # could erase differences that are small beside the mean.
        exact = np.result_type(values.dtype, out.dtype)
        np.subtract(values.reshape(out.shape), scaling.mean.astype(exact), out=out)
        np.divide(out, scaling.deviation.astype(out.dtype), out=out)
    else:
        out[...] = values.reshape(out.shape)


def default_granularity(shape: Shape) -> Granularity:
    """Standardize flat inputs per value, pictures per channel, and sequences per column."""
    if sum(size > 1 for size in shape) <= 1:
        return "value"
    return "channel" if shape[0] > 1 and len(shape) > 2 else "column"


def fit_scaling(
    blocks: Iterable[Array], shape: Shape, granularity: Granularity
) -> tuple[Scaling, Array]:
    """The scaling that standardizes the samples in `blocks`, and a mask of constant values."""
    every = range(1, len(shape) + 1)
    kept = {"value": every, "column": every[-1:], "channel": every[:1], "all": every[:0]}[
        granularity
    ]
    axes = tuple(axis for axis in range(len(shape) + 1) if axis not in kept)
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for raw in blocks:
        block = raw.reshape(-1, *shape).astype(np.float64)
        centre = block.mean(axes, keepdims=True)
        added, step = block.size // centre.size, centre[0] - mean
        block -= centre
        # Chan's parallel variance, which stays precise when the mean is far above the deviation.
        within = np.square(block, out=block).sum(axes, keepdims=True)[0]
        squares = squares + within + step**2 * (count * added / (count + added))
        count += added
        mean = mean + step * (added / count)
    deviation = np.sqrt(squares / count)
    # Rounding leaves the deviation of a constant slightly above zero.
    constant = deviation <= 1e-13 * np.abs(mean) + np.finfo(np.float32).tiny
    return Scaling(mean, np.where(constant, 1.0, deviation)), constant
