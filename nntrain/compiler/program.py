"""The compiler's passes, in their order."""

from dataclasses import dataclass, replace

from nntrain.compiler.graph import Graph, merge_duplicates
from nntrain.compiler.memory import Plan, plan_memory
from nntrain.compiler.schedule import Phase, schedule
from nntrain.compiler.target import Target
from nntrain.graph import Copy, Site, Value, building


@dataclass(frozen=True)
class Program:
    """All that is decided before a byte is allocated."""

    graph: Graph
    target: Target
    phases: list[Phase]
    plan: Plan


def compile_graph(graph: Graph, target: Target) -> Program:
    graph = _own_gradients(merge_duplicates(graph))
    phases = schedule(graph.nodes, target)
    return Program(graph, target, phases, plan_memory(graph, phases, target.batch))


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
