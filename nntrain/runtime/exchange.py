"""What the ranks of a job send each other during a step, and after which phase.

A sum over samples that the step itself goes on to use, such as a batch's mean, is merged as its
phase ends. Any other sum leads only to gradients, which are linear in it. So it stays the rank's
own, and the flat gradient is merged instead, in a few large buckets.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.backends import Call, Memory
from nntrain.compiler import Graph, Program
from nntrain.errors import ConfigError
from nntrain.graph import Value
from nntrain.runtime.ranks import Ranks
from nntrain.runtime.weights import WeightStore

_BUCKET = 1 << 20
"""Weights in a message at the least, but for the last."""

_NEUTRAL: dict[np.ufunc, float] = {np.add: 0, np.maximum: -np.inf, np.minimum: np.inf}


def _partial_gradients(graph: Graph) -> set[Value]:
    """The values that hold only this rank's share of a gradient."""
    family: dict[Value, set[Value]] = {}  # Backward sums, with all that is computed from them.
    used = [*graph.outputs.values(), *graph.updates.values()]
    for node in graph.nodes:
        related = [family[x] for x in node.inputs if x in family]
        if node.per_sample:
            used += node.inputs
            family.update((y, {y}) for y in node.sums if node.site.backward)
        elif related:
            largest = max(related, key=len)
            newcomers = set(node.outputs).union(*(each for each in related if each is not largest))
            largest |= newcomers
            family.update(dict.fromkeys(newcomers, largest))
    merged = {id(family[x]) for x in used if x in family}
    return {x for x, members in family.items() if id(members) not in merged}


class Exchange:
    def __init__(
        self, program: Program, memory: Memory, weights: WeightStore, ranks: Ranks
    ) -> None:
        self._ranks, self._partial = ranks, _partial_gradients(program.graph)
        self._idle: dict[int, list[Call]] = defaultdict(list)
        """By phase: what a rank without samples does in place of it."""
        self._after: dict[int, list[partial[None]]] = defaultdict(list)
        done: dict[Value, int] = {}
        for number, phase in enumerate(program.phases):
            for node in phase.nodes:
                done.update((x.base, number) for x in (*node.inputs, *node.outputs))
                for y in node.sums:
                    array = memory.array(y).transpose(y.spec.order).reshape(-1, copy=False)
                    self._idle[number].append(partial(array.fill, _NEUTRAL[node.op.merge]))
                    if y not in self._partial:
                        self._after[number].append(partial(ranks.merge, array, node.op.merge))
        for number, call in self._buckets(program.graph, weights, done):
            self._after[number].append(call)
        order = [
            call.args[0].nbytes
            for n in sorted(self._after)
            for call in self._after[n]
            if call.func == ranks.merge
        ]
        self.bytes = sum(order)
        """What a rank contributes in one step."""
        if any(theirs != order for theirs in ranks.gather(order)):
            raise ConfigError(
                "the ranks compiled different programs; give them one model and one kind of CPU"
            )

    def calls(self, count: int) -> dict[int, list[Call]]:
        """By phase, what follows it on a rank that has `count` samples."""
        idle = {} if count else self._idle
        return {n: [*idle.get(n, ()), *self._after.get(n, ())] for n in {*idle, *self._after}}

    def _buckets(
        self, graph: Graph, weights: WeightStore, done: dict[Value, int]
    ) -> Iterator[tuple[int, partial[None]]]:
        start = phase = 0
        spans = [(name, span) for name, span in weights.spans.items() if name in graph.gradients]
        for name, span in spans:
            gradient = graph.gradients[name]
            phase = max(phase, done[gradient.base])
            if self._ranks.rank and gradient not in self._partial:  # It is whole: count it once.
                yield phase, partial(weights.gradient[span].fill, 0)
            if span.stop - start >= _BUCKET or name == spans[-1][0]:
                bucket, start = weights.gradient[start : span.stop], span.stop
                yield phase, partial(self._ranks.merge, bucket)
