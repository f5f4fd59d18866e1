"""What the backward pass keeps of the forward pass, in what form, and what it computes again.

Only per-sample work is repeated. It reuses the saved batch statistics, so it adds no barrier, and
random numbers depend only on a sample's place, so they come out the same.
"""

from collections import defaultdict

import numpy as np

from nntrain.compiler import cost
from nntrain.compiler.graph import Graph, clone
from nntrain.compiler.target import Target
from nntrain.graph import Constant, Leaf, Map, Node, Value, building
from nntrain.ops.precision import narrow, widen
from nntrain.ops.statistics import Moments

FEW_PASSES = 8 * cost.CACHED_BYTE
"""The effort of three element-wise passes, which cost about as much as fetching their result."""


def default_effort(graph: Graph) -> float:
    """Batch statistics make kept values as large as the batch; without them, most stay a tile."""
    return FEW_PASSES if any(isinstance(node.op, Moments) for node in graph.nodes) else 0


def keep_little(graph: Graph, target: Target, effort: float) -> Graph:
    """Compute a value again if that takes at most `effort` seconds for each byte that it frees."""
    keeper = _Keeper(graph, target, effort)
    changes = target.kept or not keeper.repeated.isdisjoint(keeper.readers)
    return keeper.rewritten() if changes else graph


def kept_bytes(graph: Graph, batch: int) -> int:
    """What the backward pass reads of the forward pass's results, for a batch."""
    return sum(
        x.spec.nbytes * (batch if x.spec.per_sample else 1) for x in _backward_readers(graph)
    )


def _backward_readers(graph: Graph) -> dict[Value, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs if node.site.backward and node.computes else ():
            if x.base.node.computes and not x.base.node.site.backward:
                readers[x.base].append(node)
    return readers


def _is_mask(node: Node, x: Value) -> bool:
    compares = isinstance(node.op, Map) and node.outputs[0].dtype == bool
    return (
        compares
        and node.inputs[0] is x
        and all(isinstance(y.node.op, Constant) for y in node.inputs[1:])
    )


class _Keeper:
    def __init__(self, graph: Graph, target: Target, effort: float) -> None:
        self.graph, self.target = graph, target
        self.masks: dict[Value, list[Node]] = {}
        """Values of which only comparisons are kept, which are made at once."""
        self.kept: set[Value] = set()
        self.repeated: set[Value] = set()
        self.readers = _backward_readers(graph)
        self.choose(effort)
        self.new: dict[Value, Value] = {}
        self.narrowed: dict[Value, Value] = {}
        self.restored: dict[Value, Value] = {}

    def choose(self, effort: float) -> None:
        readers, roots = self.readers, {root.base for root in self.graph.roots}
        seconds: dict[Value, float] = defaultdict(float)  # To compute it from what is kept.
        statistics: set[Value] = set()
        for node in self.graph.nodes:
            if node.site.backward:
                continue
            if not any(y.spec.per_sample for y in node.outputs):
                if isinstance(node.op, Moments) or not statistics.isdisjoint(node.inputs):
                    statistics.update(node.outputs)
                continue
            if not node.computes:
                continue
            work = cost.Work.of(node)
            total = work.flops * cost.FLOP + work.sample_bytes * cost.CACHED_BYTE
            total += sum(seconds[x] for x in dict.fromkeys(x.base for x in node.inputs))
            for y in node.outputs:
                users = readers.get(y, [])
                if y in roots:
                    continue
                if users and total > effort * y.spec.nbytes:
                    if not all(_is_mask(user, y) for user in users):
                        self.kept.add(y)
                        continue
                    self.masks[y] = users
                self.repeated.add(y)
                seconds[y] = total
        if not self.target.keep_normalization:
            self.kept |= statistics & readers.keys()

    def rewritten(self) -> Graph:
        pending: set[Value] = set()
        for node in sorted(self.graph.nodes, key=lambda node: not isinstance(node.op, Leaf)):
            if node.outputs[0] in self.new:
                continue
            if any(x.base in pending for x in node.inputs):
                if node.per_sample:
                    pending.clear()
                    self.pass_barrier()
                else:
                    pending.update(node.outputs)
            pending.update(node.sums)
            self.emit(node)
        return self.graph.mapped(self.new)

    def pass_barrier(self) -> None:
        """Forget cheap results: held across a barrier, they would take room for the whole batch."""
        self.restored = {
            x: again
            for x, again in self.restored.items()
            if x in self.repeated and x.node.op.flops(*x.node.specs)
        }

    def emit(self, node: Node) -> None:
        with building(node.site):
            fetch = self.restore if node.site.backward else self.new.__getitem__
            self.new.update(zip(node.outputs, clone(node, tuple(map(fetch, node.inputs)))))
            for y in node.outputs:
                if self.target.kept and y in self.kept and y.dtype == np.float32:
                    self.narrowed[y] = narrow(self.new[y], self.target.kept)
                for mask in self.masks.get(y, ()):
                    self.new[mask.outputs[0]] = mask.op(*map(self.new.__getitem__, mask.inputs))

    def restore(self, value: Value) -> Value:
        """A value for the backward pass: as it was kept, widened, or computed again."""

        def at_hand(x: Value) -> Value | None:
            if x.base not in self.repeated and x.base not in self.narrowed:
                return self.new[x]
            if x not in self.restored and x in self.narrowed:
                self.restored[x] = widen(self.narrowed[x])
            return self.restored.get(x)

        wanted = [value]
        while wanted:
            node = wanted[-1].node
            if at_hand(wanted[-1]):
                wanted.pop()
            elif missing := [x for x in node.inputs if not at_hand(x)]:
                wanted += missing
            else:
                inputs = tuple(filter(None, map(at_hand, node.inputs)))
                self.restored.update(zip(node.outputs, clone(node, inputs)))
        return at_hand(value) or value
