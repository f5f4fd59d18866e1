"""Other ways to build and run generated code: compilers, processors, systems and sanitizers.

With `NNTRAIN_TARGET=NAME`, the tests in this folder all take that one.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from nntrain.backends.c import backend, hosted, toolchain
from nntrain.backends.c.loading import CompiledProgram
from nntrain.backends.c.machine import AVX2, AVX512, NEON, SCALAR, SSE2, Machine, this_machine
from nntrain.backends.c.printer import header

HOST, ZIG = this_machine(), f"{shlex.quote(sys.executable)} -m ziglang cc"
DRIVER, INCLUDE = Path(__file__).with_name("driver.c"), Path(backend.__file__).with_name("include")


class Target(NamedTuple):
    machine: Machine
    compiler: str
    launcher: tuple[str, ...] | None = None
    """The code runs in a process of its own, behind these words. With None, Python loads it."""
    runs: bool = True
    """If not, it is only compiled."""

    def missing(self):
        programs = shlex.split(self.compiler)[0], *(self.launcher or ())[:1]
        return next((program for program in programs if not shutil.which(program)), None)


_WIDTHS = {"avx512": AVX512, "avx2": AVX2, "sse2": SSE2, "scalar": SCALAR}
_CHECKED = "cc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
TARGETS = {
    **{
        f"{name}-{title}": Target(machine, compiler, runs=machine.width <= HOST.width)
        for name, machine in _WIDTHS.items()
        for title, compiler in {"gcc": "gcc", "zig": ZIG}.items()
    },
    "aarch64-gcc": Target(NEON, "aarch64-linux-gnu-gcc -static", ("qemu-aarch64",)),
    "aarch64-zig": Target(NEON, f"{ZIG} -target aarch64-linux-musl", ("qemu-aarch64",)),
    "address": Target(HOST, _CHECKED, ()),
    "address-scalar": Target(SCALAR, _CHECKED, ()),
    "thread": Target(HOST, "cc -fsanitize=thread", ()),
    "windows": Target(AVX2, f"{ZIG} -target x86_64-windows-gnu -mcpu=haswell", runs=False),
    "macos": Target(NEON, f"{ZIG} -target aarch64-macos", runs=False),
}
CHOSEN = TARGETS[name] if (name := os.environ.get("NNTRAIN_TARGET")) else None


def use(target, patch):
    """Have every native back end build and run its code in this way."""
    if missing := target.missing():
        pytest.skip(f"{missing} is not installed")
    patch.setenv("CC", target.compiler)
    patch.setattr(backend, "this_machine", lambda: target.machine)
    if not target.runs:
        patch.setattr(backend, "CompiledProgram", OnlyCompiled)
    elif target.launcher is not None:
        patch.setattr(backend, "CompiledProgram", partial(Separate, target))


class OnlyCompiled(CompiledProgram):
    def _build(self, source, machine):
        toolchain.build(header("threads.c"))
        toolchain.build(source, machine.flags)
        pytest.skip("it compiles, but cannot run here")


class Separate(CompiledProgram):
    """Each call takes a copy of all memory through driver.c."""

    def __init__(self, target, *arguments):
        self._target = target
        super().__init__(*arguments)

    def _build(self, source, machine):
        source = source.text()
        self._names = re.findall(r"void ((?:phase|merge)_\d+)\(", source)
        functions = ", ".join([*self._names, "0"])
        table = f"void (*const functions[])(char *const *, intptr_t, intptr_t) = {{{functions}}};"
        flags = [flag for flag in toolchain.FLAGS if flag != "-shared"]
        command = [*toolchain.find_compiler(), *flags, *machine.flags, f"-I{INCLUDE}", str(DRIVER)]
        self._folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self._folder)
        self._path = toolchain.compile_c(f"{source}\n{table}", command, Path(self._folder, "run"))

    def _foreign_call(self, phases, count):
        tasks = [(self._names.index(name), n) for name, n in self._tasks(phases, count)]
        return partial(self._call, tasks, count)

    def _call(self, tasks, count):
        arrays = [np.empty(0)] * hosted.FIRST_EXTERNAL
        arrays[hosted.ARENA], arrays[hosted.FAULTS] = self._memory.arena, self._faults
        arrays += [self._memory.external[x] for x in self._externals]
        parts = [np.int64([count, len(tasks), len(arrays)]), np.int64(tasks)]
        parts += [part for x in arrays for part in (np.int64(x.nbytes), x)]
        result = subprocess.run(
            [*self._target.launcher, self._path],
            input=b"".join(part.tobytes() for part in parts),
            capture_output=True,
        )
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        start = 0
        for x in arrays:
            x[...] = np.frombuffer(result.stdout, x.dtype, x.size, start)
            start += x.nbytes
