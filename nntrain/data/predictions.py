"""Predictions as CSV: each sample's file name or cells, the answer, and class probabilities."""

import csv
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from nntrain.data.ports import Array, Port, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.scaling import Scaling
from nntrain.data.tables.cells import is_number
from nntrain.data.tables.layout import Layout
from nntrain.errors import DataError

Columns = list[tuple[str, Sequence[str]]]


class PredictionWriter:
    """Writes a header, and then the rows of one batch after another."""

    def __init__(self, file: TextIO, signature: Signature, learned: Preprocessing) -> None:
        self._file, self._ports, self._learned = file, signature.labels, learned
        # csv quotes only its terminator's characters, so it gets both, and `write` drops the \r.
        self._writer = csv.writer(self, lineterminator="\r\n")
        self._header: list[str] | None = None

    def write(self, line: str) -> None:
        self._file.write(line.removesuffix("\r\n") + "\n")

    def add(self, captions: tuple[list[str], list[list[str]]], outputs: Sequence[Array]) -> None:
        """`outputs` are in the original units."""
        (header, cells), columns = captions, Columns()
        for index, output in enumerate(outputs):
            port = self._ports[index] if index < len(self._ports) else Port(f"output{index}", ())
            prefix = f"{port.name}_" if len(outputs) > 1 else ""
            columns += [(prefix + name, each) for name, each in self._columns(index, port, output)]
        if self._header is None:
            ours = [name for name, _ in columns]
            theirs = [f"input_{name}" if name.lower() in ours else name for name in header]
            self._writer.writerow(map(_escape_formula, [*theirs, *ours]))
            self._header = header
        elif header != self._header:
            raise DataError("the inputs differ in their columns; predict on one at a time")
        for row, answers in zip(cells, zip(*(each for _, each in columns)), strict=True):
            self._writer.writerow([*map(_escape_formula, row), *answers])

    def _columns(self, index: int, port: Port, output: Array) -> Columns:
        values, classes = output.reshape(len(output), -1), self._learned.classes(index)
        names, count = self._label_names(index), values.shape[1]
        if (classes or (port.categorical and not names[1:])) and count == output.shape[-1]:
            noun = "probability" if port.categorical or port.bounded else "score"
            return _class_columns(values, classes or [str(n) for n in range(max(count, 2))], noun)
        scaling = self._learned.label_coding(index).scaling
        if count == 1:
            return [("prediction", _format_floats(values[:, 0], scaling))]
        suffixes = names if len(names) == count else map(str, range(count))
        return [
            (f"prediction_{name}", _format_floats(each, scaling))
            for name, each in zip(suffixes, values.T)
        ]

    def _label_names(self, index: int) -> list[str]:
        layout = self._learned.decoder
        known = isinstance(layout, Layout) and layout.labels[index : index + 1]
        return [column.name for column in known[0]] if known else []


def _class_columns(probabilities: Array, classes: Sequence[str], noun: str) -> Columns:
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    names = list(map(_escape_formula, classes))
    best: Columns = [("prediction", [names[at] for at in probabilities.argmax(axis=1)])]
    return best + [
        (f"{noun}_{name}", _format_floats(each)) for name, each in zip(classes, probabilities.T)
    ]


def _format_floats(values: Array, scaling: Scaling | None = None) -> list[str]:
    """Format values with the digits that the model's float32 gives them.

    A mean that is far above the deviation adds its own digits in front of those.
    """
    offset = (np.abs(scaling.mean) / scaling.deviation).max() if scaling else 0
    if offset < 10:
        return values.astype(np.float32).astype(str).tolist()
    digits = min(8 + int(np.log10(offset)), 17)
    return [f"{value:.{digits}g}" for value in values.tolist()]


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    risky = cell.lstrip().startswith(
        ("=", "+", "-", "@", "＝", "＋", "－", "＠")
    ) or cell.startswith(("\t", "\r"))
    return "'" + cell if risky and not is_number(cell) else cell
