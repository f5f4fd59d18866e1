"""Compiling a graph for a device: one thread, one sample at a time, frozen weights in flash."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from nntrain.backends.c.backend import NativeBackend
from nntrain.backends.c.formula import cost_of, is_elementwise
from nntrain.backends.c.fusion import Fused
from nntrain.backends.c.library import has_kernel
from nntrain.backends.c.machine import SCALAR
from nntrain.compiler import BudgetError, Graph, Needs, Program, Target, compile_graph, rows
from nntrain.compiler.memory import plan_memory
from nntrain.compiler.program import with_own_results
from nntrain.compiler.schedule import schedule
from nntrain.errors import FormatError
from nntrain.graph import Array, Map, Node, Op, Spec, Value, Weight, constant
from nntrain.interop.c.integers import with_routines
from nntrain.interop.constants import Constants
from nntrain.ops.in_place import InPlace
from nntrain.ops.scan import Scan

_SMALL_ARENA = 16 << 10
"""Below this, running row by row costs more flash than it saves RAM."""


def compile_for_device(
    graph: Graph, frozen: Mapping[str, Array], batch: int = 1, budget: int | None = None
) -> Program:
    """Over its budget, it raises a `BudgetError` with the very least that would do."""

    def within(budget: int | None) -> Program:
        target = Target(batch, cache=1 << 20, max_tile=1, budget=budget)
        return compile_graph(with_routines(graph, frozen), target, _Device(frozen, batch))

    try:
        return within(budget)
    except BudgetError as error:
        if error.searched:
            raise
        least = error.least  # The compiler gives up early on a budget that is far too small.
    with suppress(BudgetError):
        while True:
            least = within(least - 1).plan.size
    raise BudgetError(least)


class _Device(NativeBackend):
    def __init__(self, frozen: Mapping[str, Array], batch: int) -> None:
        super().__init__(SCALAR)
        self._frozen, self._batch = frozen, batch

    def needs(self, op: Op, inputs: Sequence[Spec]) -> Needs:
        # With no loop over samples, a phase for each op lets every buffer live from op to op.
        return super().needs(op, inputs)._replace(partitions=False, runs_alone=self._batch == 1)

    def rewrite(self, graph: Graph, target: Target) -> Graph:
        """Fuse it, and run it row by row where that saves a tenth of the arena or more."""
        graph = with_own_results(_with_constants_folded(graph, self._frozen))
        best = super().rewrite(graph, target)
        _check_kernels(best.nodes)
        if (least := 0.9 * self._arena_size(best, target)) < _SMALL_ARENA:
            return best
        for stretch in rows.stretches(graph):
            leaner = super().rewrite(rows.by_rows(graph, stretch), target)
            if (size := self._arena_size(leaner, target)) < least:
                best, least = leaner, 0.98 * size  # A longer stretch is more code.
        return best

    def _arena_size(self, graph: Graph, target: Target) -> int:
        return plan_memory(graph, schedule(graph.nodes, target, self), target.batch, self).size


def _check_kernels(nodes: Sequence[Node], layer: str = "") -> None:
    for node in nodes:
        op, where = node.op, layer or node.site.layer
        if isinstance(op, Scan):
            _check_kernels(op.body.nodes, where)
        elif node.computes and (name := _lacking(op)):
            raise FormatError(
                f"{f'the layer {where!r}' if where else 'the optimizer'} uses {name}, "
                "which has no form in C; write it with other functions"
            )


def _lacking(op: Op) -> str | None:
    """The name of what a device cannot compute. Of the functions in float64, it has the root."""
    if isinstance(op, Fused):
        maps = (x.op for x in op.formula.steps if x.dtype == np.float64 and cost_of(x.op) > 1)
        return next((f"{_name(x)} in float64" for x in maps if x != Map(np.sqrt)), None)
    if isinstance(op, InPlace):
        nodes = (node for node in op.formula.nodes if node.computes)
        return next((_name(node.op) for node in nodes if not is_elementwise(node)), None)
    return None if has_kernel(op) else _name(op)


def _name(op: Op) -> str:
    return f"the function {op.ufunc.__name__}" if isinstance(op, Map) else type(op).__name__


def _with_constants_folded(graph: Graph, frozen: Mapping[str, Array]) -> Graph:
    """Compute now all that follows from the frozen weights alone."""
    known = Constants(frozen)

    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        is_weight = isinstance(node.op, Weight)
        if node.per_sample or (isinstance(node.op, Weight) and node.op.name not in frozen):
            return None
        if known.compute(node) and (node.computes or is_weight):
            return [_laid_out(known[y], y.spec.order) for y in node.outputs]
        return None

    return graph.rewrite(rule)


def _laid_out(array: Array, order: Sequence[int]) -> Value:
    """A constant whose axes lie in this order in memory."""
    return constant(array.transpose(order), array.dtype).transpose(*np.argsort(order).tolist())
