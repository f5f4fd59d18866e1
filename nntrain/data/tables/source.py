"""The sources of tables: their keys, and the choice of columns that those describe."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from nntrain.config import AtLeast, AtMost, InputPath, PropertyError
from nntrain.data.files import reading
from nntrain.data.ports import Signature, format_list
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples
from nntrain.data.source import sources
from nntrain.data.tables.assignment import Assignment, parse_assignments
from nntrain.data.tables.cells import Kind, find_column, kind_of
from nntrain.data.tables.dates import DateOrder
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.paths import TableFiles, TableInMemory, Tables
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.samples import TableOptions, TableSamples
from nntrain.data.tables.statistics import Encoding, note_spellings
from nntrain.data.tables.table import FILE, FOLDER, VIRTUAL
from nntrain.data.tables.typed import ArrayReader
from nntrain.data.tables.windows import Horizon
from nntrain.data.varied import Varied
from nntrain.errors import DataError, note

_Rows = Annotated[int, AtLeast(1), AtMost(10**9)]


@dataclass(frozen=True, kw_only=True)
class TableSource(Varied):
    """The keys of every table, in a file or in a data frame."""

    label: tuple[str, ...] = ()
    """The label's column or columns; by default `label`, or else each file's folder or name."""
    multi_label: bool = False
    """The label's cells hold any number of tags, separated by `;`, `|` or commas."""
    inputs: tuple[str, ...] = ()
    """The input columns, by default all others; for several inputs, `first: a, b, second: c`."""
    ignore: tuple[str, ...] = ()
    """Columns that are not used."""
    categories: tuple[str, ...] = ()
    """Columns that hold categories although they look like numbers."""
    text: tuple[str, ...] = ()
    """Columns that hold sentences. Each becomes the tokens of an input of its own."""
    unscaled: tuple[str, ...] = ()
    """Columns that `standardize` leaves alone."""
    robust_scaling: bool = False
    """`standardize` takes the median and the quartiles, which outliers do not move."""
    mark_missing: bool = False
    """A numeric column that has gaps in training adds a value, which is 1 for a missing cell.

    A missing category then counts as none of the known ones, instead of the most frequent.
    """
    date_parts: bool = False
    """A column of dates adds its time of day, and its day of the week, the month and the year."""
    missing: tuple[str, ...] = ()
    """What means "no value" besides an empty cell; by default NA, N/A, NaN, null and the like."""
    case_sensitive: bool = False
    """Keep categories and classes apart that differ only in letter case."""
    window: _Rows | None = None
    """The number of consecutive rows in a sample, which takes the label of its last row."""
    stride: _Rows | None = None
    """The rows from the start of one window to that of the next; by default `window`."""
    horizon: Horizon = Horizon()  # noqa: RUF009, as it is a tuple
    """For forecasts: take the label from this many rows after the window's last, or from each."""
    group: str | None = None
    """A column such as the subject. Windows never cross groups, and a split keeps them whole."""
    time: str | None = None
    """For forecasts: the column that puts the rows in order; by default the first with dates."""
    mark_forecasts: bool = False
    """Set by `predict --mark-forecasts`, which adds the column `is_forecast` to its results."""
    vocabulary_size: Annotated[int, AtLeast(3)] = 20000
    """The largest size of a text's vocabulary. The embedding's `in_dim` limits it too."""
    tokenizer: InputPath | None = None
    """A `tokenizer.json` to use in place of a vocabulary of words."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file whose numbers are all ambiguous, as `1,234` is."""
    dates: DateOrder | None = None
    """The order of day and month, for a column whose dates are all ambiguous, as `1/2/2024` is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, value in (("stride", self.stride), ("horizon", self.horizon)):
            if value and not self.window:
                raise PropertyError(key, f"{key} needs a window; add 'window = ROWS'")
        if self.time and not self.horizon:
            raise PropertyError("time", "time orders the rows of a forecast; add 'horizon = ROWS'")
        if self.gain and self.horizon:
            raise PropertyError("gain", "gain would scale a forecast's past alone; remove it")
        if self.multi_label and (self.horizon or self.label[1:]):
            raise PropertyError("multi_label", "tags are for one label column, and no forecast")
        if self.tokenizer and not self.text:
            raise PropertyError("tokenizer", "a tokenizer needs a text; add 'text = COLUMN'")
        if self.robust_scaling and not self.standardize:
            raise PropertyError("robust_scaling", "robust_scaling needs 'standardize = true'")
        if self.standardize in ("channel", "all"):
            raise PropertyError("standardize", "a table is standardized by column; write true")

    def in_memory(self, frame: object) -> Tables:
        return TableInMemory(ArrayReader.of_frame(frame), decimal=self.decimal, dates=self.dates)

    def open_tables(
        self, files: Tables, signature: Signature, learned: Preprocessing | None
    ) -> Samples:
        labelled = bool(signature.labels)
        known = learned.decoder if learned and isinstance(learned.decoder, Layout) else Layout()
        if known.inputs:
            return self._open_as(known, files, labelled)
        named = (*self.label, *self.inputs, *self.ignore, *self.categories, *self.text, self.group)
        wanted = [each.rpartition(":")[2] for each in named if each]
        reader = files.open(wanted or ["label"])
        labels = self._label_columns(reader, files) if labelled else []
        group = reader.resolve(self.group) if self.group else ""
        inputs = self._input_columns(reader, labels, group)
        kinds = self._kinds(reader, inputs, labels, group)
        draft = self._draft(reader, group, known.tokenizer)
        table = draft.fill(files, reader, kinds, labelled=labelled)
        note_spellings(table)
        unscaled = [reader.resolve(name) for name in self.unscaled]
        encoding = Encoding(
            self.vocabulary_size, self.robust_scaling, self.mark_missing, self.date_parts
        )
        options = TableOptions(self, inputs, labels, unscaled, encoding)
        return TableSamples(table, draft, options)

    def _open_as(self, layout: Layout, files: Tables, labelled: bool) -> Samples:
        """Read the columns that the model was trained on, whatever this section says about them."""
        layout = replace(layout, stride=self.stride or layout.stride)
        if self.window not in (None, layout.window):
            raise DataError(f"the model has window = {layout.window}; leave the key out here")
        kinds: dict[str, Kind | None] = {c.name: c.kind for each in layout.labels for c in each}
        labels = [Assignment("", name) for name in kinds]
        if not labelled:
            labels, kinds = [], {}
        elif labels:
            self._check_label(list(kinds))
        else:
            reader = files.open(layout.kinds())
            labels = self._label_columns(reader, files)
            kinds = self._kinds(reader, [], labels, "")
        table = layout.read(files, kinds)
        options = TableOptions(self, labels=labels, mark_forecasts=self.mark_forecasts)
        return TableSamples(table, layout, options)

    def _check_label(self, names: Sequence[str]) -> None:
        for item in self.label:
            if not (find_column(item, names) or find_column(item.partition(":")[2].strip(), names)):
                raise DataError(
                    f"the model's label is the column {', '.join(map(repr, names))}, not {item!r}; "
                    "give the column that name, or train a new model"
                )

    def _draft(self, reader: TableReader, group: str, tokenizer: str) -> Layout:
        """The layout without its columns, which are fitted once the training rows are known."""
        if tokenizer and not self.text:
            raise DataError("the backbone reads text; name its column with 'text = COLUMN'")
        if self.tokenizer:
            with reading(self.tokenizer):
                tokenizer = self.tokenizer.read_text("utf-8-sig")
        return Layout(
            group=group,
            window=self.window or 0,
            stride=self.stride or self.window or 1,
            horizon=self.horizon.last,
            step_count=self.horizon.last - self.horizon.first + 1,
            tag_separator=";" * self.multi_label,
            header=reader.has_header,
            missing=self.missing,
            case_sensitive=self.case_sensitive,
            tokenizer=tokenizer,
            time=self._time_column(reader),
            from_end=bool(self.horizon),
        )

    def _time_column(self, reader: TableReader) -> str:
        if self.time:
            return reader.resolve(self.time)
        first = next(reader.chunks(), None) if self.horizon else None
        columns = zip(reader.names, first.columns if first else ())
        return next((name for name, cells in columns if kind_of(cells, self.missing) == "date"), "")

    def _label_columns(self, reader: TableReader, files: Tables) -> list[Assignment]:
        if self.label or find_column("label", reader.names):
            return parse_assignments(self.label or ["label"], reader)
        if any(files.class_names(FOLDER)):
            return [Assignment("", FOLDER)]
        if len(set(files.class_names(FILE))) > 1:
            note("the files' names are the classes; label = COLUMN names a column instead")
            return [Assignment("", FILE)]
        listed = format_list(reader.names, 40)
        raise DataError(f"say what to predict with 'label = COLUMN'; {reader.path} has {listed}")

    def _input_columns(
        self, reader: TableReader, labels: Sequence[Assignment], group: str
    ) -> list[Assignment]:
        unused = {reader.resolve(name) for name in self.ignore}
        # In a forecast, the label's past values are an input too.
        targets = set() if self.horizon else {column for _, column in labels}
        if self.inputs:
            assignments = parse_assignments(self.inputs, reader)
            for name in (column for _, column in assignments if column in unused | targets):
                raise DataError(f"{name!r} is in inputs, and in label or ignore; remove one")
            return assignments
        unused |= targets | {group}
        for name in reader.unnamed:
            if name not in unused:
                note(f"{reader.path}: column {name} has no name, and is left out")
                unused.add(name)
        if not (names := [name for name in reader.names if name not in unused]):
            raise DataError(f"{reader.path} has no column left for the input; check its separators")
        return [Assignment("", name) for name in names]

    def _kinds(
        self,
        reader: TableReader,
        inputs: Sequence[Assignment],
        labels: Sequence[Assignment],
        group: str,
    ) -> dict[str, Kind | None]:
        """The columns to read, with their kinds where the keys state them."""
        kinds: dict[str, Kind | None] = {column: None for _, column in (*inputs, *labels)}
        stated: dict[str, Kind] = {reader.resolve(name): "category" for name in self.categories}
        stated |= {reader.resolve(name): "text" for name in self.text}
        kinds |= {name: kind for name, kind in stated.items() if name in kinds}
        if len(labels) == 1 and (self.classes or self.multi_label or labels[0].column in VIRTUAL):
            kinds[labels[0].column] = "category"
        if group:
            kinds[group] = "category"
        return kinds


@dataclass(frozen=True, kw_only=True)
class FileSource(TableSource):
    format: ClassVar[str]

    path: InputPath
    """A file, a folder of files, or a pattern with `*`."""

    def tables(self) -> TableFiles:
        return TableFiles(
            self.path, self.format, decimal=self.decimal, dates=self.dates, captioned=True
        )

    def files(self) -> dict[str, list[Path]]:
        return super().files() | {"path": [self.tables().root]}

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        return self.open_tables(self.tables(), signature, learned)


@dataclass(frozen=True, kw_only=True)
class TextFileSource(FileSource):
    encoding: str = "utf-8"
    """The files' encoding, such as `cp1252` or `utf-16`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            message = f"encoding = {self.encoding} is unknown; try utf-8, cp1252 or utf-16"
            raise PropertyError("encoding", message) from None

    def tables(self) -> TableFiles:
        return replace(super().tables(), encoding=self.encoding)


