"""Tables of text, for a terminal and for a page, and the way numbers are written in them."""

import html
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nntrain.training.history import NOT_METRICS, Record


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Collection[int] = ()
    """The columns that are aligned to the right."""
    totals: Sequence[Sequence[str]] = ()

    def text(self) -> str:
        from rich import box, console, table, text

        # The columns are two spaces apart, with rules of hyphens around the rows.
        rules = box.Box("    \n    \n -- \n    \n -- \n    \n    \n    \n", ascii=True)
        grid = table.Table(box=rules, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, name in enumerate(self.header):
            side: console.JustifyMethod = "right" if index in self.numeric else "left"
            grid.add_column(text.Text(printable(name)), justify=side)
        for rows in (self.rows, self.totals):
            for row in rows:
                grid.add_row(*(text.Text(printable(cell)) for cell in row))
            grid.add_section()
        lines = console.Console(width=1 << 30).render_lines(grid, pad=False)
        return "\n".join("".join(piece.text for piece in line).rstrip() for line in lines)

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
    """Spell out the control characters in a user's text, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape(text: str) -> str:
    return html.escape(printable(text))


def shortened(text: str, length: int) -> str:
    """Cut out the middle of a long text, since names tend to differ at their ends."""
    keep = (length - 1) // 2
    return printable(text if len(text) <= length else f"{text[:keep]}…{text[-keep:]}")


def count_text(count: float) -> str:
    power = sum(count >= 1000**n for n in range(1, 5))
    return f"{count / 1000**power:.{min(power, 1)}f} {' kMGT'[power]}".rstrip()


def metric_text(key: str, value: float) -> str:
    if key == "epoch":
        return f"{value:,.0f}"
    if math.isnan(value):
        return "undefined"
    return f"{value:.2%}" if key.endswith("accuracy") or "top" in key else f"{value:.4g}"


def metrics_text(record: Record) -> str:
    return "  ".join(f"{k} {metric_text(k, x)}" for k, x in record.items() if k not in NOT_METRICS)
