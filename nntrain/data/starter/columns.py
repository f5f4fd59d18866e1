"""Proposing a use for each column of a table, from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np

from nntrain.data.ports import Array, format_list
from nntrain.data.starter import pitfalls
from nntrain.data.tables import cells
from nntrain.data.tables.dates import DateOrder, to_days
from nntrain.data.tables.reader import TableReader
from nntrain.errors import warn

Use = Literal[
    "number", "category", "coded", "date", "large category", "text",
    "ID", "time", "empty", "many values", "counts the rows", "copy of the label",
]  # fmt: skip
"""`coded` is a category that looks like a number."""
IN_ROW = ("number", "category", "coded", "date")
USABLE = (*IN_ROW, "large category", "text")
"""Columns of any other use are left out of the model."""
LABEL_NAMES = ("label", "target", "class", "outcome", "y")

_SAMPLE_ROWS = 5000
_MAX_CATEGORIES = 200
_ID_NAME = r"(?i:(.*[ _.-])?(id|uuid|n[or]\.?|number)|.*#|index|row|unnamed: 0)|.*[a-z]I[dD]"
_TIME_NAMES = ("t", "time", "timestamp", "seconds", "seconds_elapsed", "millis", "year", "date")
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""


class Sample:
    """Evenly spaced cells of each column, in row order. The first file names the columns."""

    def __init__(self, readers: Sequence[TableReader]) -> None:
        columns: dict[str, list[str]] = {name: [] for name in readers[0].names}
        names, room = {cells.name_key(name): name for name in columns}, _SAMPLE_ROWS // len(readers)
        self.lengths: list[int] = []
        """The number of rows in each file."""
        for reader in readers:
            rows, step, seen = list[tuple[str, ...]](), 1, 0
            for lines, chunk in reader.filled_chunks():
                rows += zip(*(column[-seen % step :: step] for column in chunk))
                seen += len(lines)
                while len(rows) > 2 * room:
                    rows, step = rows[::2], step * 2
            self.lengths.append(seen)
            own = [n if n in columns else names.get(cells.name_key(n)) for n in reader.names]
            by_name = dict(zip(own, zip(*rows)))
            for name, column in columns.items():
                column += by_name.get(name, [""] * len(rows))
        self.cells = {name: _without_units(column) for name, column in columns.items()}
        self._categorical = readers[0].categorical
        self.numbers = {
            name: pitfalls.numbers_of(column)
            for name, column in self.cells.items()
            if cells.kind_of(column, ()) == "number" and name not in self._categorical
        }

    def holds_classes(self, name: str) -> bool:
        """Whether a label is a class: a name, or one of a few whole numbers that often repeat."""
        if name not in self.numbers:
            return cells.kind_of(self.cells[name], ()) != "date"
        keys = Counter(map(cells.name_key, cells.present_cells(self.cells[name])))
        if not all(re.fullmatch(r"-?\d+", key) for key in keys if cells.is_number(key)):
            return False
        return len(keys) <= 2 or len(keys) <= min(20, keys.total() / 3)

    def uses(self, names: Sequence[str], labels: Sequence[str], *, log: bool) -> dict[str, Use]:
        """The use of each column. The last ones that could be inputs stay so, however suspect."""
        uses = {name: _use_of(name, self.cells[name]) for name in names}
        uses |= {n: "category" for n in self._categorical if uses.get(n) in ("number", "coded")}
        leaks: dict[str, Use] = {}
        for name in (name for name in names if uses[name] in USABLE and name not in labels):
            if any(pitfalls.is_copy(self.cells[name], self.cells[label]) for label in labels):
                leaks[name] = "copy of the label"
            elif uses[name] == "number" and self._is_clock(name, log=log):
                leaks[name] = "time"
            elif uses[name] == "number" and self._is_counter(name):
                leaks[name] = "counts the rows"
        return uses | leaks if sum(use in USABLE for use in uses.values()) > len(leaks) else uses

    def further_uses(self, uses: Mapping[str, Use]) -> dict[str, Use]:
        """The columns that only the accurate model takes: dates and large categories."""
        further: dict[str, Use] = {}
        for name, use in uses.items():
            present = cells.present_cells(self.cells[name])
            if use == "time" and self._days(name) is not None:
                further[name] = "date"
            elif use == "many values" and 3 * len(set(present)) <= len(present):
                further[name] = "large category"
        return further

    def _days(self, name: str) -> Array | None:
        """A column's dates, if all of them can be read, and in only one way."""
        present = cells.present_cells(self.cells[name])
        readings = {
            tuple(to_days(cell, order) for cell in present) for order in get_args(DateOrder)
        }
        complete = [days for days in readings if None not in days]
        return np.array(complete[0]) if len(complete) == 1 else None

    def _is_counter(self, name: str) -> bool:
        return pitfalls.is_counter(self.numbers[name], sum(self.lengths))

    def _is_clock(self, name: str, *, log: bool) -> bool:
        values = self.numbers[name]
        if pitfalls.is_unix_time(values) and pitfalls.is_monotonic(values):
            return True
        steps = np.sign(np.diff(values))
        named = name.lower() in _TIME_NAMES and abs(np.nansum(steps)) > np.nansum(abs(steps)) / 2
        return log and bool(named or pitfalls.ticks(values))

    def warn_of_pitfalls(self, uses: Mapping[str, Use], labels: Sequence[str]) -> None:
        """Name the labels and the inputs that look wrong, but that only the user can judge."""
        inputs = [name for name, use in uses.items() if use in IN_ROW and name not in labels]
        numbers = {name: self.numbers[name] for name in inputs if uses[name] == "number"}
        advice = "if it is unknown or means nothing for new samples, list it in ignore = ..."
        for name, values in numbers.items():
            if self._is_counter(name) or pitfalls.is_monotonic(values):
                warn(f"the column {name!r} follows the rows' order, as a counter does; {advice}")
            elif pitfalls.is_unix_time(values):
                warn(f"the column {name!r} looks like a clock that counts from 1970; {advice}")
        for name in (name for name in inputs if uses[name] == "date"):
            if (days := self._days(name)) is not None and pitfalls.is_monotonic(days):
                warn(f"the dates in the column {name!r} follow the rows' order; {advice}")
        for name in (name for name in (*labels, *numbers) if name in self.numbers):
            for code in map(cells.format_number, pitfalls.missing_codes(self.numbers[name])):
                fix = "remove those rows" if name in labels else f"set missing = {code}, NA"
                warn(
                    f"the column {name!r} often has {code}, apart from its other values; if that "
                    f'is a code for "missing", {fix}'
                )
        for label in labels:
            classes = self.holds_classes(label)
            target = self._codes(label) if classes else self.numbers.get(label)
            if target is None:
                continue
            for name in (name for name in inputs if self._gives_away(name, target, classes)):
                warn(f"the column {name!r} alone gives the label {label!r} away; {advice}")
            if numbers and not classes and (parts := pitfalls.adds_up(numbers, target)):
                warn(
                    f"the label {label!r} is a sum of {format_list(list(map(repr, parts)))}; if "
                    "those are unknown for new samples, list them in ignore = ..."
                )

    def _gives_away(self, name: str, label: Array, classes: bool) -> bool:
        """Whether a column's cells, its numbers, or the places of its gaps tell the label."""
        views = [(self._codes(name), True)]
        if (numbers := self.numbers.get(name)) is not None:
            views += [(numbers, False), (np.isnan(numbers).astype(float), True)]
        return any(
            pitfalls.gives_away(values, label, categories=categories, classes=classes)
            for values, categories in views
        )

    def _codes(self, name: str) -> Array:
        codes: dict[str, int] = {}
        keys = (cell.strip().casefold() for cell in self.cells[name])
        return np.array([codes.setdefault(key, len(codes)) for key in keys], float)


