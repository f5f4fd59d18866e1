"""The compiler's passes, in their order."""

from dataclasses import dataclass, replace

from nntrain.compiler.decomposition import decompose
from nntrain.compiler.graph import Graph, merge_duplicates
from nntrain.compiler.kernels import Kernels
from nntrain.compiler.memory import Plan, plan_memory
from nntrain.compiler.rematerialize import FEW_PASSES, default_cost, rematerialize, saved_bytes
from nntrain.compiler.schedule import Phase, schedule
from nntrain.compiler.target import Target
from nntrain.errors import ConfigError
from nntrain.graph import Copy, Input, Site, Value, building

_LEAN_COST = FEW_PASSES * 2**4
_FEW_NODES = 256
"""The search for a program within a budget takes less than a second for so many."""


@dataclass(frozen=True)
class Program:
    """All that is decided before a byte is allocated."""

    graph: Graph
    target: Target
    phases: list[Phase]
    plan: Plan

    @property
    def seconds(self) -> float:
        """The cost model's guess, good only for comparing programs."""
        return sum(phase.seconds for phase in self.phases)


class BudgetError(ConfigError):
    """No program fits the target's budget."""

    def __init__(self, least: int, searched: bool = True) -> None:
        """`least` bytes would do. Unless they were `searched` for, fewer may do as well."""
        super().__init__(f"the arena needs at least {least:,} bytes")
        self.least, self.searched = least, searched


def compile_graph(graph: Graph, target: Target, kernels: Kernels) -> Program:
    graph = merge_duplicates(graph)
    program = _planned(_optimized(graph, target, kernels, default_cost(graph)), target, kernels)
    if target.budget is None or program.plan.size <= target.budget:
        return program
    if len(graph.nodes) > _FEW_NODES:
        _refuse_if_hopeless(target.budget, graph, program, kernels)
    return _within(target.budget, graph, program, kernels)


def _optimized(graph: Graph, target: Target, kernels: Kernels, max_cost: float) -> Graph:
    if target.plain:
        return with_own_results(decompose(graph, lambda node: False))
    graph = decompose(rematerialize(graph, target, kernels, max_cost), kernels.supports)
    return with_own_results(kernels.rewrite(graph, target))


def _planned(graph: Graph, target: Target, kernels: Kernels) -> Program:
    phases = schedule(graph.nodes, target, kernels)
    return Program(graph, target, phases, plan_memory(graph, phases, target.batch, kernels))


def _refuse_if_hopeless(budget: int, graph: Graph, usual: Program, kernels: Kernels) -> None:
    """Spare the search if the budget cannot even hold the inputs, as every program must.

    The size that the error names is then that of a lean program, which the search also tries.
    """
    inputs = (node.op.spec for node in usual.graph.nodes if isinstance(node.op, Input))
    target = replace(usual.target, max_tile=1)
    if budget < sum(spec.nbytes * (target.batch if spec.per_sample else 1) for spec in inputs):
        leaner = _optimized(graph, usual.target, kernels, _LEAN_COST)
        least = min(usual.plan.size, _planned(leaner, target, kernels).plan.size)
        raise BudgetError(least, searched=False)


def _within(budget: int, graph: Graph, usual: Program, kernels: Kernels) -> Program:
    """The fastest program that fits, among those with smaller tiles and more recomputation."""
    best: Program | None = None
    sizes, tried, target = [], set(), usual.target
    for max_cost in (None, *(FEW_PASSES * 2**n for n in range(1, 13))):
        leaner = _optimized(graph, target, kernels, max_cost) if max_cost else usual.graph
        if (key := (len(leaner.nodes), saved_bytes(leaner, 1))) in tried:
            continue
        tried.add(key)
        tile, before = target.max_tile or target.batch, best
        while tile:
            program = _planned(leaner, replace(target, max_tile=tile), kernels)
            sizes.append(program.plan.size)
            if program.plan.size <= budget:
                best = min(best or program, program, key=lambda program: program.seconds)
                break
            tile = min(tile, max((phase.tile or 1 for phase in program.phases), default=1)) // 2
        if before and best is before:
            break
    if best is None:
        raise BudgetError(min(sizes))
    return best


def with_own_results(graph: Graph) -> Graph:
    """Give each gradient and update a buffer to itself, which can then lie outside the arena."""
    taken: set[Value] = set()

    def own(y: Value) -> Value:
        base = y.base
        if base in taken or not base.node.computes or base.spec.size != y.spec.size:
            with building(Site(base.node.site.layer, backward=True)):
                return Copy(y.spec.order, y.dtype)(y)
        taken.add(base)
        return y

    gradients = {name: own(y) for name, y in graph.gradients.items()}
    return replace(
        graph, gradients=gradients, updates={n: own(y) for n, y in graph.updates.items()}
    )
