"""A loop nest: what every kernel consists of, be it a copy, a reduction or a convolution.

At each point of its axes, a nest loads its operands and evaluates a formula. Some results are
stored. The others are reduced over some of the axes, and an epilogue may work on their totals.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nntrain.backends.c.formula import DType, Formula
from nntrain.backends.c.tree import Expr, Index
from nntrain.graph import Spec


class Operand(NamedTuple):
    """An array in C. Its spec's offset counts from the pointer."""

    pointer: Expr
    spec: Spec

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def start(self) -> Expr:
        return self.pointer + self.spec.offset

    def skipped(self, count: Index) -> "Operand":
        """The same array, from so many elements further on."""
        if isinstance(count, int):
            return Operand(self.pointer, self.spec._replace(offset=self.spec.offset + count))
        return Operand(self.pointer + count, self.spec)


@dataclass(frozen=True, eq=False)
class Axis:
    length: Index
    usual: int
    """The length in a whole tile. It is never exceeded, and the loops are tuned for it."""
    strides: tuple[int, ...]
    """For each of the nest's operands, in elements."""
    reduced: bool = False


Position = Mapping[Axis, Index]


def offset_of(operand: int, position: Position) -> Index:
    return sum(index * axis.strides[operand] for axis, index in position.items())


class Reduction(NamedTuple):
    ufunc: np.ufunc
    targets: Sequence[Operand]
    """Where the totals go, or else the epilogue's results."""
    epilogue: Formula | None = None
    """Its arguments are the totals, and then its own loads."""
    loads: Sequence[Operand] = ()
    adds: Index = 0
    """Whether the targets already hold the totals of earlier tiles."""


class Nest(NamedTuple):
    axes: Sequence[Axis]
    formula: Formula
    loads: Sequence[Operand]
    stores: Sequence[Operand]
    """For the formula's first results."""
    reduction: Reduction | None = None
    """For the others."""

    @property
    def operands(self) -> list[Operand]:
        """In the order of an axis's strides."""
        late = (*self.reduction.targets, *self.reduction.loads) if self.reduction else ()
        return [*self.loads, *self.stores, *late]

    @property
    def first_target(self) -> int:
        return len(self.loads) + len(self.stores)

    @property
    def is_product(self) -> bool:
        """Whether it is a matrix product: each operand serves many results."""
        parallel = [axis for axis in self.axes if not axis.reduced]
        reused = (any(not axis.strides[n] for axis in parallel) for n in range(2))
        return bool(self.reduction) and len(self.loads) == 2 and not self.stores and all(reused)

    def simplified(self) -> "Nest":
        """Without axes of length 1, and with those merged that all operands walk as one."""
        axes = [axis for axis in self.axes if axis.length != 1]
        while pair := next(filter(_merges, itertools.permutations(axes, 2)), None):
            outer, inner = pair
            both = replace(
                inner, length=outer.length * inner.length, usual=outer.usual * inner.usual
            )
            axes = [both if axis is inner else axis for axis in axes if axis is not outer]
        if all(axis.reduced for axis in axes):
            axes.append(Axis(1, 1, (0,) * len(self.operands)))
        return self._replace(axes=axes)


def _merges(pair: tuple[Axis, Axis]) -> bool:
    outer, inner = pair
    if outer.reduced != inner.reduced or not isinstance(inner.length, int):
        return False
    return all(far == near * inner.length for far, near in zip(outer.strides, inner.strides))
