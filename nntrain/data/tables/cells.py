"""What the text in a cell means: a number, a date, a name, or nothing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import numpy as np

from nntrain.data.folders import natural_order
from nntrain.data.ports import Array

Kind = Literal["number", "date", "category", "text"]
Decimal = Literal["point", "comma"]

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_MISSING_NUMBER = ("none", "-", "--", "–", "—", ".")
"""Among numbers these mean "no value" too. Among names they may be a category."""
_FLOAT32_MAX = float(np.finfo(np.float32).max)

_SIGNED = r"(?P<open>\()?(?P<sign>[-+]?)[$€£¥]? ?(?P<late>-?)(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)"
_NUMBER = _SIGNED + r"(?P<power>[eE][-+]?\d+)? ?(?P<unit>[$€£¥%]?)(?P<minus>-?)(?(open)\))"
_DIGITS: dict[Decimal, str] = {
    "point": r"(\d*|[1-9]\d{0,2}((,\d\d)*,\d{3}|([,' ]\d{3})+))(\.\d*)?",
    "comma": r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?",
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ]\d+"
    rf"|{_MONTH} \d\d?,? \d+)([ T,].*)?|\d\d?:\d\d(:\d\d([.,]\d+)?)?"
)
_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
"""Spreadsheets count days from here, so a date and its serial number give the same value."""


def clean_name(cell: str) -> str:
    """Normalize a name's accents and spaces, and remove invisible characters."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", cell)).split())


def name_key(name: str, case_sensitive: bool = False) -> str:
    """A key that is equal for spellings of one name, such as `Red` and `red`, or `2` and `2.0`."""
    key = re.sub(r"^(-?\d+)[.,]0$", r"\1", clean_name(name))
    return key if case_sensitive else key.casefold()


def find_column(name: str, names: Sequence[str]) -> list[int]:
    """The positions of `name` in a header: its exact matches, or else its other spellings."""
    exact = [at for at, each in enumerate(names) if each == name]
    return exact or [at for at, each in enumerate(names) if name_key(each) == name_key(name)]


def sort_names(names: Iterable[str]) -> list[str]:
    """Sort numbers first, by value, and then the other names in natural order."""

    def order(name: str) -> tuple[float, tuple[list[Any], str]]:
        value = to_number(name, "point")
        return np.inf if value is None else value, natural_order(name)

    return sorted(names, key=order)


def format_number(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(float(value))


def missing_markers(missing: Collection[str], kind: Kind) -> frozenset[str]:
    """The keys of the cells that mean "no value" in a column."""
    usual = () if kind == "text" else MISSING if kind == "category" else MISSING + _MISSING_NUMBER
    return frozenset(["", *(map(name_key, missing) if missing else usual)])


def to_number(cell: str, decimal: Decimal) -> float | None:
    """Parse a number as programs, spreadsheets or accountants write it, or return None."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-").replace("’", "'")
    # NFKC also turns 10² into 102 and splits ½, so cells with such characters are refused.
    if any(each.isnumeric() and not each.isdecimal() for each in cell):
        return None
    match = re.fullmatch(_NUMBER, text)
    if not (match and re.fullmatch(_DIGITS[decimal], match["digits"])):
        return None
    digits = re.sub("[,' ]" if decimal == "point" else "[.' ]", "", match["digits"])
    signs = [match[part] for part in ("open", "sign", "late", "minus") if match[part]]
    if len(digits.strip(".,")) == 0 or len(signs) > 1:
        return None
    value = float(digits.replace(",", ".") + (match["power"] or ""))
    return (-value if signs and signs != ["+"] else value) / (100 if match["unit"] == "%" else 1)


def to_date(cell: str, decimal: Decimal) -> float | None:
    """Parse a date as days since `_DAY_ZERO`. The year must come first, as 01/02 is ambiguous."""
    text = cell.strip()
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)", text):
        text = f"{parts[1]}-{parts[2]:0>2}-{parts[3]:0>2}{parts[4]}"
    elif parts := re.fullmatch(r"(\d\d?)(:\d\d.*)", text):
        text = f"{_DAY_ZERO.date()} {parts[1]:0>2}{parts[2]}"
    else:
        serial = to_number(cell, decimal)
        return serial if serial is not None and 0 <= serial < 1e5 else None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _DAY_ZERO) / timedelta(days=1)


def is_number(cell: str) -> bool:
    return to_number(cell, "point") is not None or to_number(cell, "comma") is not None


def is_date(cell: str) -> bool:
    return bool(re.fullmatch(_DATE, cell.strip()))


def present_cells(cells: Iterable[str], missing: Collection[str] = ()) -> list[str]:
    markers = missing_markers(missing, "number")
    return [cell for cell in cells if cell.strip().casefold() not in markers]


def kind_of(cells: Sequence[str], missing: Collection[str]) -> Kind | None:
    """The kind of most of a column's cells, so that a typo among numbers is still an error."""
    present = present_cells(cells, missing)
    sample = present[:: len(present) // 64 + 1]
    if not sample:
        return None
    if 2 * sum(map(is_date, sample)) >= len(sample):
        return "date"
    return "number" if 2 * sum(map(is_number, sample)) >= len(sample) else "category"


def decimal_marks(cell: str) -> list[Decimal]:
    """The marks that a number allows: both for `1,234`, and none where the mark does not matter."""
    values = {mark: to_number(cell, mark) for mark in _DIGITS}
    if values["point"] == values["comma"]:
        return []
    return [mark for mark, value in values.items() if value is not None]


def parse_column(
    cells: Sequence[str], kind: Kind, decimal: Decimal, missing: Collection[str]
) -> tuple[Array, int | None]:
    """Parse numbers or dates, with NaN for missing ones. Also return the first bad cell's index."""
    values = _parse_floats(cells, decimal) if kind == "number" else np.full(len(cells), np.nan)
    unparsed = np.flatnonzero(~(np.abs(values) <= _FLOAT32_MAX)).tolist()
    for marker in missing:  # A marker may be a number, such as -999.
        values[values == _float_or_nan(name_key(marker))] = np.nan
    markers = missing_markers(missing, kind)
    parse = to_number if kind == "number" else to_date
    for index in unparsed:
        if cells[index].strip().casefold() in markers:
            values[index] = np.nan
        elif (value := parse(cells[index], decimal)) is not None and abs(value) <= _FLOAT32_MAX:
            values[index] = value
        else:
            return values, index
    return values, None


def _parse_floats(cells: Sequence[str], decimal: Decimal) -> Array:
    """The fast path: parse what Python's `float` reads correctly, and leave the rest NaN."""
    joined = "\n".join(cells)
    if "_" in joined or (decimal == "comma" and "." in joined):
        return np.full(len(cells), np.nan)
    plain = [cell.replace(",", ".") for cell in cells] if decimal == "comma" else cells
    try:
        return np.fromiter(map(float, plain), np.float64, len(cells))
    except ValueError:
        return np.fromiter(map(_float_or_nan, plain), np.float64, len(cells))


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
