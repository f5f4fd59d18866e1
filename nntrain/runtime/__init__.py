"""Memory and threads, and programs bound to them as flat lists of calls."""

from nntrain.runtime.blas import single_threaded_blas
from nntrain.runtime.cores import usable_cores
from nntrain.runtime.executable import Executable
from nntrain.runtime.lanes import Lanes
from nntrain.runtime.memory import WeightStore, allocate

__all__ = ["Executable", "Lanes", "WeightStore", "allocate", "single_threaded_blas", "usable_cores"]
