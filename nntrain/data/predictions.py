"""Predictions as CSV: each sample's file name or cells, the answer, and class probabilities."""

import csv
from collections.abc import Iterable, Sequence
from itertools import compress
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
        decoder, scaling = self._learned.decoder, self._learned.label_coding(index).scaling
        if port.task == "anomaly":
            verdicts = (values[:, 0] >= 1).astype(int).astype(str).tolist()
            return [("anomaly_score", _format_floats(values[:, 0])), ("is_anomaly", verdicts)]
        if port.task == "similarity":
            return _named_columns("embedding", map(str, range(count)), values)
        if classes and decoder and decoder.mask_values:
            return _named_columns("share", classes, _shares(output, len(classes)))
        if classes and decoder and (separator := decoder.tag_separator):
            tags = (separator.join(compress(classes, row >= 0.5)) for row in values)
            answers: Columns = [("prediction", list(map(_escape_formula, tags)))]
            return answers + _named_columns("probability", classes, values)
        if (classes or (port.categorical and not names[1:])) and count == output.shape[-1]:
            noun = "probability" if port.categorical or port.bounded else "score"
            return _class_columns(values, classes or [str(n) for n in range(max(count, 2))], noun)
        if count == 1:
            return [("prediction", _format_floats(values[:, 0], scaling))]
        size = count // max(len(port.quantiles), 1)
        suffixes = names if len(names) == size else list(map(str, range(size)))
        suffixes = [f"{name}_q{q:g}" for q in port.quantiles for name in suffixes] or suffixes
        return _named_columns("prediction", suffixes, values, scaling)

    def _label_names(self, index: int) -> list[str]:
        layout = self._learned.decoder
        if not (isinstance(layout, Layout) and index < len(layout.labels)):
            return []
        steps = [f"+{step}" for step in layout.steps] if layout.step_count > 1 else [""]
        return [column.name + step for step in steps for column in layout.labels[index]]


def _named_columns(
    noun: str, names: Iterable[str], values: Array, scaling: Scaling | None = None
) -> Columns:
    return [(f"{noun}_{name}", _format_floats(x, scaling)) for name, x in zip(names, values.T)]


def _shares(probabilities: Array, classes: int) -> Array:
    """For each picture, the share of its pixels that each class has."""
    best = probabilities.argmax(-1) if probabilities.shape[-1] > 1 else probabilities >= 0.5
    return np.array([np.bincount(x.ravel(), minlength=classes) / x.size for x in best])


def _class_columns(probabilities: Array, classes: Sequence[str], noun: str) -> Columns:
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    names = list(map(_escape_formula, classes))
    best: Columns = [("prediction", [names[at] for at in probabilities.argmax(axis=1)])]
    return best + _named_columns(noun, classes, probabilities)


def _format_floats(values: Array, scaling: Scaling | None = None) -> list[str]:
    """Format values with the digits that the model's float32 gives them.

    A mean that is far above the deviation adds its own digits in front of those.
    """
    if not (scaling and scaling.needs_float64):
        return values.astype(np.float32).astype(str).tolist()
    digits = min(8 + int(np.log10(scaling.offset)), 17)
    return [f"{value:.{digits}g}" for value in values.tolist()]


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    risky = cell.lstrip().startswith(
        ("=", "+", "-", "@", "＝", "＋", "－", "＠")
    ) or cell.startswith(("\t", "\r"))
    return "'" + cell if risky and not is_number(cell) else cell
