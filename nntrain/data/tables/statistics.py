"""Fitting each input column on the training rows: its mean, categories or vocabulary."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nntrain.data.ports import Array, Port, format_list
from nntrain.data.scaling import Scaling, fit_scaling
from nntrain.data.tables.assignment import auxiliary_form
from nntrain.data.tables.cells import sort_names
from nntrain.data.tables.features import Column
from nntrain.data.tables.table import Table
from nntrain.data.tables.text import RESERVED, Tokenizer, WordTokenizer, vocabulary_of
from nntrain.errors import DataError, note, warn

_MAX_CATEGORIES = 1000
_MAX_AUTO_TOKENS = 256
_QUARTILE_CELLS = 1 << 20
"""The quartiles of a table with more cells than this come from evenly spaced rows."""
_NORMAL_IQR = 1.349
"""The distance between the quartiles of a standard normal distribution."""


@dataclass(frozen=True)
class Encoding:
    """The keys of a table that say how its columns become numbers."""

    vocabulary_size: int = 0
    robust_scaling: bool = False
    mark_missing: bool = False
    date_parts: bool = False


def bare_column(table: Table, name: str) -> Column:
    """What it takes to read a column again as `table` read it."""
    kind, notation = table.kinds[name] or "number", table.notation
    order = notation.date_orders.get(name) if kind == "date" else None
    return Column(name=name, kind=kind, date_order=order, unit=notation.units.get(name, ""))


class ColumnStatistics:
    """The statistics of a table's training rows."""

    def __init__(
        self, table: Table, rows: Array, encoding: Encoding, tokens: Tokenizer | None
    ) -> None:
        self._table, self._rows = table, rows
        self._encoding, self._tokenizer = encoding, tokens
        width = len(table.kinds)
        totals, self._present = np.zeros(width), np.zeros(width, int)
        self._counts = {
            name: np.zeros(len(table.spellings(name)), int)
            for name, kind in table.kinds.items()
            if kind == "category"
        }
        for block in table.blocks(rows):
            known = ~np.isnan(block[:, :width])
            totals += np.nansum(block[:, :width], axis=0)
            self._present += known.sum(axis=0)
            for name, counts in self._counts.items():
                at = table.index[name]
                counts += np.bincount(block[known[:, at], at].astype(int), minlength=len(counts))
        self._means = totals / np.maximum(self._present, 1)

    def columns(self, names: Sequence[str], port: Port) -> tuple[Column, ...]:
        texts = [name for name in names if self._table.kinds[name] == "text"]
        if texts and len(names) > 1:
            raise DataError(
                f"the text {texts[0]!r} needs an input of its own; give the model another one, "
                f"or list the other columns in ignore = ..., or write 'inputs = {texts[0]}'"
            )
        columns = [self._text(name, port) if texts else self._plain(name, port) for name in names]
        return (*columns, *(() if port.categorical else self._derived(columns)))

    def _derived(self, columns: Sequence[Column]) -> Iterator[Column]:
        """The parts of dates and the marks of missing numbers, which follow an input's columns."""
        for column in (column for column in columns if column.form == "value"):
            if self._encoding.date_parts and column.kind == "date":
                yield replace(column, form="date_parts")
            present = self._present[self._table.index[column.name]]
            if self._encoding.mark_missing and 0 < present < len(self._rows):
                yield replace(column, form="missing")

    def _plain(self, name: str, port: Port) -> Column:
        kind = self._table.kinds[name] or "number"
        if kind != "category":
            mean = float(self._means[self._table.index[name]])
            return replace(bare_column(self._table, name), fill=mean)
        counted = zip(self._table.spellings(name), self._counts[name])
        seen = {each[0]: count for each, count in counted if count}
        values = sort_names(seen)
        commonest = max(range(len(values)), key=lambda at: seen[values[at]], default=0)
        return Column(
            name=name,
            kind=kind,
            form="index" if port.categorical else "one_hot",
            fill=-1 if self._encoding.mark_missing else commonest,
            values=tuple(values) or ("",),
        )

    def _text(self, name: str, port: Port) -> Column:
        most = self._encoding.vocabulary_size
        size = min(most, max(port.index_count, 0) or most)
        values = (
            () if self._tokenizer else vocabulary_of(self._texts(name), max(size, RESERVED + 1))
        )
        length = port.size
        if not port.shape:
            tokens, longest = self._tokenizer or WordTokenizer(()), _MAX_AUTO_TOKENS
            lengths = [len(tokens.numbers([text], longest)[0]) for text in self._texts(name)]
            length = max(1, int(np.quantile(lengths, 0.95, method="higher")))
        form = auxiliary_form(port) or "tokens"
        return Column(name=name, kind="text", form=form, values=values, length=length)

    def _texts(self, name: str) -> Iterator[str]:
        for block in self._table.blocks(self._rows):
            yield from self._table.texts(block[:, self._table.index[name]])

    def review(self, columns: Sequence[Column]) -> None:
        """Report columns that are empty, or have too many categories to be useful."""
        for column in columns:
            name, count = column.name, len(column.values)
            if not self._present[self._table.index[name]]:
                warn(
                    f"the column {name!r} has no value in any training row; list it in ignore = ..."
                )
            if column.form != "one_hot":
                continue
            hint = "list it in ignore = ..., or in text = ... if it holds sentences"
            if count > _MAX_CATEGORIES:
                raise DataError(
                    f"the column {name!r} has {count} different values, and categories may have "
                    f"{_MAX_CATEGORIES}; {hint}, or assign it to an input with an embedding"
                )
            if count > max(20, len(self._rows) / 2):
                warn(f"the column {name!r} differs in most rows, like an ID; {hint}")

    def scaling(self, columns: Sequence[Column], unscaled: Collection[str]) -> Scaling:
        """A scaling that standardizes an input's numeric columns, and no others."""
        starts = np.cumsum([0, *(column.width for column in columns)])
        mean, deviation = np.zeros(starts[-1]), np.ones(starts[-1])
        chosen = [i for i, c in enumerate(columns) if c.form == "value" and c.name not in unscaled]
        if chosen:
            at = [self._table.index[columns[i].name] for i in chosen]
            blocks = (block[:, at] for block in self._table.blocks(self._rows))
            filled = (np.where(np.isnan(block), self._means[at], block) for block in blocks)
            found, constant = fit_scaling(filled, (len(at),), "value")
            if self._encoding.robust_scaling:
                found = self._by_quartiles(at, found)
            mean[starts[chosen]], deviation[starts[chosen]] = found.mean, found.deviation
            if names := [repr(columns[i].name) for i, same in zip(chosen, constant) if same]:
                what = f"column{'s' * (len(names) > 1)} {format_list(names)}"
                note(f"only centring the {what}, since all training rows have the same value")
        return Scaling(mean, deviation)

    def _by_quartiles(self, at: Sequence[int], standard: Scaling) -> Scaling:
        """Scale by the median and the quartiles, or as `standard` does where those coincide."""
        rows = self._rows[:: 1 + len(self._rows) * len(at) // _QUARTILE_CELLS]
        cells = np.concatenate([block[:, at] for block in self._table.blocks(rows)])
        cells[:, np.isnan(cells).all(axis=0)] = 0
        low, median, high = np.nanquantile(cells, [0.25, 0.5, 0.75], axis=0)
        spread = (high - low) / _NORMAL_IQR
        apart = spread > 1e-13 * np.abs(median) + np.finfo(np.float32).tiny
        return Scaling(
            np.where(apart, median, standard.mean), np.where(apart, spread, standard.deviation)
        )


def note_spellings(table: Table) -> None:
    """Tell the user of categories that were merged because they differ only in letter case."""
    for name in (name for name, kind in table.kinds.items() if kind == "category"):
        if merged := next((each for each in table.spellings(name) if len(each) > 1), None):
            note(
                f"the column {name!r} has {merged[0]!r} and {merged[1]!r}, which count as one; "
                "case_sensitive = true keeps such names apart"
            )
