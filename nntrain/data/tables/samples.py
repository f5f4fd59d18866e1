"""The samples of a table: its rows, or windows of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nntrain.data.labels import dense_labels, strata_of
from nntrain.data.ports import Array, Port, Rows, Signature, as_array, format_list
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.data.samples import ClassCodes, Samples, Selection, Shapes
from nntrain.data.scaling import Scaling, fit_scaling
from nntrain.data.source import Source
from nntrain.data.splitting import Split
from nntrain.data.tables.assignment import Assignment, assign
from nntrain.data.tables.features import Column
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.statistics import ColumnStatistics, Encoding, bare_column
from nntrain.data.tables.table import FILE, Table
from nntrain.data.tables.tags import Tags
from nntrain.data.tables.targets import find_classes, label_values
from nntrain.data.tables.windows import Windowed
from nntrain.errors import DataError, note, warn

_MIN_FILES_TO_SPLIT = 5
"""With this many logs or more, a split holds out whole files."""


@dataclass(frozen=True)
class TableOptions:
    """The keys of a `csv` section, with column names as the header spells them."""

    source: Source
    inputs: Sequence[Assignment] = ()
    labels: Sequence[Assignment] = ()
    unscaled: Sequence[str] = ()
    encoding: Encoding = field(default_factory=Encoding)
    mark_forecasts: bool = False


class TableSamples(Samples):
    decoder_type = Layout

    def __init__(self, table: Table, layout: Layout, options: TableOptions) -> None:
        self._table, self._layout, self._options = table, layout, options
        names, tagged = [column for _, column in options.labels], layout.tag_separator
        # A trained model keeps its separator, and a row without tags is a sample too.
        separator = tagged if layout.labels else ""
        self._tags = Tags(table, names[0], separator) if tagged and names else None
        self._windows = layout.windows(table, [] if tagged else names)
        self.count = len(self._windows.label_rows) if self._windows else table.count
        if self._windows and not options.labels:
            note(
                f"{table.title}: {table.count} rows give {self.count} windows of {layout.window}; "
                "each result stands beside the last row of its window"
            )

    def _label_rows(self, samples: Selection) -> Array:
        return self._windows.label_rows[samples] if self._windows else as_array(samples)

    def strata(self) -> Array | None:
        if self._tags or not self._options.labels:
            return None
        name = self._options.labels[0].column
        labels = self._table.complete_column(name, self._label_rows(range(self.count)))
        return labels.astype(int) if self._table.kinds[name] == "category" else strata_of(labels)

    def class_codes(self) -> ClassCodes | None:
        if not self._options.labels:
            return None
        rows = self._label_rows(range(self.count))
        return ClassCodes(*self._table.categories(self._options.labels[0].column, rows))

    def have_any(self, chosen: Sequence[str]) -> Array:
        """A window shows the classes of all its rows."""
        if not self._windows:
            return super().have_any(chosen)
        name = self._options.labels[0].column
        labelled = np.flatnonzero(~np.isnan(self._table.column(name)))
        codes, names = self._table.categories(name, labelled)
        marked = np.zeros(self._table.count, bool)
        marked[labelled] = np.isin(names, chosen)[codes]
        return self._windows.have_any(marked, range(1 - self._windows.size, 1))

    def past(self, names: Sequence[str]) -> Rows:
        """Columns as (window, row, column), with their means in place of missing cells."""
        assert self._windows
        values = np.stack([self._table.column(name) for name in names], axis=1)
        values = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
        return Windowed(values, self._windows, (self._windows.size, len(names)), False)

    def split(self, split: Split) -> tuple[Selection, Selection]:
        if not (windows := self._windows):
            return super().split(split)
        groups, allowed = self.groups(), np.ones(self.count, bool)
        if groups is not None and split.by != "latest":
            held = split.grouped(groups, self.strata())
        elif split.by == "random":
            held = windows.random_blocks(self.strata(), split)
        else:
            allowed, held = windows.latest(split)
        kept = windows.disjoint_from(np.flatnonzero(held)) & allowed
        if not (kept.any() and held.any()):
            raise DataError(
                "there are too few rows for training and validation windows that do not overlap; "
                "lower window, or hold out less"
            )
        return np.flatnonzero(kept), np.flatnonzero(held)

    def groups(self) -> Array | None:
        """Each sample's group for a split: the `group` column, or its file if there are many."""
        table, rows = self._table, self._label_rows(range(self.count))
        if self._layout.group in table.kinds:
            return table.categories(self._layout.group, rows)[0]
        if self._windows and len(table.files) >= _MIN_FILES_TO_SPLIT and FILE not in table.kinds:
            return np.searchsorted(table.file_starts, rows, "right")
        return None

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        inputs = self._columns(self._statistics(rows), unsized.inputs)
        steps = self._layout.window or 1
        shapes = tuple((1, steps, sum(column.width for column in each)) for each in inputs)
        targets, steps = zip(self._targets(unsized), unsized.labels), self._layout.step_count
        return shapes, tuple(steps * len(self._classes(n, rows, port) or n) for n, port in targets)

    def _targets(self, signature: Signature) -> list[list[str]]:
        """The columns of each label."""
        return assign(self._options.labels, signature.labels, "label") if signature.labels else []

    def numeric_positions(self, rows: Selection, unsized: Signature) -> list[Array]:
        inputs = self._columns(self._statistics(rows), unsized.inputs)
        flags = (
            np.repeat([c.is_numeric for c in each], [c.width for c in each]) for each in inputs
        )
        return list(map(np.flatnonzero, flags))

    def _statistics(self, rows: Selection) -> ColumnStatistics:
        chosen = self._windows.covered(as_array(rows)) if self._windows else as_array(rows)
        return ColumnStatistics(
            self._table, chosen, self._options.encoding, self._layout.file_tokenizer
        )

    def _columns(
        self, statistics: ColumnStatistics, ports: Sequence[Port]
    ) -> tuple[tuple[Column, ...], ...]:
        texts = [name for name, kind in self._table.kinds.items() if kind == "text"]
        return tuple(
            map(statistics.columns, assign(self._options.inputs, ports, "inputs", texts), ports)
        )

    def _classes(self, names: Sequence[str], rows: Selection, port: Port) -> tuple[str, ...] | None:
        if self._layout.step_count > 1:
            if port.categorical or any(self._table.kinds[name] == "category" for name in names):
                raise DataError("a horizon of several steps is for numbers; give classes one step")
            return None
        if len(names) > 1:
            return None
        if self._options.source.classes and names[0] == self._options.labels[0].column:
            return self._options.source.classes
        if self._tags:
            return self._tags.names()
        return find_classes(self._table, names[0], self._label_rows(rows), port)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        statistics = self._statistics(rows)
        inputs = self._layout.inputs or self._columns(statistics, signature.inputs)
        statistics.review([column for columns in inputs for column in columns])
        targets = self._targets(signature)
        codings = [self._label_coding(n, rows, port) for n, port in zip(targets, signature.labels)]
        labels = tuple(tuple(bare_column(self._table, n) for n in names) for names in targets)
        scalings = (self._scaling(statistics, c, port) for c, port in zip(inputs, signature.inputs))
        layout = replace(self._layout, inputs=inputs, labels=labels)
        if self._tags:
            layout = replace(layout, tag_separator=self._tags.separator)
        if not self._layout.inputs:
            notation = self._table.notation
            layout = replace(layout, decimal=notation.decimal, separator=notation.separator)
        return Preprocessing(tuple(map(Coding, scalings)), tuple(codings), layout)

    def _scaling(
        self, statistics: ColumnStatistics, columns: Sequence[Column], port: Port
    ) -> Scaling | None:
        if not self._options.source.standardize or port.categorical or port.bounded:
            return None
        found = statistics.scaling(columns, self._options.unscaled)
        arranged = self._layout.arranged
        return Scaling(
            arranged(found.mean, columns, port), arranged(found.deviation, columns, port)
        )

    def _label_coding(self, names: Sequence[str], rows: Selection, port: Port) -> Coding:
        if (classes := self._classes(names, rows, port)) or port.categorical:
            return Coding(classes=classes)
        values = self._label_values(names, rows, port, None)[np.arange(len(rows))]
        wanted = self._options.source.scale_labels
        if wanted is None:
            if port.bounded and (largest := np.abs(values).max()) > 1:
                warn(
                    f"the labels in {format_list(names)} reach {largest:g}, and are not scaled, "
                    f"since the activation of the output {port} limits its range; remove the "
                    "activation, or confirm this with scale_labels = false"
                )
            wanted = not (port.bounded or np.isin(values, (0, 1)).all())
        return Coding(fit_scaling([values], port.shape, "value")[0] if wanted else None)

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        assert isinstance(learned.decoder, Layout)
        return learned.decoder.arrays(self._table, self._windows, signature.inputs)

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        assert isinstance(learned.decoder, Layout)
        targets = [[column.name for column in columns] for columns in learned.decoder.labels]
        if len(targets) < len(signature.labels):
            raise DataError(f"the table has {len(targets)} labels, not {len(signature.labels)}")
        return [
            self._label_values(targets[i], range(self.count), port, learned.classes(i))
            for i, port in enumerate(signature.labels)
        ]

    def _label_values(
        self, names: Sequence[str], samples: Selection, port: Port, classes: Sequence[str] | None
    ) -> Rows:
        if self._tags and classes:
            return self._tags.labels(self._label_rows(samples), port, classes)
        if self._windows and self._layout.step_count > 1:
            rows = self._windows.rows_ahead(as_array(samples), self._layout.steps)
            values = np.stack([self._table.column(name)[rows] for name in names], axis=-1)
            return dense_labels(values.reshape(len(rows), -1), port, None)
        return label_values(self._table, names, self._label_rows(samples), port, classes)

    def describe(self, row: int) -> str:
        return self._table.place(self._label_rows(np.array([row]))[0])

    def captions(self, rows: Array) -> tuple[list[str], list[list[str]]]:
        header, cells = self._table.cells_of(self._label_rows(rows))
        if not (self._options.mark_forecasts and self._windows and self._layout.horizon):
            return header, cells
        beyond = self._windows.rows_after(rows) < self._layout.horizon
        return [*header, "is_forecast"], [[*row, str(int(b))] for row, b in zip(cells, beyond)]
