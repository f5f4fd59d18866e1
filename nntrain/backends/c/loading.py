"""Running a compiled library through ctypes, which releases the GIL for each call."""

import ctypes
import functools
import itertools
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from functools import partial

import numpy as np

from nntrain.backends.c import hosted, toolchain
from nntrain.backends.c.hosted import HostedSource, runs_in_c
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.printer import header
from nntrain.backends.c.program import merge_tasks
from nntrain.backends.interface import Call, LoadedProgram
from nntrain.backends.memory import Memory
from nntrain.compiler import Program
from nntrain.graph import Site
from nntrain.ops.indexing import Indices


@functools.cache
def _threads() -> ctypes.CDLL:
    library = toolchain.load(header("threads.c"))
    library.nntrain_open.restype = ctypes.c_void_p
    library.nntrain_close.restype = library.nntrain_run.restype = None
    return library


class ThreadPool:
    """The threads of threads.c. They start when needed, and anew after a fork or `close`."""

    def __init__(self) -> None:
        self._process, self._pool = 0, ctypes.c_void_p()
        self._finalizer: Callable[[], object] = lambda: None

    def handle(self) -> ctypes.c_void_p:
        if self._process != os.getpid():
            self._open()
        return self._pool

    def _open(self) -> None:
        if not (pool := ctypes.c_void_p(_threads().nntrain_open())):
            raise MemoryError
        self._finalizer = finalizer = weakref.finalize(self, _close, pool, os.getpid())
        finalizer.atexit = False  # A daemon thread may still be in a step.
        self._pool, self._process = pool, os.getpid()

    def close(self) -> None:
        self._process = 0
        self._finalizer()


def _close(pool: ctypes.c_void_p, process: int) -> None:
    if process == os.getpid():
        _threads().nntrain_close(pool)


class CompiledProgram:
    def __init__(
        self,
        program: Program,
        memory: Memory,
        machine: Machine,
        pool: ThreadPool,
        fallback: LoadedProgram,
    ) -> None:
        """`fallback` runs the phases that have no C form, on the same memory."""
        self._program, self._memory, self._pool, self._fallback = program, memory, pool, fallback
        source = HostedSource(program, machine)
        self._build(source, machine)
        self._checks, self._externals = list(source.checks), list(source.externals)
        self._columns, self._row = source.columns, source.row
        self.fallbacks: Set[Site] = {
            node.site for phase in program.phases if not runs_in_c(phase) for node in phase.nodes
        }
        self._faults = np.zeros(len(source.checks))
        self._table = np.zeros(hosted.FIRST_EXTERNAL + len(source.externals), np.uintp)
        self._table[[hosted.ARENA, hosted.FAULTS]] = (
            memory.arena.ctypes.data,
            self._faults.ctypes.data,
        )
        self._table[hosted.FIRST_EXTERNAL :] = [
            memory.external[x].ctypes.data for x in self._externals
        ]

    def _build(self, source: HostedSource, machine: Machine) -> None:
        self._library = toolchain.load(source, machine.flags)

    def calls(self, phases: range, count: int) -> list[Call]:
        calls: list[Call] = []
        for in_c, run in self._runs(phases):
            calls += [self._foreign_call(run, count)] if in_c else self._fallback.calls(run, count)
        if not self._faults.size:
            return calls
        # A run that was interrupted may have left a fault behind.
        return [partial(self._faults.fill, 0), *calls, self._check_indices]

    def _runs(self, phases: range) -> Iterator[tuple[bool, range]]:
        """Consecutive phases that run in C, or that do not."""
        for in_c, run in itertools.groupby(phases, lambda n: runs_in_c(self._program.phases[n])):
            numbers = list(run)
            yield in_c, range(numbers[0], numbers[-1] + 1)

    def _foreign_call(self, phases: range, count: int) -> Call:
        pairs = [(_address(self._library[name]), n) for name, n in self._tasks(phases, count)]
        # The arguments are converted once, here. Each pointer keeps its array alive.
        arrays = np.array(pairs, np.uintp), self._table
        tasks, table = (x.ctypes.data_as(ctypes.c_void_p) for x in arrays)
        length, samples = map(ctypes.c_ssize_t, (len(pairs), count))
        return partial(self._run, _threads().nntrain_run, tasks, length, table, samples)

    def _run(self, function: Callable[..., None], *arguments: object) -> None:
        function(self._pool.handle(), *arguments)

    def _tasks(self, phases: range, count: int) -> Iterator[tuple[str, int]]:
        """Each function to run, and on how many workers."""
        for number in phases:
            phase = self._program.phases[number]
            if not count and phase.nodes[0].per_sample:
                continue
            workers = (
                len(phase.parts)
                if phase.partition
                else min(phase.workers, count)
                if phase.tile
                else 1
            )
            yield f"phase_{number}", workers
            if workers > 1 and (tasks := merge_tasks(phase)):
                yield f"merge_{number}", tasks

    def _check_indices(self) -> None:
        if self._faults.any():
            faults = self._faults.tolist()
            op, index = next((node.op, x) for node, x in zip(self._checks, faults) if x)
            assert isinstance(op, Indices)
            raise op.error(index)

    def timed(self, phases: range, count: int) -> Callable[[], Mapping[Site, float]]:
        runs = [
            (self._timed_in_c if in_c else self._fallback.timed)(run, count)
            for in_c, run in self._runs(phases)
        ]

        def run() -> Mapping[Site, float]:
            seconds: dict[Site, float] = defaultdict(float)
            for site, taken in itertools.chain(*(each().items() for each in runs)):
                seconds[site] += taken
            return seconds

        return run

    def _timed_in_c(self, phases: range, count: int) -> Callable[[], Mapping[Site, float]]:
        seconds = np.zeros((max(self._program.phases[n].workers for n in phases), self._row))
        stopwatch = np.array([_address(_threads().nntrain_clock), seconds.ctypes.data], np.uintp)
        call = self._foreign_call(phases, count)

        def run() -> Mapping[Site, float]:
            seconds.fill(0)
            self._table[hosted.STOPWATCH] = stopwatch.ctypes.data
            try:
                call()
            finally:
                self._table[hosted.STOPWATCH] = 0
            totals = seconds.sum(0).tolist()
            return {site: totals[column] for site, column in self._columns.items()}

        return run


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
