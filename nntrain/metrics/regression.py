"""Metrics that compare outputs with regression targets."""

from collections.abc import Sequence

import numpy as np

from nntrain.graph import Array
from nntrain.metrics.accumulator import Accumulator, UndefinedError


class RegressionErrors(Accumulator):
    """The six rows of `sums` hold, for each unit: the count, the absolute and the squared error,
    the first target, and the targets' distances from that one and their squares.

    Distances are summed in place of targets so that a large mean does not drown the variance.
    """

    key, classifies = "errors", False

    def __init__(self, units: int) -> None:
        self.sums = np.zeros((6, units))

    def add_rows(self, outputs: Array, labels: Array) -> None:
        rows, absolute, squared, first, shifted, shifted_squared = self.sums
        if not rows[0]:
            first[:] = labels[0]
        errors, distances = outputs.astype(np.float64) - labels, labels - first
        rows += len(labels)
        absolute += abs(errors).sum(0)
        squared += (errors**2).sum(0)
        shifted += distances.sum(0)
        shifted_squared += (distances**2).sum(0)

    def merged(self, shares: Sequence[Array]) -> Array:
        total = np.zeros_like(self.sums)
        total[3] = first = next((share[3] for share in shares if share[0, 0]), total[3])
        for rows, absolute, squared, own, shifted, shifted_squared in shares:
            total[:3] += rows, absolute, squared
            total[4] += shifted + rows * (own - first)
            total[5] += shifted_squared + (own - first) * (2 * shifted + rows * (own - first))
        return total

    def mae(self) -> float:
        return self.sums[1].sum() / self.sums[0].sum()

    def rmse(self) -> float:
        return np.sqrt(self.sums[2] / self.sums[0]).mean()

    def r2(self) -> float:
        rows, _, squared, _, shifted, shifted_squared = self.sums
        spread = shifted_squared - shifted**2 / rows
        if not (spread > 0).all():
            which = f" of unit {np.argmin(spread)} (counted from 0)" * (len(spread) > 1)
            raise UndefinedError(f"the labels{which} are all the same")
        return (1 - squared / spread).mean()
