"""The metric of embeddings: whether a sample's nearest neighbour has its class."""

import numpy as np

from nntrain.graph import Array
from nntrain.metrics.accumulator import Collector, UndefinedError

_MAX_QUERIES = 5000
"""Of more samples, evenly spaced ones look for their neighbour, still among all."""
_BLOCK_VALUES = 1 << 20


class Neighbours(Collector):
    """Keeps every embedding. A row of `sums` is one of them, followed by its class number."""

    key, classifies = "embeddings", False

    def __init__(self, units: int) -> None:
        self._blocks = [np.empty((0, units + 1), np.float32)]

    def add(self, outputs: Array, labels: Array, real: Array | None = None) -> None:
        if count := len(labels):
            self._blocks.append(np.hstack([outputs.reshape(count, -1), labels.reshape(count, 1)]))

    def nearest(self) -> tuple[Array, Array]:
        """The samples that are not alone in their class, and the nearest other one to each."""
        points, classes = self.sums[:, :-1], self.sums[:, -1]
        _, members, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        queries = np.flatnonzero(sizes[members] > 1)
        if len(sizes) < 2 or not len(queries):
            raise UndefinedError("it needs two classes, and two samples of one of them")
        queries, found = queries[:: -(-len(queries) // _MAX_QUERIES)], []
        half_squares = np.square(points).sum(1) / 2
        for block in np.array_split(queries, len(queries) * len(points) // _BLOCK_VALUES + 1):
            distances = half_squares - points[block] @ points.T  # But for a constant in each row.
            distances[np.arange(len(block)), block] = np.inf
            found.append(distances.argmin(1))
        return queries, np.concatenate(found)

    def accuracy(self) -> float:
        queries, nearest = self.nearest()
        return np.mean(self.sums[queries, -1] == self.sums[nearest, -1]).item()
