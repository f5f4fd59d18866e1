"""Which activations are saved for the backward pass, in what form, and which are recomputed.

Only per-sample work is repeated. It reuses the saved batch statistics, so it adds no barrier, and
random numbers depend only on a sample's position, so they come out the same.
"""

from collections import defaultdict

import numpy as np

from nntrain.compiler.cost import Work
from nntrain.compiler.graph import Graph
from nntrain.compiler.kernels import Kernels
from nntrain.compiler.target import Target
from nntrain.graph import Constant, Leaf, Map, Node, Value, building
from nntrain.ops.precision import narrow, widen
from nntrain.ops.standardization import Standardize
from nntrain.ops.statistics import BatchStandardize, Moments

FEW_PASSES = 8
"""The cost of three element-wise passes, which take about as long as fetching their result."""
_LARGE_SAMPLE = 32 << 20
"""What one sample saves for the backward pass leaves every cache if it has more bytes than this."""


def default_cost(graph: Graph) -> float:
    """Recomputing pays where the saved values would come from main memory.

    Batch statistics make them as large as the batch; without those, most are as large as a tile.
    """
    has_statistics = any(isinstance(node.op, Moments) for node in graph.nodes)
    return FEW_PASSES if has_statistics or saved_bytes(graph, 1) > _LARGE_SAMPLE else 0


def rematerialize(graph: Graph, target: Target, kernels: Kernels, max_cost: float) -> Graph:
    """Recompute cheap activations in the backward pass instead of storing them.

    One is cheap if each byte that it frees takes no longer than reading `max_cost` cached bytes.
    """
    rewriter = _Rematerializer(graph, target, kernels, max_cost)
    changes = target.saved_dtype or not rewriter.recomputed.isdisjoint(rewriter.readers)
    return rewriter.rewritten() if changes else graph


def saved_bytes(graph: Graph, batch: int) -> int:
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


class _Rematerializer:
    def __init__(self, graph: Graph, target: Target, kernels: Kernels, max_cost: float) -> None:
        self.graph, self.target = graph, target
        self.masks: dict[Value, list[Node]] = {}
        """Values that the backward pass only compares. The comparisons are saved in their place."""
        self.saved: set[Value] = set()
        self.recomputed: set[Value] = set()
        self.readers = _backward_readers(graph)
        self.choose(kernels, max_cost)
        self.new: dict[Value, Value] = {}
        self.narrowed: dict[Value, Value] = {}
        self.restored: dict[Value, Value] = {}

    def choose(self, kernels: Kernels, max_cost: float) -> None:
        readers, roots = self.readers, {root.base for root in self.graph.roots}
        costs: dict[Value, float] = defaultdict(float)  # To compute it from what is saved.
        statistics: set[Value] = set()
        multiplied: set[Value] = set()  # What comes after a matrix product.
        for node in self.graph.nodes:
            if node.site.backward:
                continue
            if not any(y.spec.per_sample for y in node.outputs):
                if isinstance(node.op, Moments) or not statistics.isdisjoint(node.inputs):
                    statistics.update(node.outputs)
                continue
            if node.op.flops(*node.specs) or not multiplied.isdisjoint(node.inputs):
                multiplied.update(node.outputs)
            if not node.computes:
                continue
            if self.target.saved_dtype and isinstance(node.op, BatchStandardize | Standardize):
                # Round a value after it is centred: rounded before, 100 ± 1 has lost its spread.
                self.saved |= {node.outputs[0]} - roots
                continue
            work, speeds = Work.of(node, kernels.needs(node.op, node.specs)), kernels.speeds
            total = work.flops * speeds.flop / speeds.cached_byte + work.sample_bytes
            total += sum(costs[x] for x in dict.fromkeys(x.base for x in node.inputs))
            # A model's inputs are never rounded, so what is quickly made from them stays exact.
            exact = self.target.saved_dtype and multiplied.isdisjoint(node.outputs)
            limit = max(max_cost, FEW_PASSES) if exact else max_cost
            for y in node.outputs:
                users = readers.get(y, [])
                if y in roots:
                    continue
                if users and total > limit * y.spec.nbytes:
                    if not all(_is_mask(user, y) for user in users):
                        self.saved.add(y)
                        continue
                    self.masks[y] = users
                self.recomputed.add(y)
                costs[y] = total
        if not self.target.keep_normalization:
            self.saved |= statistics & readers.keys()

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
            if x in self.recomputed and x.node.op.flops(*x.node.specs)
        }

    def emit(self, node: Node) -> None:
        with building(node.site):
            fetch = self.restore if node.site.backward else self.new.__getitem__
            self.new.update(zip(node.outputs, node.clone(tuple(map(fetch, node.inputs)))))
            for y in node.outputs:
                if self.target.saved_dtype and y in self.saved and y.dtype == np.float32:
                    self.narrowed[y] = narrow(self.new[y], self.target.saved_dtype)
                for mask in self.masks.get(y, ()):
                    self.new[mask.outputs[0]] = mask.op(*map(self.new.__getitem__, mask.inputs))

    def restore(self, value: Value) -> Value:
        """A value for the backward pass: as it was saved, widened, or computed again."""

        def available(x: Value) -> Value | None:
            if x.base not in self.recomputed and x.base not in self.narrowed:
                return self.new[x]
            if x not in self.restored and x in self.narrowed:
                self.restored[x] = widen(self.narrowed[x])
            return self.restored.get(x)

        wanted = [value]
        while wanted:
            node = wanted[-1].node
            if available(wanted[-1]):
                wanted.pop()
            elif missing := [x for x in node.inputs if not available(x)]:
                wanted += missing
            else:
                inputs = tuple(filter(None, map(available, node.inputs)))
                self.restored.update(zip(node.outputs, node.clone(inputs)))
        return available(value) or value
