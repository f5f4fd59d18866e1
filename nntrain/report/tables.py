"""Tables of text, for a terminal and for a page, and the way numbers are written in them."""

import html
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[int] = ()
    """The columns that are aligned to the right."""
    totals: Sequence[Sequence[str]] = ()

    def text(self) -> str:
        parts = [
            [list(map(printable, row)) for row in part]
            for part in ([self.header], self.rows, self.totals)
            if part
        ]
        columns = zip(*(row for part in parts for row in part), strict=True)
        widths = [max(map(_width, column)) for column in columns]
        rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
        return f"\n{rule}\n".join(
            "\n".join(self._line(row, widths) for row in part) for part in parts
        )

    def _line(self, row: Sequence[str], widths: Sequence[int]) -> str:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths))
        return "  ".join(
            gap + cell if index in self.numeric else cell + gap
            for index, (cell, gap) in enumerate(zip(row, gaps))
        ).rstrip()

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ("right" if index in self.numeric else "left" for index in range(len(row)))
            cells = (
                f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
                for cell, side in zip(row, sides)
            )
            return f"<tr>{''.join(cells)}</tr>\n"

        return (
            f"<table><thead>{line(self.header, 'th')}</thead>"
            f"<tbody>{''.join(line(row, 'td') for row in self.rows)}</tbody>"
            f"<tfoot>{''.join(line(row, 'th') for row in self.totals)}</tfoot></table>"
        )


Block = Table | str
"""A table or a paragraph."""


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(block if isinstance(block, str) else block.text() for block in blocks)


def as_html(blocks: Iterable[Block]) -> str:
    return "\n".join(
        f"<p>{'<br>'.join(map(escape, block.splitlines()))}</p>"
        if isinstance(block, str)
        else block.html()
        for block in blocks
    )


def printable(text: str) -> str:
    """A user's text with its control characters spelled out, so that it stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape(text: str) -> str:
    return html.escape(printable(text))


def shortened(text: str, length: int) -> str:
    """Names tend to differ at their ends, so the middle goes."""
    keep = (length - 1) // 2
    return printable(text if len(text) <= length else f"{text[:keep]}…{text[-keep:]}")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def count_text(count: float) -> str:
    power = sum(count >= 1000**n for n in range(1, 5))
    return f"{count / 1000**power:.{min(power, 1)}f} {' kMGT'[power]}".rstrip()


def figure_text(key: str, value: float) -> str:
    if key == "epoch":
        return f"{value:,.0f}"
    if math.isnan(value):
        return "undefined"
    return f"{value:.2%}" if key.endswith("accuracy") or "top" in key else f"{value:.4g}"
