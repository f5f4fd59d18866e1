"""How ops run. Each back end is a package here, behind the one interface `Backend`."""

from nntrain.backends.interface import Backend, Call, LoadedProgram, run_calls
from nntrain.backends.memory import Memory, allocate, view
