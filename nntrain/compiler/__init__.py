"""From a graph of ops to a program: phases of work, and a place for every buffer."""

from nntrain.compiler.autodiff import differentiate
from nntrain.compiler.decomposition import decompose, decompose_function
from nntrain.compiler.graph import Graph
from nntrain.compiler.kernels import Kernels, Needs, Speeds
from nntrain.compiler.memory import Buffer, Plan
from nntrain.compiler.program import BudgetError, Program, compile_graph
from nntrain.compiler.rematerialize import saved_bytes
from nntrain.compiler.schedule import Phase, split_evenly
from nntrain.compiler.target import Target
