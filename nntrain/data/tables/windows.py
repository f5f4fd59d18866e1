"""Sliding windows over a log, and validation splits in which the two sides share no row."""

import numpy as np

from nntrain.data.ports import Array, Rows, Shape
from nntrain.data.sampling import split_groups
from nntrain.errors import DataError, note

_BLOCK_WINDOWS = 8
"""The length of a held-out block, in windows. Longer blocks lose fewer windows at their ends."""


class Windows:
    """Windows of `size` rows, `stride` apart. All rows of a window have the same `runs` entry."""

    def __init__(self, runs: Array, size: int, stride: int, horizon: int) -> None:
        self.size, self._stride, self._span = size, stride, size + horizon
        # The rows of several groups may alternate, as in a log that is sorted by time.
        self._order = np.argsort(runs, kind="stable")
        _, firsts, lengths = np.unique(runs[self._order], return_index=True, return_counts=True)
        counts = np.maximum((lengths - self._span) // stride + 1, 0)
        if not counts.any():
            raise DataError(
                f"a window needs {self._span} rows, and no file or group has more than "
                f"{lengths.max()}; lower window"
            )
        if short := np.count_nonzero(counts == 0):
            note(f"{short} files or groups give no window: they have fewer than {self._span} rows")
        self._counts, self._run = counts, np.repeat(np.arange(len(counts)), counts)
        self._rank = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[self._run]
        self._starts = firsts[self._run] + self._rank * stride
        self.label_rows = self._order[self._starts + self._span - 1]

    def rows(self, windows: Array) -> Array:
        return self._order[self._starts[windows, None] + np.arange(self.size)]

    def covered(self, windows: Array) -> Array:
        """The rows that any of the windows holds."""
        return np.sort(self._order[self._cover(windows, self.size)])

    def _cover(self, windows: Array, span: int) -> Array:
        edges = np.zeros(len(self._order) + 1, np.int32)
        edges[self._starts[windows]] += 1
        edges[self._starts[windows] + span] -= 1
        return np.cumsum(edges[:-1]) > 0

    def latest(self, share: float) -> Array:
        """A mask of the last windows of each run."""
        held = np.minimum(np.maximum(np.rint(self._counts * share), 1), self._counts - 1)
        return self._rank >= (self._counts - held)[self._run]

    def random_blocks(self, strata: Array | None, share: float, seed: int) -> Array:
        """A mask of random blocks of windows, each within one run and class."""
        length = min(-(-_BLOCK_WINDOWS * self._span // self._stride), len(self._run) // 10 + 1)
        new = self._rank % length == 0
        if strata is not None and (changes := np.diff(strata, prepend=-1) != 0).mean() < 0.25:
            new |= changes
        return split_groups(np.cumsum(new), strata, share, seed)

    def disjoint_from(self, held: Array) -> Array:
        """A mask of the windows that share no row with a held-out one."""
        taken = np.cumsum(np.append(False, self._cover(held, self._span)))
        return taken[self._starts + self._span] == taken[self._starts]


class Windowed:
    """Rows of features indexed by window, each as (steps, features) or `transposed`."""

    def __init__(self, features: Rows, windows: Windows, shape: Shape, transposed: bool) -> None:
        self._features, self._windows, self._transposed = features, windows, transposed
        self.shape = (len(windows.label_rows), *shape)

    def __getitem__(self, windows: Array) -> Array:
        rows = self._windows.rows(windows)
        values = self._features[rows.ravel()].reshape(*rows.shape, -1)
        return values.swapaxes(1, 2) if self._transposed else values
