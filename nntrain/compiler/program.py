"""The compiler's passes, in their order."""

from dataclasses import dataclass, replace

from nntrain.compiler.graph import Graph, merge_duplicates
from nntrain.compiler.keeping import FEW_PASSES, default_effort, keep_little, kept_bytes
from nntrain.compiler.memory import Plan, plan_memory
from nntrain.compiler.schedule import Phase, schedule
from nntrain.compiler.selection import select_kernels
from nntrain.compiler.target import Target
from nntrain.errors import ConfigError
from nntrain.graph import Copy, Site, Value, building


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

    def __init__(self, least: int) -> None:
        super().__init__(f"the arena needs at least {least:,} bytes")
        self.least = least


def compile_graph(graph: Graph, target: Target) -> Program:
    graph = merge_duplicates(graph)
    program = _program(_optimized(graph, target, default_effort(graph)), target)
    if target.budget is None or program.plan.size <= target.budget:
        return program
    return _within(target.budget, graph, target)


def _optimized(graph: Graph, target: Target, effort: float) -> Graph:
    if not target.plain:
        graph = select_kernels(keep_little(graph, target, effort), target)
    return _own_gradients(graph)


def _program(graph: Graph, target: Target) -> Program:
    phases = schedule(graph.nodes, target)
    return Program(graph, target, phases, plan_memory(graph, phases, target.batch))


def _within(budget: int, graph: Graph, target: Target) -> Program:
    """The fastest program that fits, among those with smaller tiles and more recomputation."""
    best: Program | None = None
    sizes, tried = [], set()
    for effort in (default_effort(graph), *(FEW_PASSES * 2**n for n in range(1, 13))):
        leaner = _optimized(graph, target, effort)
        if (key := (len(leaner.nodes), kept_bytes(leaner, 1))) in tried:
            continue
        tried.add(key)
        tile, before = target.max_tile or target.batch, best
        while tile:
            program = _program(leaner, replace(target, max_tile=tile))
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


def _own_gradients(graph: Graph) -> Graph:
    """Give each gradient a buffer to itself, which can then be its slice of the flat gradient."""
    taken: set[Value] = set()

    def own(gradient: Value) -> Value:
        base = gradient.base
        if base in taken or not base.node.computes or base.spec.size != gradient.spec.size:
            with building(Site(base.node.site.layer, backward=True)):
                return Copy(gradient.spec.order, gradient.dtype)(gradient)
        taken.add(base)
        return gradient

    return replace(graph, gradients={name: own(value) for name, value in graph.gradients.items()})
