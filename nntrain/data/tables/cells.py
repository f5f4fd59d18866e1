"""What the text in a cell means: a number, a date, a name, or nothing."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import numpy as np

from nntrain.data.folders import natural_order
from nntrain.data.ports import Array

Kind = Literal["number", "date", "category", "text"]
Decimal = Literal["point", "comma"]

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_NO_NUMBER = ("none", "-", "--", "–", "—", ".")
"""These stand for a gap among numbers, but may well be a category."""
_LARGEST = float(np.finfo(np.float32).max)

_SIGNED = r"(?P<open>\()?(?P<sign>[-+]?)[$€£¥]? ?(?P<late>-?)(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)"
_NUMBER = _SIGNED + r"(?P<power>[eE][-+]?\d+)? ?(?P<unit>[$€£¥%]?)(?P<minus>-?)(?(open)\))"
_DIGITS = {
    "point": r"(\d*|[1-9]\d{0,2}((,\d\d)*,\d{3}|([,' ]\d{3})+))(\.\d*)?",
    "comma": r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?",
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ]\d+"
    rf"|{_MONTH} \d\d?,? \d+)([ T,].*)?|\d\d?:\d\d(:\d\d([.,]\d+)?)?"
)
_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
"""That of spreadsheets, so that a date which was saved as their serial number reads the same."""


def tidy(cell: str) -> str:
    """A name without what the eye cannot see."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", cell)).split())


def name_key(name: str, case_sensitive: bool = False) -> str:
    """What two spellings of one name have in common."""
    key = re.sub(r"^(-?\d+)[.,]0$", r"\1", tidy(name))
    return key if case_sensitive else key.casefold()


def sort_names(names: Iterable[str]) -> list[str]:
    """Numbers by their value, and then the others as people sort them."""

    def order(name: str) -> tuple[float, tuple[list[Any], str]]:
        value = to_number(name, "point")
        return np.inf if value is None else value, natural_order(name)

    return sorted(names, key=order)


def spell_number(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(float(value))


def gaps_of(missing: Collection[str], kind: Kind) -> frozenset[str]:
    """The keys of the cells that mean "no value" in a column."""
    usual = () if kind == "text" else MISSING if kind == "category" else MISSING + _NO_NUMBER
    return frozenset(["", *(map(name_key, missing) if missing else usual)])


def to_number(cell: str, decimal: Decimal) -> float | None:
    """A number as programs, spreadsheets or accountants write it."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-").replace("’", "'")
    # NFKC would also make 102 of 10², and two numbers of ½.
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
    """Days since the spreadsheets' day 0. Only dates that start with the year are beyond doubt."""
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


def filled(cells: Iterable[str], gaps: Collection[str]) -> list[str]:
    return [cell for cell in cells if cell.strip().casefold() not in gaps]


def kind_of(cells: Sequence[str], missing: Collection[str]) -> Kind | None:
    """What most of a column's cells hold, so that a typo among numbers is reported as one."""
    present = filled(cells, gaps_of(missing, "number"))
    sample = present[:: len(present) // 64 + 1]
    if not sample:
        return None
    if 2 * sum(map(is_date, sample)) >= len(sample):
        return "date"
    return "number" if 2 * sum(map(is_number, sample)) >= len(sample) else "category"


class Votes(NamedTuple):
    """How many cells need a decimal point, how many a comma, and which can have either."""

    points: int
    commas: int
    doubtful: list[str]


def decimal_votes(cells: Iterable[str], enough: int = 10) -> Votes:
    points, commas, doubtful = 0, 0, []
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = to_number(cell, "point"), to_number(cell, "comma")
            points += comma is None and point is not None
            commas += point is None and comma is not None
            if None not in (point, comma) and point != comma:
                doubtful.append(cell)
            if points + commas == enough or len(doubtful) == 100 * enough:
                break
    return Votes(points, commas, doubtful)


def to_numbers(
    cells: Sequence[str], kind: Kind, decimal: Decimal, gaps: frozenset[str]
) -> tuple[Array, int | None]:
    """A column's values, with NaN for its gaps, and the index of the first cell that is neither."""
    values, rest = _plain_numbers(cells, decimal, gaps) if kind == "number" else (None, None)
    if values is None or rest is None:
        values, rest = np.empty(len(cells)), range(len(cells))
    read = to_number if kind == "number" else to_date
    for index in rest:
        if cells[index].strip().casefold() in gaps:
            values[index] = np.nan
        elif (value := read(cells[index], decimal)) is not None and abs(value) <= _LARGEST:
            values[index] = value
        else:
            return values, index
    return values, None


def _plain_numbers(
    cells: Sequence[str], decimal: Decimal, gaps: frozenset[str]
) -> tuple[Array | None, Sequence[int] | None]:
    """The quick way, for what Python's `float` reads rightly, and the cells that it leaves open."""
    joined = "\n".join(cells)
    if "_" in joined or (decimal == "comma" and "." in joined):
        return None, None
    plain = [cell.replace(",", ".") for cell in cells] if decimal == "comma" else cells
    try:
        values = np.fromiter(map(float, plain), np.float64, len(cells))
    except ValueError:
        values = np.fromiter(map(_float_or_nan, plain), np.float64, len(cells))
    open_cells = np.flatnonzero(~(np.abs(values) <= _LARGEST)).tolist()
    for mark in _numbers_among(gaps):
        values[values == mark] = np.nan
    return values, open_cells


@functools.lru_cache(maxsize=8)
def _numbers_among(gaps: frozenset[str]) -> list[float]:
    """A number, such as -999, may stand for a gap."""
    return [mark for mark in map(_float_or_nan, gaps) if not np.isnan(mark)]


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