@sources.register("csv")
@dataclass(frozen=True, kw_only=True)
class Csv(TextFileSource):
    """A table or sensor log, with commas, semicolons or tabs. Columns are found by their names."""

    format = "csv"

    header: bool | None = None
    """Whether the first row has names. Without them, columns are named 1, 2, and so on."""

    def tables(self) -> TableFiles:
        return replace(super().tables(), header=self.header)


@sources.register("excel")
@dataclass(frozen=True, kw_only=True)
class Excel(FileSource):
    """A table in an `.xlsx` workbook. It needs the extra `excel`."""

    format = "excel"

    sheet: str | None = None
    """The name of the sheet; by default the first that has the expected columns, or a table."""
    header: bool | None = None
    """Whether the first row has names. Without them, columns are named 1, 2, and so on."""

    def tables(self) -> TableFiles:
        return replace(super().tables(), header=self.header, sheet=self.sheet)


@sources.register("jsonl")
@dataclass(frozen=True, kw_only=True)
class JsonLines(TextFileSource):
    """A table with a JSON object on each line, whose keys name the columns."""

    format = "jsonl"


@sources.register("parquet")
@dataclass(frozen=True, kw_only=True)
class Parquet(FileSource):
    """A table in Parquet files, which are streamed. It needs the extra `parquet`."""

    format = "parquet"
