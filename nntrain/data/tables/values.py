"""Values that have types, from Python or from a file, as the cells that a CSV file would have."""

import json
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from nntrain.data.ports import Array

_NO_VALUE = ("None", "nan", "NaN", "NaT", "<NA>")
"""How Python, NumPy, `decimal` and pandas print a missing value."""


class Numbers(Sequence[str]):
    """Cells that are known to be numbers. They are written out only if text is asked for."""

    def __init__(self, values: Array) -> None:
        self.values = values

    @cached_property
    def _cells(self) -> list[str]:
        texts = self.values.astype(str).tolist()
        return ["" if text == "nan" else text.removesuffix(".0") for text in texts]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self._cells[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)


def to_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if (text := str(value)) in _NO_VALUE else text


def to_cells(values: Array | list[Any]) -> Sequence[str]:
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "iuf":
            return Numbers(values)
        if values.dtype.kind == "m":
            return Numbers(values / np.timedelta64(1, "s"))
        if values.dtype.kind == "M":
            values = values.astype("datetime64[us]")
        values = list(values.tolist())
    if any(isinstance(each, float) for each in values) and all(map(_fits_float, values)):
        return Numbers(np.array(values, np.float64))
    return list(map(to_cell, values))


def _fits_float(value: object) -> bool:
    return value is None or isinstance(value, float) or (type(value) is int and abs(value) < 2**53)
