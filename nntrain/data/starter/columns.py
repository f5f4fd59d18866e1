"""Proposing a use for each column of a table, from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from nntrain.data.tables import cells
from nntrain.data.tables.reader import TableReader

Use = Literal["number", "category", "coded", "text", "ID", "time", "empty", "many values"]
"""`coded` is a category that looks like a number; the last four are left out of the model."""

_SAMPLE_ROWS = 5000
_MAX_CATEGORIES = 200
_LABEL_NAMES = ("label", "target", "class", "outcome", "y")
_ID_NAME = r"(?i:(.*[ _.-])?(id|uuid|n[or]\.?|number)|.*#|index|row|unnamed: 0)|.*[a-z]I[dD]"


def sample_columns(readers: Sequence[TableReader]) -> dict[str, list[str]]:
    """Evenly spaced cells of each column, in row order. The first file names the columns."""
    columns: dict[str, list[str]] = {name: [] for name in readers[0].names}
    names, room = {cells.name_key(name): name for name in columns}, _SAMPLE_ROWS // len(readers)
    for reader in readers:
        rows, step, seen = list[list[str]](), 1, 0
        for chunk in reader.chunks():
            rows += [row for _, row in chunk[-seen % step :: step]]
            seen += len(chunk)
            while len(rows) > 2 * room:
                rows, step = rows[::2], step * 2
        for name, column in zip(reader.names, zip(*rows)):
            if known := name if name in columns else names.get(cells.name_key(name)):
                columns[known] += column
    return columns


def likely_label(reader: TableReader) -> str:
    keys = {cells.name_key(name): name for name in reader.names}
    return next((keys[name] for name in _LABEL_NAMES if name in keys), reader.names[-1])


def use_of(name: str, column: Sequence[str]) -> Use:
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
    words = [word for cell in present for word in cell.split()]
    # Names and addresses can be as long as sentences, but most of their words are capitalized.
    prose = len(words) >= 4.5 * len(present) and 2 * sum(map(str.istitle, words)) < len(words)
    if prose and (varied or 2 * len(counts) > len(present)):
        return "text"
    return "many values" if varied else "category"


def holds_classes(column: Sequence[str]) -> bool:
    """Whether a label is a class: a name, or one of a few whole numbers that often repeat."""
    keys = Counter(map(cells.name_key, cells.present_cells(column)))
    if cells.kind_of(column, ()) == "category":
        return True
    if not all(re.fullmatch(r"-?\d+", key) for key in keys if cells.is_number(key)):
        return False
    return len(keys) <= 2 or len(keys) <= min(20, keys.total() / 3)
