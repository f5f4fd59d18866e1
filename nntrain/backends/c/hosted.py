"""The source of a shared library that runs a program on this machine."""

from nntrain.backends.c.fingerprint import fingerprint
from nntrain.backends.c.library import Library, has_kernel, pointer_to
from nntrain.backends.c.machine import Machine
from nntrain.backends.c.printer import Printer, header
from nntrain.backends.c.program import FAULT, PhaseWriter, merge_tasks
from nntrain.backends.c.tree import (
    INDEX,
    Call,
    Cast,
    Code,
    Element,
    Expr,
    Function,
    Name,
    Number,
    Type,
)
from nntrain.compiler import Phase, Program
from nntrain.graph import Node, Site, Value

ARENA, FAULTS, STOPWATCH, FIRST_EXTERNAL = range(4)
"""The places in the table of addresses that each function gets."""

_MEMORY, _COUNT, _TASK = (
    Name("memory", Type("char", "table")),
    Name("count", INDEX),
    Name("task", INDEX),
)


def runs_in_c(phase: Phase) -> bool:
    return all(has_kernel(node.op) for node in phase.nodes)


def preamble(machine: Machine) -> str:
    vectors = "vector.h" if machine.width > 1 else "scalar.h"
    headers = map(header, (vectors, "maths.h", "libm.h", "random.h", "stopwatch.h"))
    return "\n".join(
        ["#include <stdint.h>\n#include <string.h>", f"#define WIDTH {machine.width}", *headers]
    )


class HostedSource:
    """It exports `phase_N` for each phase that runs in C, and `merge_N` for its sums."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self._program, self._library = program, Library(machine)
        self.externals: dict[Value, int] = {}
        """For each array outside the arena, its place in the table."""
        self.checks: dict[Node, int] = {}
        """For each node that checks indices, its place among the faults."""
        sites = dict.fromkeys(node.site for phase in program.phases for node in phase.nodes)
        self.columns = {site: column for column, site in enumerate(sites, 2)}
        """In a worker's row of the stopwatch. Before them are its last time, and its waiting."""
        self.row = len(sites) + 2
        phases = [
            function
            for number, phase in enumerate(program.phases)
            if runs_in_c(phase)
            for function in self._functions(number, phase)
        ]
        self._printer = Printer(machine.width)
        self._phases = "\n".join(map(self._printer.function, phases))

    def fingerprint(self) -> bytes:
        machine, kernels = self._library.machine, self._library.signatures
        return fingerprint(machine, preamble(machine), kernels, self._phases)

    def text(self) -> str:
        kernels = map(self._printer.function, self._library.functions())
        return "\n".join([preamble(self._library.machine), *kernels, self._phases])

    @property
    def arena(self) -> Expr:
        return _address(ARENA)

    def external(self, base: Value) -> Expr:
        place = self.externals.setdefault(base, FIRST_EXTERNAL + len(self.externals))
        return Cast(_address(place), pointer_to(base.spec))

    def fault(self, node: Node) -> Expr:
        return Cast(_address(FAULTS), pointer_to(FAULT)) + self.checks.setdefault(
            node, len(self.checks)
        )

    def _functions(self, number: int, phase: Phase) -> list[Function]:
        code, merges = Code(), Code()
        following = dict(zip(phase.nodes, phase.nodes[1:]))

        def lap(site: Site | None) -> None:
            column, weight = (
                self.columns[site] if site else 1,
                Number(1 / phase.workers, Type("f64")),
            )
            code.add(Call("lap", [_address(STOPWATCH), _TASK * self.row, column, weight]))

        def after(node: Node) -> None:
            if node not in following or following[node].site != node.site:
                lap(node.site)

        lap(None)
        PhaseWriter(self._library, self._program, self, number, code).write(_COUNT, _TASK, after)
        bodies = {f"phase_{number}": code}
        if merge_tasks(phase):
            PhaseWriter(self._library, self._program, self, number, merges).write_merges(
                _COUNT, _TASK
            )
            bodies[f"merge_{number}"] = merges
        return [
            Function(name, [_MEMORY, _COUNT, _TASK], x.body, exported=True)
            for name, x in bodies.items()
        ]


def _address(place: int) -> Expr:
    return Element(_MEMORY, place, Type("char", "pointer"))
