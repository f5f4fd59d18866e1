"""Lays out a graph in rows, with each layer below all of its inputs."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

BOX, WIRE = 1.0, 0.16
"""The room that a layer takes in a row, and that of a connection which passes the row."""


@dataclass(eq=False)
class Spot:
    """A layer, or a bend in the one wire that takes its output to the readers further down."""

    layer: str
    is_wire: bool = False
    sources: list["Spot"] = field(default_factory=list)
    """The spots that it reads from, all of which are in the row above."""
    x: float = 0

    @property
    def width(self) -> float:
        return WIRE if self.is_wire else BOX


Row = list[Spot]


def arrange(sources: Mapping[str, Sequence[str]]) -> list[Row]:
    """`sources` has the layers in running order, each with those that it reads."""
    depths = _depths(sources)
    rows: list[Row] = [[] for _ in range(max(depths.values()) + 1)]
    trails: dict[str, list[Spot]] = {}  # A layer's spot, and those of its wire.

    def above(source: str, depth: int) -> Spot:
        trail = trails[source]
        for row in rows[depths[source] + len(trail) : depth]:
            trail.append(Spot(source, True, trail[-1:]))
            row.append(trail[-1])
        return trail[depth - 1 - depths[source]]

    for name, read in sources.items():
        trails[name] = [Spot(name, False, [above(source, depths[name]) for source in read])]
        rows[depths[name]] += trails[name]
    for row in rows:
        _place(row)
    return rows


def _depths(sources: Mapping[str, Sequence[str]]) -> dict[str, int]:
    depths: dict[str, int] = {}
    for name, read in sources.items():
        depths[name] = max((depths[source] + 1 for source in read), default=0)
    return depths


def _place(row: Row) -> None:
    """Each spot goes under the mean of its sources, as far as its neighbours allow."""
    for spot in row:
        boxes = [source for source in spot.sources if not source.is_wire]
        spot.x = fmean([source.x for source in boxes or spot.sources] or [0])
    row.sort(key=lambda spot: (round(spot.x, 6), spot.is_wire))
    wanted = [spot.x for spot in row]
    for left, right in itertools.pairwise(row):
        right.x = max(right.x, left.x + (left.width + right.width) / 2)
    pushes = [spot.x - x for spot, x in zip(row, wanted) if not spot.is_wire]
    for spot in row:
        spot.x -= fmean(pushes)


def columns(rows: Sequence[Row], height: int) -> list[list[Row]]:
    """Cut a long graph into pieces of about `height` rows, after rows that hold one layer."""
    pieces: list[list[Row]] = [[]]
    for row in rows:
        if len(pieces[-1]) >= height and len(pieces[-1][-1]) == 1:
            pieces.append([])
        pieces[-1].append(row)
    return pieces
