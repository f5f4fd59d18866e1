"""How a table writes its numbers and dates. Training settles that, and it holds in `predict`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nntrain.data.ports import Array
from nntrain.data.tables import cells
from nntrain.data.tables.cells import Decimal, Kind
from nntrain.data.tables.dates import DateOrder, date_orders, is_date
from nntrain.data.tables.values import Numbers

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}


class BadCellError(Exception):
    """The cell at `index` of the column `name` cannot be read. The table adds the place."""

    def __init__(self, name: str, index: int, problem: str) -> None:
        super().__init__(problem)
        self.name, self.index = name, index


@dataclass
class Notation:
    decimal: Decimal | None = None
    separator: str = ""
    """The separator of the file that settled `decimal`."""
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    """The unit that follows each number of a column, such as `kg`."""

    def find_decimal(
        self, columns: Mapping[str, Sequence[str]], separator: str, missing: Collection[str]
    ) -> Decimal | None:
        """The first number that allows only one mark decides. None means that none needs a mark."""
        ambiguous = []
        for name, column in columns.items():
            for index, cell in enumerate(() if isinstance(column, Numbers) else column):
                if ("." in cell or "," in cell) and cell.strip() not in missing:
                    marks = cells.decimal_marks(cells.without_unit(cell, self.units.get(name)))
                    if len(marks) == 1:
                        return marks[0]
                    ambiguous += [(name, index)] * bool(marks)
        # A file with another separator comes from another program, whose mark may differ too.
        if ambiguous and self.decimal and separator in ("", self.separator):
            return self.decimal
        for name, index in ambiguous:
            # Only locales that separate cells by semicolons write a thousand as 1.000.
            if "," in columns[name][index] or separator == ";":
                hint = "set decimal = point or comma (--decimal for predict and new)"
                raise BadCellError(name, index, f"may have decimals or thousands; {hint}")
        return "point" if ambiguous else None

    def settle_date_order(self, name: str, column: Iterable[str]) -> None:
        """The first date that allows only one order decides, for the whole column."""
        for orders in map(date_orders, column):
            if len(orders) == 1:
                self.date_orders[name] = orders[0]
                return

    def parse(
        self,
        name: str,
        column: Sequence[str],
        kind: Kind,
        decimal: Decimal,
        missing: Collection[str],
    ) -> Array:
        """Parse numbers or dates, with NaN for missing ones."""
        if unit := self.units.get(name):
            column = [cells.without_unit(cell, unit) for cell in column]
        values = (
            _parse_floats(column, decimal) if kind == "number" else np.full(len(column), np.nan)
        )
        unparsed = ~(np.abs(values) <= _FLOAT32_MAX)
        if isinstance(column, Numbers):
            unparsed, decimal = unparsed & ~np.isnan(column.values), "point"
        markers, order = cells.missing_markers(missing, kind), self.date_orders.get(name)
        for index in np.flatnonzero(unparsed).tolist():
            cell = column[index]
            if (key := cell.strip().casefold()) in markers:
                values[index] = np.nan
                continue
            if kind == "date":
                value = cells.to_date(cell, decimal, order)
            else:
                value = _TRUTH_VALUES.get(key, cells.to_number(cell, decimal))
            if value is None or abs(value) > _FLOAT32_MAX:
                problem = (
                    _not_a_date(cell, order) if kind == "date" else _not_a_number(cell, decimal)
                )
                raise BadCellError(name, index, problem)
            values[index] = value
        for marker in missing:  # A marker may be a number, such as -999.
            values[values == _float_or_nan(cells.name_key(marker))] = np.nan
        return values


def _parse_floats(column: Sequence[str], decimal: Decimal) -> Array:
    """The fast path: parse what Python's `float` reads correctly, and leave the rest NaN."""
    if isinstance(column, Numbers):
        return column.values.astype(np.float64)
    joined = "\n".join(column)
    if "_" in joined or (decimal == "comma" and "." in joined):
        return np.full(len(column), np.nan)
    plain = [cell.replace(",", ".") for cell in column] if decimal == "comma" else column
    try:
        return np.fromiter(map(float, plain), np.float64, len(column))
    except ValueError:
        return np.fromiter(map(_float_or_nan, plain), np.float64, len(column))


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _not_a_date(cell: str, order: DateOrder | None) -> str:
    hint = "set dates = day_first or month_first (--dates for predict and new)"
    if not date_orders(cell):
        return "is not a date; write dates as 2024-01-31, or list the column in ignore = ..."
    if order:
        return (
            f"does not have the {order.replace('_', ' ')}, as other dates do; correct it, or {hint}"
        )
    return f"may have the day or the month first; {hint}, or write the year first"


def _not_a_number(cell: str, decimal: Decimal) -> str:
    if cells.to_number(cell, decimal) is not None or np.isinf(_float_or_nan(cell)):
        return "is too large for float32; correct the cell, or empty it"
    if cells.is_number(cell):
        return f"lacks the decimal {decimal} of the other numbers; correct it, or set decimal = ..."
    if is_date(cell):
        return "is a date among numbers; correct the cell, or list the column in ignore = ..."
    return (
        "is not a number; correct or empty the cell, remove the row if it is not data, "
        "or list the column in categories = ... or ignore = ..."
    )