def _without_units(column: list[str]) -> list[str]:
    unit = cells.unit_of(column)
    return [cells.without_unit(cell, unit) for cell in column] if unit else column


def _use_of(name: str, column: Sequence[str]) -> Use:
    present = cells.present_cells(column)
    counts, kind = Counter(map(cells.name_key, present)), cells.kind_of(column, ())
    if kind is None or kind == "date":
        return "time" if kind else "empty"
    varied = len(counts) > min(max(20, len(present) / 2), _MAX_CATEGORIES)
    whole = kind != "number" or not any(re.search(r"[.,]", key) for key in counts)
    if len(counts) == len(present) > 3 and whole and re.fullmatch(_ID_NAME, name):
        return "ID"
    if kind == "number":
        # A few words among numbers are typos, which reading will report. Many words mean codes,
        # and so do numbers with a leading zero, such as postcodes.
        odd = sum(count for key, count in counts.items() if not cells.is_number(key))
        padded = whole and not varied and any(re.fullmatch(r"0\d{3,}", key) for key in counts)
        if odd < max(5, len(present) / 20) and not padded:
            return "number"
        return "many values" if varied else "coded"
    words = [word for cell in present for word in re.sub(_UNSPACED, r" \g<0> ", cell).split()]
    # Names and addresses can be as long as sentences, but most of their words are capitalized.
    prose = len(words) >= 4.5 * len(present) and 2 * sum(map(str.istitle, words)) < len(words)
    if prose and (varied or 2 * len(counts) > len(present)):
        return "text"
    return "many values" if varied else "category"
