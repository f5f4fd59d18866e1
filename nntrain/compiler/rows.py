"""Running a stretch of convolutions a row at a time, so that no image between them is ever whole.

Each row is computed once, when the next op first needs it, and dies with its last reader. The
memory plan then gives an output the rows of its input that are done with.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nntrain.compiler.graph import Graph
from nntrain.graph import Copy, Map, Node, Pad, Sum, Value, building
from nntrain.ops.convolution import Convolve
from nntrain.ops.indexing import Select
from nntrain.ops.pooling import MaxPool
from nntrain.ops.routing import Concat, concat

_HEIGHT = 2
"""The axis."""
_MAX_BANDS = 48
"""A taller image goes in bands of several rows, since each band costs code."""
_MAX_NODES = 120


def stretches(graph: Graph) -> Iterator[list[Node]]:
    """The stretches that are worth a try: each leaves less behind than any shorter one does."""
    for run in _runs(graph):
        inside: dict[Value, int] = {}
        least = None
        for count, node in enumerate(run, 1):
            inside.update(dict.fromkeys(node.outputs, 0))
            inside.update((x, inside[x] + node.inputs.count(x)) for x in {*node.inputs} & {*inside})
            left = [y for y, reads in inside.items() if reads < graph.readers[y]]
            size, ends = sum(y.spec.nbytes for y in left), count == len(run) or _slides(run[count])
            if ends and sum(map(_slides, run[:count])) > 1 and (least is None or size < least):
                least = size
                yield run[:count]


def _slides(node: Node) -> bool:
    return isinstance(node.op, Convolve | MaxPool)


def _runs(graph: Graph) -> Iterator[list[Node]]:
    """The longest runs of nodes that work row by row, and read one another's results directly."""
    run: list[Node] = []
    for node in graph.nodes:
        if joins := node.per_sample and _works_by_rows(node):
            run.append(node)
        if isinstance(node.op, Sum) if joins else any(x.node in run for x in node.inputs):
            yield run[:_MAX_NODES]
            run = []
    yield run[:_MAX_NODES]


def _works_by_rows(node: Node) -> bool:
    op, y = node.op, node.outputs[0]
    if isinstance(op, Sum):  # Global pooling adds its bands up.
        return y.ndim == 4 and y.spec.per_sample and _HEIGHT in op.axes
    if y.ndim != 4 or y.shape[_HEIGHT] == 1 or not y.spec.per_sample:
        return False
    if isinstance(op, Convolve | MaxPool):  # No window may lie in the padding alone.
        return max(op.window.padding[0]) < op.window.extent[0]
    return isinstance(op, Map | Select | Copy) or (isinstance(op, Concat) and op.axis != _HEIGHT)


def by_rows(graph: Graph, stretch: Sequence[Node]) -> Graph:
    """The same graph, in which one of its `stretches` runs row by row."""
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        if node is stretch[-1]:
            reads = [x for each in stretch for x in each.inputs]
            made = (y for each in stretch for y in each.outputs)
            left = [y for y in made if reads.count(y) < graph.readers[y]]
            new.update(_Bands(stretch, new).joined(left))
        elif node not in stretch:
            with building(node.site):
                new.update(zip(node.outputs, node.clone(tuple(new[x] for x in node.inputs))))
    return graph.mapped(new)


class _Bands:
    def __init__(self, stretch: Sequence[Node], whole: dict[Value, Value]) -> None:
        """`whole` has the new value of all that the stretch reads from outside."""
        self._whole = whole
        self._results = functools.cache(self._compute)
        self._widened = functools.cache(self._widen)

    def joined(self, values: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
        """All of them advance at the same pace, so that no row waits long for a reader."""
        bands = [(y, band) for y in values for band in _bands(y)]
        for y, band in sorted(bands, key=lambda each: each[1].stop / each[0].shape[_HEIGHT]):
            self._band(y, band)
        for y in values:
            with building(y.node.site):
                whole = _stacked([self._band(y, band) for band in _bands(y)], y.spec.order)
                whole = whole.contiguous(y.spec.order)
            yield y, whole

    def _band(self, y: Value, band: range) -> Value:
        return self._results(y.node, band)[y.node.outputs.index(y)]

    def _compute(self, node: Node, band: range) -> tuple[Value, ...]:
        op = node.op
        if isinstance(op, Sum):
            with building(node.site):
                sums = (
                    op(self._rows(node.inputs[0], each).dense()) for each in _bands(node.inputs[0])
                )
                return (functools.reduce(operator.add, sums),)
        if not isinstance(op, Convolve | MaxPool):
            inputs = [self._rows(x, band) for x in node.inputs]
            with building(node.site):
                return op.apply(*inputs)
        (x, *others), window = node.inputs, op.window
        start = band.start * window.stride[0] - window.padding[0][0]
        stop = start + (len(band) - 1) * window.stride[0] + window.extent[0]
        border = float("-inf") if isinstance(op, MaxPool) else 0
        image = self._window(x, range(start, stop), window.padding[1], border)
        with building(node.site):
            unpadded = replace(op, window=replace(window, padding=((0, 0), (0, 0))))
            return unpadded.apply(image, *(self._whole[w] for w in others))

    def _rows(self, x: Value, band: range) -> Value:
        """An operand's part in a band of an element-wise op."""
        if x not in self._whole:
            return self._band(x, band)
        x = self._whole[x]
        return x.slice(-2, band.start, band.stop) if x.ndim > 1 and x.shape[-2] > 1 else x

    def _window(self, x: Value, rows: range, sides: tuple[int, int], border: float) -> Value:
        """These rows of an image with its padding, which they may reach into."""
        start, stop = max(rows.start, 0), min(rows.stop, x.shape[_HEIGHT])
        ends = start - rows.start, rows.stop - stop
        if x in self._whole:
            with building(x.node.site):
                return self._whole[x].slice(_HEIGHT, start, stop).pad([ends, sides], border)
        parts = [
            self._widened(x, band, sides, border).slice(
                _HEIGHT, max(start - band.start, 0), stop - band.start
            )
            for band in _bands(x)
            if band.start < stop and start < band.stop
        ]
        with building(x.node.site):
            return _stacked(parts, x.spec.order).pad([ends, (0, 0)], border)

    def _widen(self, x: Value, band: range, sides: tuple[int, int], border: float) -> Value:
        """Padded at its sides as soon as it is computed, so that the two can fuse."""
        rows = self._band(x, band)
        if not any(sides):
            return rows
        with building(x.node.site):
            return Pad(((0, 0), (0, 0), (0, 0), sides), border, x.spec.order, (1,) * 4)(rows)


def _stacked(bands: Sequence[Value], order: Sequence[int]) -> Value:
    """A single row does not show where its height lies in memory, so the order is stated."""
    whole = concat([band.transpose(*order) for band in bands], order.index(_HEIGHT))
    return whole.transpose(*map(order.index, range(len(order))))


def _bands(y: Value) -> list[range]:
    height = y.shape[_HEIGHT]
    step = -(-height // _MAX_BANDS)
    return [range(start, min(start + step, height)) for start in range(0, height, step)]
