"""Weights and arenas, programs loaded into a back end, and the ranks of an MPI job."""

from nntrain.runtime.cores import usable_cores
from nntrain.runtime.executable import Executable
from nntrain.runtime.weights import WeightStore
