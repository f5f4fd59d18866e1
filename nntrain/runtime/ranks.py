"""The processes of an MPI job. Without a launcher there is one, and nothing of MPI is imported."""

import functools
import os
import time
from typing import Any, TypeVar

import numpy as np

from nntrain.errors import ConfigError, require, warn
from nntrain.graph import Array

T = TypeVar("T")

_SLURM = ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID")
_LAUNCHERS = (("PMI_SIZE", "PMI_RANK"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), _SLURM)
"""The variables with the size and the rank: of MPICH and Intel MPI, of Open MPI, and of srun.

The first that is set counts, since mpiexec may be started from a shell that srun started.
"""


class Ranks:
    """Every rank must make the same calls in the same order."""

    def __init__(self, mpi: Any) -> None:
        self._world = mpi.COMM_WORLD
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        host = self._world.Split_type(mpi.COMM_TYPE_SHARED)
        cores = (
            frozenset(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else frozenset([0])
        )
        self.sharing: int = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        """How many ranks, this one included, may run on its cores."""
        self._failures = self._world.Dup()
        self._in_place = mpi.IN_PLACE
        self._operations = {np.add: mpi.SUM, np.maximum: mpi.MAX, np.minimum: mpi.MIN}

    def merge(self, array: Array, ufunc: np.ufunc = np.add) -> None:
        """Make a contiguous array the sum, maximum or minimum of all ranks'."""
        self._world.Allreduce(self._in_place, array, self._operations[ufunc])  # type: ignore[index]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return self._world.allgather(value)

    def first(self, value: T) -> T:
        """The first rank's value."""
        return self._world.bcast(value)

    def any(self, flag: bool) -> bool:
        flags = np.array([flag], np.int32)
        self.merge(flags)
        return bool(flags[0])

    def all_fail(self, seconds: float) -> bool:
        """For a rank that has failed, at any point: whether all others call this in time."""
        meeting, end = self._failures.Ibarrier(), time.monotonic() + seconds
        while not meeting.Test():
            if time.monotonic() > end:
                return False
            time.sleep(0.005)
        return True

    def abort(self, status: int) -> None:
        """End the whole job, whose other ranks would wait for this one forever."""
        self._world.Abort(status)


def _launcher() -> tuple[str, str]:
    return next((names for names in _LAUNCHERS if _number(names[0])), _SLURM)


def _number(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0


def launched_rank() -> int:
    """The rank that a launcher gave this process, or 0. MPI is not started for this."""
    size, rank = map(_number, _launcher())
    return rank if size > 1 else 0


@functools.cache
def job() -> Ranks | None:
    """The ranks that a launcher started, if it started several."""
    if (stated := _number(_launcher()[0])) < 2:
        return None
    try:
        return _connect(stated)
    except ConfigError as error:
        # The shell of `srun --pty` states the size of its whole step, and is one process.
        if _launcher() != _SLURM or launched_rank():
            raise
        warn(f"this process trains alone, although {_SLURM[0]} is {stated}: {error}")
        return None


def _connect(stated: int) -> Ranks:
    try:
        ranks = Ranks(require("mpi4py.MPI", "mpi", f"a job of {stated} ranks"))
    except RuntimeError as error:  # mpi4py found no library.
        raise ConfigError(
            f"cannot start MPI: {error}; install one, as with: pip install mpich"
        ) from None
    if ranks.size != stated:
        raise ConfigError(
            f"the launcher started {stated} ranks, but MPI sees {ranks.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return ranks
