"""Formulas over flat arrays, a chunk at a time, so that every pass works in the cache."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from nntrain.backends.interface import Call
from nntrain.backends.numpy.registry import kernel, kernel_of
from nntrain.compiler import Needs, decompose_function, split_evenly
from nntrain.graph import (
    Array,
    Constant,
    Copy,
    Function,
    Map,
    Spec,
    Value,
    ancestors,
)
from nntrain.ops.in_place import HostCalls, InPlace, trace_formula

CHUNK = 1 << 16
_LEAST_SHARE = 3 * CHUNK
"""A worker pays for itself from about so many elements."""


class _Allocation:
    """Which array holds each value of a formula: a target, or else a chunk of scratch."""

    def __init__(self, formula: Function) -> None:
        self.formula = formula = decompose_function(formula, lambda node: bool(kernel_of(node.op)))
        self.nodes = [node for node in formula.nodes if node.computes]
        self._last_reader = {x.base: node for node in self.nodes for x in node.inputs}
        self.homes = {x: x for x in formula.arguments}
        """For each value that is computed: the argument, or the first value, whose array it has."""
        for target, result in zip(formula.arguments, formula.results):
            self._overwrite(target, result.base)
        self.scratch: dict[Value, str] = {}
        self._place_the_rest()

    def _overwrite(self, target: Value, result: Value) -> None:
        """Compute the result in its target, if each value on the way dies as the next is made."""
        needed, chain, value = set(ancestors([result])), [], target
        if target not in self._last_reader and result not in self.homes:
            self.homes[result] = target
            return
        while value is not result:
            node = self._last_reader.get(value)
            if node not in needed or not isinstance(node.op, Map | Copy):
                return
            (value,) = node.outputs
            is_another_result = value is not result and value in self.formula.results
            if value in self.homes or value.spec != target.spec or is_another_result:
                return
            chain.append(value)
        self.homes.update(dict.fromkeys(chain, target))

    def _place_the_rest(self) -> None:
        free: dict[Spec, list[Value]] = defaultdict(list)
        results = {y.base for y in self.formula.results}
        for node in self.nodes:
            dead = [
                self.homes[x]
                for x in dict.fromkeys(x.base for x in node.inputs)
                if self._last_reader[x] is node
                and x not in results
                and self.homes.get(x) in self.scratch
            ]
            for home in dead if isinstance(node.op, Map) else ():
                free[home.spec].append(home)
            for y in node.outputs:
                if y.base is y and y not in self.homes:
                    self.homes[y] = home = free[y.spec].pop() if free[y.spec] else y
                    self.scratch.setdefault(home, f"chunk{len(self.scratch)}")


_allocation = functools.lru_cache(maxsize=32)(_Allocation)


def _needs(op: InPlace, first: Spec, *_: Spec) -> Needs:
    allocation, size = _allocation(op.formula), min(CHUNK, first.size)
    scratch = {name: Spec.of((size,) * y.ndim, y.dtype) for y, name in allocation.scratch.items()}
    if any(isinstance(node.op, HostCalls) for node in allocation.nodes):
        scratch["work"] = Spec.of((size,), first.dtype)
    return Needs(scratch, max_workers=max(1, first.size // _LEAST_SHARE))


@kernel(InPlace, needs=_needs)
def _in_place(op: InPlace, *arrays: Array, **scratch: Array) -> Iterator[Call]:
    allocation, size = _allocation(op.formula), len(arrays[0])
    for chunk in split_evenly(size, -(-size // CHUNK), 16):
        inputs = (x[chunk.start : chunk.stop] if x.ndim else x for x in arrays)
        own = {name: x[: len(chunk)] if x.ndim else x for name, x in scratch.items()}
        memory = dict(zip(allocation.formula.arguments, inputs))
        memory |= {y: own[name] for y, name in allocation.scratch.items()}
        yield from _chunk_calls(allocation, memory, own.get("work"))


def formula_calls(
    formula: Callable[..., Iterable[Value]], arrays: Sequence[Array], targets: int
) -> Iterator[Call]:
    """The calls of a formula on arrays that belong to no program."""
    specs = [Spec.of(x.shape, x.dtype) for x in arrays]
    op = InPlace(trace_formula(formula, specs, targets))
    scratch = _needs(op, *specs).scratch
    return _in_place(
        op, *arrays, **{name: np.empty(x.shape, x.dtype) for name, x in scratch.items()}
    )


def _chunk_calls(
    allocation: _Allocation, memory: dict[Value, Array], work: Array | None
) -> Iterator[Call]:
    def array(x: Value) -> Array:
        op = x.base.node.op
        return op.array if isinstance(op, Constant) else memory[allocation.homes[x.base]]

    for node in allocation.nodes:
        if isinstance(node.op, HostCalls):
            yield from node.op.calls(*map(array, node.inputs), work)
        elif own := kernel_of(node.op):
            yield from own.calls(node.op, *map(array, (*node.inputs, *node.outputs)))
    for target, result in zip(allocation.formula.arguments, allocation.formula.results):
        if allocation.homes[result.base] is not target:
            yield partial(np.copyto, array(target), array(result))
