"""Sliding windows over a log, and validation splits in which the two sides share no row."""

import re
from typing import NamedTuple, Self

import numpy as np

from nntrain.data.ports import Array, Rows, Shape
from nntrain.data.splitting import Split
from nntrain.errors import DataError, note, warn

_BLOCK_WINDOWS = 8
"""The length of a held-out block, in windows. Longer blocks lose fewer windows at their ends."""


class Horizon(NamedTuple):
    """A number of rows, or a range of them, such as `1..12`."""

    first: int = 0
    last: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := re.fullmatch(r"(\d{1,9})\s*\.\.\s*(\d{1,9})", text):
            if 1 <= int(match[1]) <= int(match[2]):
                return cls(int(match[1]), int(match[2]))
        elif re.fullmatch(r"\+?\d{1,10}(\.0*)?(e\d)?", text.lower()) and float(text) <= 10**9:
            return cls(int(float(text)), int(float(text)))
        raise ValueError("must be a number of rows, or a range such as 1..12")

    def __str__(self) -> str:
        return f"{self.first}..{self.last}" if self.first < self.last else str(self.last)

    def __bool__(self) -> bool:
        return self.last > 0


def time_order(runs: Array, times: Array, column: str) -> Array:
    """The rows of one run after another, each from its earliest time to its latest."""
    order = np.argsort(runs, kind="stable")
    reordered = interrupted = False
    for rows in np.split(order, np.flatnonzero(np.diff(runs[order])) + 1):
        steps = np.diff(times[rows][~np.isnan(times[rows])])
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        # A few steps against the rest are midnights, changes of the clock or joined recordings.
        if falls > 9 * rises:
            rows[:], reordered = rows[::-1].copy(), True
        elif 9 * falls > rises and not np.isnan(times[rows]).any() and _are_moments(times[rows]):
            rows[:], reordered = rows[np.argsort(times[rows], kind="stable")], True
        else:
            interrupted |= bool(falls)
    if reordered:
        note(f"the rows are sorted by {column!r}, earliest first, so that forecasts look ahead")
    if interrupted:
        warn(
            f"{column!r} goes back in some rows, which stay in the file's order; sort them, or "
            "name the column that tells the series apart with group = ..."
        )
    return order


def _are_moments(times: Array) -> bool:
    """Whether times say where each row belongs. Those that repeat, as times of day do, do not."""
    return len(np.unique(times)) == len(times)


class Windows:
    """Windows of `size` rows, `stride` apart. All rows of a window have the same `runs` entry.

    `order` lists the rows run by run. With `from_end`, a run's last window ends at its last row.
    """

    def __init__(
        self, runs: Array, order: Array, size: int, stride: int, horizon: int, from_end: bool
    ) -> None:
        self.size, self._stride, self._span = size, stride, size + horizon
        self._order = order
        _, firsts, lengths = np.unique(runs[order], return_index=True, return_counts=True)
        self._ends = firsts + lengths
        if from_end:
            firsts = firsts + (lengths - self._span) % stride
        counts = np.maximum((lengths - self._span) // stride + 1, 0)
        if not counts.any():
            raise DataError(
                f"a window needs {self._span} rows, and no file or group has more than "
                f"{lengths.max()}; lower window{' or horizon' * bool(horizon)}"
            )
        if short := np.count_nonzero(counts == 0):
            note(f"{short} files or groups give no window: they have fewer than {self._span} rows")
        self._counts, self._run = counts, np.repeat(np.arange(len(counts)), counts)
        self._rank = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[self._run]
        self._starts = firsts[self._run] + self._rank * stride
        self.label_rows = self._order[self._starts + self._span - 1]

    def keep(self, mask: Array) -> None:
        self._run, self._rank = self._run[mask], self._rank[mask]
        self._starts, self.label_rows = self._starts[mask], self.label_rows[mask]

    def rows_after(self, windows: Array) -> Array:
        """How many rows of its run follow each window."""
        return self._ends[self._run[windows]] - self._starts[windows] - self.size

    def rows(self, windows: Array) -> Array:
        return self._order[self._starts[windows, None] + np.arange(self.size)]

    def rows_ahead(self, windows: Array, steps: range) -> Array:
        """For each window, the rows that lie so many `steps` after its last."""
        return self._order[self._starts[windows, None] + (self.size - 1) + np.array(steps)]

    def have_any(self, marked: Array, steps: range) -> Array:
        """A mask of the windows with a `marked` row at any of `steps`, where 0 is their last."""
        counts, last = np.cumsum(np.append(0, marked[self._order])), self._starts + self.size - 1
        return counts[last + steps.stop] > counts[last + steps.start]

    def covered(self, windows: Array) -> Array:
        """The rows that any of the windows holds."""
        return np.sort(self._order[self._cover(windows, self.size)])

    def _cover(self, windows: Array, span: int) -> Array:
        edges = np.zeros(len(self._order) + 1, np.int32)
        edges[self._starts[windows]] += 1
        edges[self._starts[windows] + span] -= 1
        return np.cumsum(edges[:-1]) > 0

    def latest(self, split: Split) -> tuple[Array, Array]:
        """Masks of the earlier windows of each run, and of the held-out ones that follow them."""
        start, stop = (each[self._run] for each in split.latest(self._counts))
        return self._rank < start, (self._rank >= start) & (self._rank < stop)

    def random_blocks(self, strata: Array | None, split: Split) -> Array:
        """A mask of random blocks of windows, each within one run and class."""
        length = min(-(-_BLOCK_WINDOWS * self._span // self._stride), len(self._run) // 10 + 1)
        new = self._rank % length == 0
        if strata is not None and (changes := np.diff(strata, prepend=-1) != 0).mean() < 0.25:
            new |= changes
        return split.grouped(np.cumsum(new), strata)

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
