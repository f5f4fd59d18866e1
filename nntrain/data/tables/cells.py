"""What the text in a cell means: a number, a date, a name, or nothing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from nntrain.data.folders import natural_order
from nntrain.data.tables.dates import DateOrder, is_date, to_days

Kind = Literal["number", "date", "category", "text"]
Decimal = Literal["point", "comma"]

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_MISSING_NUMBER = ("none", "-", "--", "–", "—", ".")
"""Among numbers these mean "no value" too. Among names they may be a category."""

_SIGNED = r"(?P<open>\()?(?P<sign>[-+]?)[$€£¥]? ?(?P<late>-?)(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)"
_NUMBER = _SIGNED + r"(?P<power>[eE][-+]?\d+)? ?(?P<unit>[$€£¥%]?)(?P<minus>-?)(?(open)\))"
_DIGITS: dict[Decimal, str] = {
    "point": r"(\d*|[1-9]\d{0,2}((,\d\d)*,\d{3}|([,' ]\d{3})+))(\.\d*)?",
    "comma": r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?",
}
_PLAIN = {"point": re.compile(r"-?[0-9]+(\.[0-9]+)?"), "comma": re.compile("-?[0-9]+")}
"""Most cells look like this, and `float` reads them several times as fast as the full rules do."""
_WITH_UNIT = r"(.*\d)\s?((?:[^\W\d_]|[°℃℉])[\w/°²³]{0,7})"
_MAX_NAMED_AMOUNTS = 12
"""Up to this many whole numbers with a unit, such as `36 months`, are categories."""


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
    if _PLAIN[decimal].fullmatch(cell):
        return float(cell)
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


def to_date(cell: str, decimal: Decimal, order: DateOrder | None = None) -> float | None:
    """Parse a date, or a spreadsheet's serial number for one, as a number of days."""
    if (days := to_days(cell, order)) is not None:
        return days
    serial = to_number(cell, decimal)
    return serial if serial is not None and 0 <= serial < 1e5 else None


def is_number(cell: str) -> bool:
    return to_number(cell, "point") is not None or to_number(cell, "comma") is not None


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


def unit_of(cells: Sequence[str], missing: Collection[str] = ()) -> str | None:
    """The unit that follows all of a column's measurements, as in `12.5 kg`, if there is one."""
    numbers, units = set(), set()
    for cell in present_cells(cells, missing):
        if not ((match := re.fullmatch(_WITH_UNIT, cell.strip())) and is_number(match[1])):
            return None
        numbers.add(match[1])
        units.add(match[2])
    measured = len(numbers) > _MAX_NAMED_AMOUNTS or (
        2 * len(numbers) > len(cells) and not all(map(str.isdecimal, numbers))
    )
    return units.pop() if len(units) == 1 and measured else None


def without_unit(cell: str, unit: str | None) -> str:
    bare = cell.strip().removesuffix(unit) if unit else cell
    return bare if unit and is_number(bare) else cell
