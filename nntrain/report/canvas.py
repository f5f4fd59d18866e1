"""Renders figures as SVG or PNG, without opening a window or changing matplotlib's settings."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nntrain.errors import FormatError, Origin, require
from nntrain.formats import replacing

Figure = Any
Drawing = Callable[[Figure], None]

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
"""Okabe and Ito's palette, whose colours stay distinct under colour blindness."""

_DPI = 130
_MOST_PIXELS = 12_000
_STYLE = {
    "text.parse_math": False,  # A user's name with dollars in it stays text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The viewer sets the text, in any script, and can search it.
    "svg.hashsalt": "nntrain",  # The same picture gives the same bytes.
}


def _styled() -> Any:
    return require("matplotlib.style", "plot", "a plot").context(["default", _STYLE])


def drawn(draw: Drawing) -> Figure:
    """Return a new figure, which a notebook can show without pyplot."""
    with _styled():
        draw(figure := require("matplotlib.figure", "plot", "a plot").Figure(layout="constrained"))
    figure._repr_png_ = partial(_encoded, figure, "png")
    return figure


def render(draw: Drawing, format: str) -> bytes:
    return _encoded(drawn(draw), format)


def _encoded(figure: Figure, format: str) -> bytes:
    content = io.BytesIO()
    with _styled(), warnings.catch_warnings():
        if format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        dpi = min(_DPI, _MOST_PIXELS / max(figure.get_size_inches()))
        figure.savefig(content, format=format, dpi=dpi, metadata={"Date": None})
    return content.getvalue()


def save(draw: Drawing, path: Path) -> None:
    format = path.suffix.lower().removeprefix(".")
    if format not in ("svg", "png"):
        raise FormatError("a plot is SVG or PNG; end the name in .svg or .png", Origin(str(path)))
    content = render(draw, format)
    with replacing(path) as temporary:
        temporary.write_bytes(content)
