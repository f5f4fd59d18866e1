"""Columns that would leak the label or mislead a model, found by their values in a sample."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nntrain.data.ports import Array
from nntrain.data.tables import cells

_MIN_ROWS = 12
"""With fewer rows, these patterns arise by chance."""
_UNIX_TIMES = (6e8, 2.5e9)
"""The seconds from 1970 to the years 1989 and 2049."""


def numbers_of(column: Sequence[str]) -> Array:
    """A column's numbers, with NaN for any other cell."""
    marks = Counter(mark for cell in column[:200] for mark in cells.decimal_marks(cell))
    decimal: cells.Decimal = "comma" if marks["comma"] > marks["point"] else "point"
    return np.array([cells.to_number(cell, decimal) for cell in column], np.float64)


def _present(values: Array) -> Array:
    return values[np.isfinite(values)]


def is_counter(values: Array, row_count: int) -> bool:
    """Whether whole numbers count the rows, in any order or in equal steps."""
    values = np.sort(_present(values))
    steps = np.diff(values)
    if len(values) < _MIN_ROWS or (values % 1).any() or not steps.all():
        return False
    return np.ptp(values) < 1.5 * row_count or np.mean(steps == np.median(steps)) >= 0.9


def is_monotonic(values: Array) -> bool:
    """Whether values keep rising or falling, with few restarts. Hours or months only cycle."""
    steps = np.diff(values := _present(values))
    restarts, onward = sorted([int(np.sum(steps > 0)), int(np.sum(steps < 0))])
    cycles = restarts and len(np.unique(values)) <= 31
    return not cycles and onward >= max(_MIN_ROWS - 1, 19 * restarts, len(steps) / 10)


def ticks(values: Array) -> bool:
    """Whether values rise in about equal steps, as the clock of a log does."""
    steps = np.diff(_present(values))
    return is_monotonic(values) and np.mean(abs(steps - np.median(steps)) < steps / 4) >= 0.9


def is_unix_time(values: Array) -> bool:
    """Whether values lie where seconds since 1970 do, or their thousandths down to nanoseconds."""
    values, (low, high) = _present(values), _UNIX_TIMES
    return len(np.unique(values)) >= _MIN_ROWS and any(
        low * scale < values.min() and values.max() < high * scale for scale in (1, 1e3, 1e6, 1e9)
    )


def is_copy(column: Sequence[str], label: Sequence[str]) -> bool:
    """Whether nearly all cells are the label's, even where that is not its commonest value."""
    pairs = [(cells.name_key(a), cells.name_key(b)) for a, b in zip(column, label) if b.strip()]
    commonest = max(Counter(b for _, b in pairs).values(), default=0)
    different = sum(a != b for a, b in pairs)
    return len(pairs) >= _MIN_ROWS and different < 0.02 * (len(pairs) - commonest)


def gives_away(column: Array, label: Array, *, categories: bool, classes: bool) -> bool:
    """Whether a column alone tells the label. Categories and classes come as their codes."""
    known = np.isfinite(label) & np.isfinite(column)
    column, label = column[known], label[known]
    if len(label) < 2 * _MIN_ROWS or not np.ptp(label) or not np.ptp(column):
        return False
    if not (categories or classes):
        ranks = [np.unique(each, return_inverse=True)[1] for each in (column, label)]
        return max(abs(np.corrcoef(*pair)[0, 1]) for pair in (ranks, (column, label))) > 0.999
    # Sorted by the column, each row's label is told by the row before it.
    order = np.lexsort((np.random.default_rng(0).random(len(label)), column))
    steps = np.diff(label[order])
    if categories:
        if 4 * len(np.unique(column)) > len(column):
            return False
        steps = steps[np.diff(column[order]) == 0]
        if not classes:
            return np.mean(steps**2) < 0.002 * label.var()
    counts = np.unique(label, return_counts=True)[1]
    others = len(label) - counts.max()
    borders = 0 if categories else len(counts) - 1
    return others >= _MIN_ROWS / 2 and np.count_nonzero(steps) <= borders + 0.02 * others


def adds_up(columns: Mapping[str, Array], label: Array) -> list[str]:
    """The columns whose plain sum or difference is the label, if there are such."""
    table = np.stack([*columns.values(), np.ones(len(label)), label], axis=1)
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < _MIN_ROWS + 2 * len(columns):
        return []
    weights = np.rint(np.linalg.lstsq(table[:, :-1], table[:, -1])[0])
    exact = np.abs(table[:, :-1] @ weights - table[:, -1]).max() < 0.01 * table[:, -1].std()
    names = [name for name, weight in zip(columns, weights) if weight]
    return names if exact and len(names) > 1 and np.abs(weights[:-1]).max() == 1 else []


def missing_codes(values: Array) -> list[float]:
    """Repeated values that lie apart from the rest, as codes for "missing" such as -999 do."""
    distinct, counts = np.unique(_present(values), return_counts=True)
    codes: list[float] = []
    for at, others in ((0, slice(1, None)), (-1, slice(-1))) if len(distinct) > 3 else ():
        value, rest = distinct[at], distinct[others]
        gap = np.abs(rest - value).min()
        nines = set(f"{abs(value):.0f}") == {"9"} and value % 1 == 0
        negative = value < 0 <= rest.min() and value % 1 == 0
        usual = (nines or negative) and gap > 1.5 * np.median(np.diff(rest))
        far = gap > max(np.ptp(rest), 3 * np.diff(rest).max())
        if counts[at] >= 3 and (usual or far):
            codes.append(value)
    return codes
