"""Dates and times of day, as days since the day from which spreadsheets count."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

import numpy as np

from nntrain.data.ports import Array

DateOrder = Literal["day_first", "month_first"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_DATE = (
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ]\d+"
    rf"|{_MONTH} \d\d?,? \d+)([ T,].*)?|\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
)
_YEAR = r"(\d{4}|\d\d)(?!\d)"
_TIME = r"(?i)[ T,]*(\d\d?)(:[\d:.,]+) ?([ap]m)? ?(?:UTC|GMT)?(.*)"
_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
"""Spreadsheets count days from here, so a date and its serial number give the same value."""
DATE_PARTS = ("time of day", "day of the week", "day of the month", "day of the year")


def is_date(cell: str) -> bool:
    return bool(re.fullmatch(_DATE, cell.strip()))


def to_days(cell: str, order: DateOrder | None = None) -> float | None:
    """Parse a date, or return None. A date such as 01/02/2024 needs an `order`."""
    if not (parts := _split(cell.strip(), order)):
        return None
    year, month, day, time = parts
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # The pivot of POSIX.
    if match := re.fullmatch(_TIME, time):
        hour, rest, half, zone = match.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        time = f" {hours:02}{rest}{zone}"
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}")
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _DAY_ZERO) / timedelta(days=1)


def date_orders(cell: str) -> list[DateOrder]:
    """The orders that a date allows: both for 01/02/2024, and none where order does not matter."""
    values = {order: to_days(cell, order) for order in get_args(DateOrder)}
    if len(set(values.values())) == 1:
        return []
    return [order for order, value in values.items() if value is not None]


def date_parts(days: Array) -> Array:
    """A column for each of `DATE_PARTS`: how much of that period has passed, from 0 to 1."""
    dates = np.datetime64(_DAY_ZERO.date()) + np.floor(days).astype("timedelta64[D]")
    in_month, in_year = ((dates - dates.astype(f"datetime64[{u}]")).astype(float) for u in "MY")
    weekday = (np.floor(days) + _DAY_ZERO.weekday()) % 7
    return np.stack([days % 1, weekday / 7, in_month / 31, in_year / 366], axis=1)


def _split(text: str, order: DateOrder | None) -> tuple[str, str, str, str] | None:
    """The year, the month, the day, and what follows them."""
    if m := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)", text):
        return m[1], m[2], m[3], m[4]
    # 24-01-31 may start with its year, and 1.2.10 is more often a version.
    numeric = not re.match(r"(\d\d?-\d\d?-|\d\.\d\d?\.|\d\d\.\d\.)\d\d(?!\d)", text)
    if numeric and (m := re.fullmatch(rf"(\d\d?)[-/.](\d\d?)[-/.]{_YEAR}(.*)", text)):
        day, month = (m[1], m[2]) if order == "day_first" else (m[2], m[1])
        return (m[3], month, day, m[4]) if order or int(day) == int(month) else None
    text = re.sub(rf"(?i)^{_MONTH} (\d\d?),?", r"\2 \1", text)
    if m := re.fullmatch(rf"(?i)(\d\d?)[- ]{_MONTH}[- ]{_YEAR}(.*)", text):
        return m[3], str(_MONTHS.index(m[2].casefold()) + 1), m[1], m[4]
    if re.match(r"\d\d?:\d\d", text):
        return str(_DAY_ZERO.year), str(_DAY_ZERO.month), str(_DAY_ZERO.day), text
    return None
