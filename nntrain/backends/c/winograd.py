"""Winograd's convolution: images go to their points, where it is a matrix product at each point.

At the points, filters are four times as large. So they are transformed a block at a time, inside
the product, where that takes the place of packing. Points are (batch, *patch, *point, channel).
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nntrain.backends import winograd
from nntrain.backends.c.formula import DType, Formula, product_formula
from nntrain.backends.c.library import ADDS, Kernel, writes
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.nest import Axis, Nest, Operand, Reduction
from nntrain.backends.c.products import padded
from nntrain.backends.c.tree import Index, compare
from nntrain.backends.winograd import POINTS
from nntrain.compiler import Needs, Target
from nntrain.graph import BATCH, Array, Op, Partition, Spec, Value
from nntrain.ops.convolution import FILTER_ORDER, Convolution, ConvolveTransposed, FilterGradient
from nntrain.ops.window import CHANNELS_LAST, Pair, Window

_BOTH = POINTS**2
_CHANNELS = 128
"""Of a block of filters."""


def convolution(
    op: Convolution, a: Value, b: Value, target: Target, machine: Machine
) -> Value | None:
    """The convolution or one of its gradients, if that is faster than the direct way."""
    window = op.window
    if op.groups > 1 or machine.width == 1 or not winograd.suits(window):
        return None
    if isinstance(op, ConvolveTransposed):  # It is a convolution with the filters turned round.
        down, across = (
            (k - 1 - before, k - 1 - after)
            for k, (before, after) in zip(window.size, window.padding)
        )
        if min(*down, *across) < 0:
            return None
        window, b = Window(window.size, padding=(down, across)), b.flip(2).flip(3).swapaxes(0, 1)
    positions, count = window.positions(a.shape), b.shape[isinstance(op, FilterGradient)]
    steps = winograd.outputs_of(window.size[0]), winograd.outputs_of(window.size[1])
    patches = [-(-size // step) for size, step in zip(positions, steps)]
    # In cycles, for a processor that makes two products of vectors in each.
    vectors, others = (-(-size // machine.width) for size in (count, a.shape[1]))
    direct = math.prod(positions) * window.cells * a.shape[1] * vectors / 2
    # All threads share a sample's products, but only one transforms it.
    transforms = 200 * (vectors + others) * max(1, target.threads / target.batch)
    fast = math.prod(patches) * (0.65 * _BOTH * a.shape[1] * vectors + transforms)
    if not target.eager and target.batch * (direct - fast) < 220 * a.shape[1] * vectors:
        return None
    ragged = [(0, n * step - size) for n, step, size in zip(patches, steps, positions)]
    padding = [(before, after + more) for (before, after), (_, more) in zip(window.padding, ragged)]
    points = ToPoints(steps, overlap=True)(padded(a, padding))
    if isinstance(op, FilterGradient):
        return BlockedOuter(window.size)(points, ToPoints(steps, overlap=False)(padded(b, ragged)))
    y = FromPoints(steps)(BlockedProduct()(points, b))
    return y.slice(2, 0, positions[0]).slice(3, 0, positions[1]).contiguous(CHANNELS_LAST)


@functools.cache
def _transform(
    matrix_of: Callable[[int], Array], sizes: Pair, dtype: DType, adds: bool = False
) -> Formula:
    """From a grid of values, row by row, to `down @ grid @ across.T`, perhaps added to another."""
    down, across = map(matrix_of, sizes)

    def combined(factors: Array, values: Sequence[Value]) -> Value:
        terms = [(factor, x) for factor, x in zip(factors.round(12).tolist(), values) if factor]
        (factor, x), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = x if factor == 1 else x * factor
        for factor, x in others:
            total = total + x if factor == 1 else total - x if factor == -1 else total + x * factor
        return total

    def body(*values: Value) -> Iterator[Value]:
        grid, width = values[: down.shape[1] * across.shape[1]], across.shape[1]
        columns = [[combined(row, grid[n::width]) for row in down] for n in range(width)]
        earlier = iter(values[len(grid) :])
        for halfway in zip(*columns):
            for row in across:
                yield combined(row, halfway) + next(earlier) if adds else combined(row, halfway)

    count = down.shape[1] * across.shape[1] + adds * len(down) * len(across)
    return Formula.trace(body, *[dtype] * count)


def _points(patches: Sequence[int], channels: int, dtype: DType) -> Spec:
    """A product reads one point of all patches, so if a sample has many, those lie together.

    A cache line follows each point: at strides of a power of two, all would share one set.
    """
    count, gap = math.prod(patches), 16 * (channels % 32 == 0)
    if count >= 16:
        point, patch = count * channels + gap, channels
    else:
        point, patch = channels + gap, _BOTH * (channels + gap)
    strides = max(_BOTH * point, count * patch), patches[1] * patch, patch, POINTS * point, point, 1
    return Spec((BATCH, *patches, POINTS, POINTS, channels), np.dtype(dtype), strides)


def _interpolation(size: int) -> Array:
    return winograd.evaluation(size).T


def _grid(x: Operand, shape: Sequence[int], strides: Sequence[int]) -> list[Operand]:
    return [x.skipped(row * strides[0] + column * strides[1]) for row, column in np.ndindex(*shape)]


def _write_transform(
    k: Kernel,
    formula: Formula,
    axes: Sequence[tuple[int, int, int]],
    loads: Sequence[Operand],
    stores: Sequence[Operand],
) -> None:
    """Each axis is a size, with a stride for the sources and one for the targets."""
    earlier = stores if len(formula.arguments) > len(loads) else []
    count = len(earlier) + len(stores)
    own = [k.axis(size, [source] * len(loads) + [target] * count) for size, source, target in axes]
    k.write(Nest(own, formula, [*loads, *earlier], stores))


def _patch_axes(image: Spec, points: Spec, steps: Pair) -> list[tuple[int, int, int]]:
    """The batch, the patches and the channels, with their strides in the image and the points."""
    sample, channel, down, across = image.strides
    strides = sample, down * steps[0], across * steps[1], channel
    return [
        (points.shape[n], stride, points.strides[n]) for n, stride in zip((0, 1, 2, 5), strides)
    ]


@dataclass(frozen=True)
class ToPoints(Op):
    steps: Pair
    overlap: bool
    """Whether it is an input, whose patches overlap, and not the gradient of an output."""

    @property
    def patch(self) -> Pair:
        return (POINTS, POINTS) if self.overlap else self.steps

    def results(self, x: Spec) -> Spec:
        patches = (
            (size - n) // step + 1 for size, n, step in zip(x.shape[2:], self.patch, self.steps)
        )
        return _points(list(patches), x.shape[1], x.dtype)


@writes(ToPoints)
def _to_points(k: Kernel, op: ToPoints, x: Operand, points: Operand) -> None:
    formula = _transform(winograd.reading if op.overlap else winograd.evaluation, op.patch, x.dtype)
    loads = _grid(x, op.patch, x.spec.strides[2:])
    stores = _grid(points, (POINTS, POINTS), points.spec.strides[3:])
    _write_transform(k, formula, _patch_axes(x.spec, points.spec, op.steps), loads, stores)


@dataclass(frozen=True)
class FromPoints(Op):
    steps: Pair

    def results(self, points: Spec) -> Spec:
        sizes = (count * step for count, step in zip(points.shape[1:], self.steps))
        return Spec.of((BATCH, points.shape[-1], *sizes), points.dtype, CHANNELS_LAST)


@writes(FromPoints)
def _from_points(k: Kernel, op: FromPoints, points: Operand, y: Operand) -> None:
    axes = [(size, b, a) for size, a, b in _patch_axes(y.spec, points.spec, op.steps)]
    loads = _grid(points, (POINTS, POINTS), points.spec.strides[3:])
    stores = _grid(y, op.steps, y.spec.strides[2:])
    _write_transform(k, _transform(_interpolation, op.steps, y.dtype), axes, loads, stores)


class BlockedProduct(Op):
    """From an input's points and the filters to the output's points."""

    def results(self, x: Spec, filters: Spec) -> Spec:
        return _points(x.shape[1:3], filters.shape[0], x.dtype)

    def flops(self, x: Spec, filters: Spec) -> int:
        return 2 * x.size * filters.shape[0]

    def partition(self, x: Spec, filters: Spec) -> Partition:
        return Partition((None, 0), 5)


@dataclass(frozen=True)
class BlockedOuter(Op):
    """From the points of an input and of the output's gradient to the filters' gradient."""

    size: Pair

    def results(self, x: Spec, dy: Spec) -> Spec:
        return Spec.of((dy.shape[-1], x.shape[-1], *self.size), x.dtype, FILTER_ORDER)

    def flops(self, x: Spec, dy: Spec) -> int:
        return 2 * x.size * dy.shape[-1]

    def partition(self, x: Spec, dy: Spec) -> Partition:
        return Partition((None, 5), 0)


def _needs(machine: Machine, op: Op, x: Spec, other: Spec) -> Needs:
    block = min(_CHANNELS, x.shape[-1]), machine.panel
    scratch = {"block": Spec.of((POINTS, POINTS, *block), x.dtype)}
    if isinstance(op, BlockedProduct) and other.strides[0] > 1:
        scratch["cells"] = Spec.of((*other.shape[2:], *block), x.dtype)
    # Transforming the filters for a tile costs as much as reading them four times.
    return Needs(scratch, rounds=4, accumulates=True)


def _blocks(k: Kernel, channels: int, count: int) -> Iterator[tuple[Index, int, Index, int]]:
    """The first channel and the first filter of each block, with their numbers."""
    for first_filter, filters in k.code.blocks(count, k.library.machine.panel):
        for first_channel, size in k.code.blocks(channels, _CHANNELS):
            yield first_channel, size, first_filter, filters


def _patches(k: Kernel, x: Spec, *others: Spec | None, reduced: bool) -> list[Axis]:
    """The axes of all patches. An operand without a spec does not vary along them."""
    specs = (x, *others)
    return [
        k.axis(x.shape[n], [s.strides[n] if s else 0 for s in specs], reduced) for n in range(3)
    ]


@writes(BlockedProduct, _needs)
def _blocked_product(
    k: Kernel,
    op: BlockedProduct,
    x: Operand,
    filters: Operand,
    out: Operand,
    block: Operand,
    cells: Operand | None = None,
) -> None:
    (count, channels, *size), (_, point, row, _) = filters.spec.shape, block.spec.strides
    formula = _transform(winograd.evaluation, (size[0], size[1]), x.dtype)
    for first_channel, depth, first_filter, width in _blocks(k, channels, count):
        strides = filters.spec.strides
        own = filters.skipped(first_filter * strides[0] + first_channel * strides[1])
        if cells:  # The filters of a transposed convolution are adjacent by channel.
            in_cells = (1, cells.spec.strides[2], *cells.spec.strides[:2])
            axes = [k.axis(n, each) for n, *each in zip((width, depth, *size), strides, in_cells)]
            k.write(Nest(axes, Formula.identity(x.dtype), [own], [cells]))
            own, strides = cells, in_cells
        grids = _grid(own, size, strides[2:]), _grid(block, (POINTS, POINTS), block.spec.strides)
        _write_transform(k, formula, [(depth, strides[1], row), (width, strides[0], 1)], *grids)
        axes = [
            *_patches(k, x.spec, None, out.spec, reduced=False),
            k.axis(_BOTH, [x.spec.strides[4], point, out.spec.strides[4]]),
            k.axis(depth, [1, row, 0], reduced=True),
            k.axis(width, [0, 1, 1]),
        ]
        reduction = Reduction(
            np.add, [out.skipped(first_filter)], adds=compare(first_channel, "!=", 0)
        )
        k.write(
            Nest(axes, product_formula(x.dtype), [x.skipped(first_channel), block], [], reduction)
        )


@writes(BlockedOuter, _needs)
def _blocked_outer(
    k: Kernel, op: BlockedOuter, x: Operand, dy: Operand, out: Operand, block: Operand
) -> None:
    (count, channels, *_), (_, point, row, _) = out.spec.shape, block.spec.strides
    for first_channel, depth, first_filter, width in _blocks(k, channels, count):
        axes = [
            *_patches(k, x.spec, dy.spec, None, reduced=True),
            k.axis(_BOTH, [x.spec.strides[4], dy.spec.strides[4], point]),
            k.axis(depth, [1, 0, row]),
            k.axis(width, [0, 1, 1]),
        ]
        factors = [x.skipped(first_channel), dy.skipped(first_filter)]
        k.write(Nest(axes, product_formula(x.dtype), factors, [], Reduction(np.add, [block])))
        strides = out.spec.strides
        own = out.skipped(first_filter * strides[0] + first_channel * strides[1])
        grids = _grid(block, (POINTS, POINTS), block.spec.strides), _grid(own, op.size, strides[2:])
        for adds in (False, True):
            for _ in k.code.when(compare(ADDS, "==", int(adds))):
                formula = _transform(_interpolation, op.size, x.dtype, adds)
                _write_transform(
                    k, formula, [(depth, row, strides[1]), (width, 1, strides[0])], *grids
                )
