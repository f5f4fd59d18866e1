"""The memory plan: which bytes of the arena hold what, from the first op of a step to the last."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nntrain.compiler import Buffer, Program
from nntrain.graph import Node
from nntrain.report.canvas import Figure
from nntrain.report.tables import shortened
from nntrain.training.footprint import size_text

RESERVED = "reserved for the whole loop"

_FILLS = {
    "inputs and labels": "#73cab2",
    "forward": "#73b1d5",
    "backward": "#f1ca73",
    "scratch": "#e3b5cf",
    RESERVED: "#ededed",
}
_WIDTH, _HEIGHT = 11, 6


class Extent(NamedTuple):
    """A box in time, which counts ops, and in the arena, which counts bytes."""

    start: int
    stop: int
    offset: int
    size: int
    kind: str
    layer: str = ""


def extents(program: Program) -> Iterator[Extent]:
    """Each value from the op that writes it to the last that reads it, over what is reserved."""
    plan, nodes = program.plan, _in_order(program)
    starts = [0, *itertools.accumulate(len(phase.nodes) for phase in program.phases), len(nodes)]
    time = {node: index for index, node in enumerate(nodes)}
    stops = {x.base: time[node] + 1 for node in nodes for x in node.inputs}
    stops |= {root.base: len(nodes) for root in program.graph.roots}

    def boxes(buffer: Buffer, start: int, stop: int, *owner: str) -> Iterator[Extent]:
        return (Extent(start, stop, *place, *owner) for place in _places(program, buffer))

    for buffer in dict.fromkeys(plan.values.values()):
        if not buffer.local:
            span = starts[buffer.first.phase], starts[buffer.last.phase + 1]
            yield from boxes(buffer, *span, RESERVED)
    for value, buffer in plan.values.items():
        (layer, backward), start = value.node.site[:2], time.get(value.node, 0)
        kind = (
            ("backward" if backward else "forward") if value.node in time else "inputs and labels"
        )
        yield from boxes(buffer, start, stops.get(value, start + 1), kind, layer)
    sums = [(y.node, b) for y, b in (*plan.tile_sums.items(), *plan.worker_sums.items())]
    for node, buffer in [(node, b) for (node, _), b in plan.scratch.items()] + sums:
        start, end = starts[buffer.first.phase : buffer.first.phase + 2]
        span = start + buffer.first.op, min(start + buffer.last.op + 1, end)
        yield from boxes(buffer, *span, "scratch", node.site.layer)


def _in_order(program: Program) -> list[Node]:
    return [node for phase in program.phases for node in phase.nodes]


def _places(program: Program, buffer: Buffer) -> list[tuple[int, int]]:
    """A buffer's offset and size; a local one is in each worker's block."""
    if not buffer.local:
        return [(buffer.offset, buffer.size(program.target.batch))]
    phase = program.phases[buffer.first.phase]
    blocks = (program.plan.block(buffer.first.phase, worker) for worker in range(phase.workers))
    return [
        (block + buffer.offset, buffer.size(phase.tile or program.target.batch)) for block in blocks
    ]


def memory(figure: Figure, program: Program, parts: Mapping[str, int]) -> None:
    """`parts` are the model's whole need, of which the arena is one."""
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    nodes, boxes, top = _in_order(program), list(extents(program)), program.plan.size
    unit, name = (1 << 20, "MB") if top >= 1 << 20 else (1 << 10, "KB")
    figure.set_size_inches(_WIDTH, _HEIGHT)
    edges = _edges(nodes)
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, top / unit))
    corners = []
    for first, last, offset, size, _, layer in boxes:
        start, stop = edges[first], edges[last]
        low, high, label = offset / unit, (offset + size) / unit, shortened(layer, 21)
        corners.append([(start, low), (stop, low), (stop, high), (start, high)])
        if size > top / 45 and (stop - start - 1 / len(edges)) * _WIDTH > 0.07 * len(label) + 0.2:
            axes.text((start + stop) / 2, (low + high) / 2, label, ha="center", va="center", size=7)
    fills = [_FILLS[box.kind] for box in boxes]
    axes.add_collection(PolyCollection(corners, facecolors=fills, edgecolors="w", linewidths=0.3))
    _mark_layers(axes, nodes, edges)
    listed = ", ".join(f"{part} {size_text(size)}" for part, size in parts.items() if size)
    axes.set(
        title=f"A step on a batch of {program.target.batch:,} takes "
        f"{size_text(sum(parts.values()))}: {listed}",
        xlabel="ops in running order, by layer (← marks the backward pass)",
        ylabel=f"offset in the arena, {name}",
    )
    shown = {kind: Patch(color=fill) for kind, fill in _FILLS.items() if fill in fills}
    figure.legend(shown.values(), shown.keys(), loc="outside lower center", ncols=len(shown))


def _edges(nodes: Sequence[Node]) -> list[float]:
    """Where ops meet, from 0 to 1. Those on weights and statistics are many, and get less room."""
    edges = [0, *itertools.accumulate(1 if node.per_sample else 0.15 for node in nodes)]
    return [edge / (edges[-1] or 1) for edge in edges] + [1]


def _mark_layers(axes: Any, nodes: Sequence[Node], edges: Sequence[float]) -> None:
    """Name the layers where their work on samples starts, as many as there is room for."""
    ticks: dict[float, str] = {}
    working = [(index, node.site) for index, node in enumerate(nodes) if node.per_sample]
    for site, run in itertools.groupby(working, lambda pair: pair[1]):
        place = edges[next(run)[0]]
        if not ticks or place >= next(reversed(ticks)) + 1 / 85:
            ticks[place] = "← " * site.backward + shortened(site.layer, 21)
    axes.set_xticks(list(ticks), ticks.values(), rotation=90, size=7)
