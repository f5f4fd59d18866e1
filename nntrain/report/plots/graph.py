"""Draws the layers as boxes, with their connections and shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nntrain.network import Network
from nntrain.report.canvas import Figure
from nntrain.report.layers import layer_stats
from nntrain.report.plots.layout import Row, Spot, arrange, columns
from nntrain.report.tables import shortened

Point = tuple[float, float]
Place = tuple[float, float, float]
"""A spot's centre, and the left edge of its column."""

# In inches.
_HALF_HEIGHT = 0.2
_ROW = 0.64
_GUTTER = 0.4
_LETTER = 0.062

_INK = "#555555"
_FILLS = {"input": "#d5efe3", "trained": "#d3e7f5", "frozen": "#fbe9c6", "no weights": "#f4f4f4"}


def graph(figure: Figure, network: Network) -> None:
    from matplotlib.patches import Patch

    layers = {row["name"]: row for row in layer_stats(network)}
    captions = {name: _caption(row, network) for name, row in layers.items()}
    pitch = 0.4 + _LETTER * max(
        max(len(title) * 1.3, len(line)) for title, line in captions.values()
    )
    rows = arrange({name: [s.layer for s in node.sources] for name, node in network.layers.items()})
    count = max(1, math.ceil(math.sqrt(len(rows) / 7) - 0.5))
    places, width, height = _places(columns(rows, math.ceil(len(rows) / count)), pitch)

    figure.set_layout_engine("none")
    margin = max(0.0, 4.4 - width) / 2  # The legend needs that much.
    figure.set_size_inches(width + 2 * margin, height + 0.3)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-margin, width + margin), ylim=(height + 0.3, 0))
    axes.set_axis_off()
    _draw_wires(axes, places, pitch)
    for spot, place in places.items():
        if not spot.is_wire:
            _draw_box(axes, place, pitch - 0.2, captions[spot.layer], _role(layers[spot.layer]))
    roles = [role for role in _FILLS if role in set(map(_role, layers.values()))]
    patches = [Patch(facecolor=_FILLS[role], edgecolor=_INK, linewidth=0.5) for role in roles]
    figure.legend(patches, roles, loc="lower center", ncols=len(roles), fontsize=8)


def _caption(row: Mapping[str, Any], network: Network) -> tuple[str, str]:
    activation = network.layers[row["name"]].section.get("activation", "none").lower()
    kind = row["type"] if activation == "none" else f"{row['type']}, {activation}"
    return shortened(row["name"], 27), shortened(f"{kind} → {row['shape']}", 49)


def _role(row: Mapping[str, Any]) -> str:
    if row["parameters"]:
        return "trained" if row["trained"] else "frozen"
    return "no weights" if row["inputs"] else "input"


def _places(
    pieces: Sequence[Sequence[Row]], pitch: float
) -> tuple[dict[Spot, Place], float, float]:
    """Return the place of each spot, and the width and the height of the whole drawing."""
    places, left = dict[Spot, Place](), 0.0
    for piece in pieces:
        edges = [s.x + side * s.width / 2 for row in piece for s in row for side in (-1, 1)]
        start = left + _GUTTER / 2 - min(edges) * pitch
        for depth, row in enumerate(piece):
            places |= {s: (start + s.x * pitch, (depth + 0.9) * _ROW, left) for s in row}
        left += (max(edges) - min(edges)) * pitch + _GUTTER
    return places, left, (max(map(len, pieces)) + 0.7) * _ROW


def _draw_box(axes: Any, place: Place, width: float, caption: tuple[str, str], role: str) -> None:
    from matplotlib.patches import FancyBboxPatch

    x, y, *_ = place
    box = FancyBboxPatch(
        (x - width / 2, y - _HALF_HEIGHT), width, 2 * _HALF_HEIGHT, "round,pad=0,rounding_size=0.06"
    )
    box.set(facecolor=_FILLS[role], edgecolor=_INK, linewidth=0.6)
    axes.add_artist(box)
    axes.text(x, y - 0.03, caption[0], ha="center", size=8.5, weight="bold")
    axes.text(x, y + 0.13, caption[1], ha="center", size=7.5)


def _draw_wires(axes: Any, places: Mapping[Spot, Place], pitch: float) -> None:
    from matplotlib.collections import LineCollection, PolyCollection

    lines, heads = [], []
    for spot, (x, y, left) in places.items():
        top = y - _HALF_HEIGHT
        if spot.is_wire:
            lines.append([(x, top), (x, y + _HALF_HEIGHT)])
        sources = sorted(spot.sources, key=lambda source: source.x)
        for index, source in enumerate(sources):
            end = x + ((index + 1) / (len(sources) + 1) - 0.5) * (pitch - 0.2)
            start, bottom = places[source][0], places[source][1] + _HALF_HEIGHT
            if bottom < top:
                lines.append([*_bend((start, bottom), (end, top - 0.07)), (end, top)])
            else:  # Up the gutter, into the next column.
                low, high = bottom + 0.12, top - 0.2
                corners = [(start, low), (left, low), (left, high), (end, high)]
                lines.append([(start, bottom), *corners, (end, top)])
            if not spot.is_wire:
                heads.append([(end, top), (end - 0.03, top - 0.07), (end + 0.03, top - 0.07)])
    axes.add_collection(LineCollection(lines, colors=_INK, linewidths=0.8), autolim=False)
    axes.add_collection(PolyCollection(heads, color=_INK, linewidths=0), autolim=False)


def _bend(start: Point, end: Point) -> Iterator[Point]:
    """Yield the points of an S-shaped curve that starts and ends pointing downwards."""
    steps = 1 if math.isclose(start[0], end[0]) else 16
    for t in (step / steps for step in range(steps + 1)):
        across, down = t * t * (3 - 2 * t), t * (1.5 - 1.5 * t + t * t)
        yield start[0] + (end[0] - start[0]) * across, start[1] + (end[1] - start[1]) * down
