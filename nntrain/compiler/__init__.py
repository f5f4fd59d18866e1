"""From a graph of primitives to a program: phases of work, and a place for every buffer."""

from nntrain.compiler.autodiff import differentiate
from nntrain.compiler.graph import Graph, ancestors
from nntrain.compiler.keeping import kept_bytes
from nntrain.compiler.memory import Buffer, Plan
from nntrain.compiler.program import BudgetError, Program, compile_graph
from nntrain.compiler.schedule import Phase
from nntrain.compiler.target import Target

__all__ = [
    "BudgetError",
    "Buffer",
    "Graph",
    "Phase",
    "Plan",
    "Program",
    "Target",
    "ancestors",
    "compile_graph",
    "differentiate",
    "kept_bytes",
]
