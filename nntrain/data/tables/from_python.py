"""Tables given as Python objects: dicts of columns, and lists of rows or dicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from nntrain.data.ports import Array
from nntrain.data.tables.cells import find_column
from nntrain.errors import DataError


@runtime_checkable
class NamedColumns(Protocol):
    """A dict of columns, or a pandas series that holds one row."""

    def keys(self) -> Iterable[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def by_column(x: Any) -> Any:
    """Turn a list with a dict for each sample into a dict with a list for each column."""
    if not (isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x)):
        return x
    keys = dict.fromkeys(key for row in x for key in row)
    return {key: [row.get(key) for row in x] for key in keys}


def named_cells(x: NamedColumns, names: Sequence[str]) -> dict[str, Array]:
    """The columns of `x` that are among `names`."""
    keys = list(x.keys())
    found = {name: find_column(name, list(map(str, keys))) for name in names}
    return {name: _as_column(x[keys[at[0]]]) for name, at in found.items() if at}


def _as_column(given: Any) -> Array:
    typed = hasattr(given, "dtype")
    column = np.atleast_1d(given) if typed else np.array(given, object, ndmin=1)
    if column.ndim > 1:
        raise DataError("each column needs one cell for each sample, not several")
    return column


def row_cells(x: Any, names: Sequence[str]) -> dict[str, Array] | None:
    """Split rows with one cell for each of `names` into columns. Anything else gives None."""
    if isinstance(x, np.ndarray) and x.ndim > 1 and x.shape[1:] != (len(names),):
        return None
    try:
        rows = np.array(x, object, ndmin=1)
    except ValueError:
        return None
    shaped = rows.shape[-1] == len(names) or (len(names) == 1 and rows.ndim == 1)
    if not (shaped and rows.ndim <= 2 and all(np.ndim(c) == 0 for c in rows.flat)):
        return None
    return dict(zip(names, rows.reshape(-1, len(names)).T))
