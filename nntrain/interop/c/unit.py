"""The two files while they are written."""

import functools
from pathlib import Path
from string import Template

from nntrain.backends.c.portable import PortableSource
from nntrain.compiler import Program
from nntrain.graph import State, Value, Weight
from nntrain.interop.c.spelling import identifier
from nntrain.version import VERSION

_HEADERS = ("support.h", "log_mel.h", "integers.h")


@functools.cache
def _template(name: str) -> str:
    return (Path(__file__).parent / "templates" / name).read_text(encoding="utf-8")


class Unit:
    def __init__(self, name: str) -> None:
        self.name, self.source = name, PortableSource(self._place_of)
        self.places: dict[str, str] = {}
        """By the name of each weight and state, the C expression that points to it."""
        self.results: dict[Value, str] = {}
        """The same for the values that a program computes outside the arena."""
        self.macros: list[str] = []
        self.members: dict[str, int] = {}
        """The struct's members behind the arena, with their bytes. Each is a multiple of 8."""
        self.arena = 8
        self.declarations: list[str] = []
        self.functions: list[str] = []
        self._words = {"batch_size", "state_bytes", "damaged", "other_model", "model_h"}

    def _place_of(self, base: Value) -> str:
        op = base.node.op
        return self.places[op.name] if isinstance(op, State | Weight) else self.results[base]

    @property
    def ram(self) -> int:
        return self.arena + sum(self.members.values())

    def macro(self, text: str) -> str:
        """A name for a macro or an enum's constant that no other has."""
        self._words.add(word := identifier(text, self._words))
        return f"{self.name}_{word}".upper()

    def define(self, text: str, value: object) -> None:
        self.macros.append(f"#define {self.macro(text)} {value}")

    def member(self, type: str, name: str, count: int, itemsize: int) -> None:
        count = max(count, 1)
        count += -count % (8 // itemsize)  # Then no compiler has a reason to pad the struct.
        self.members[f"{type} {name}[{count}];"] = count * itemsize

    def export(self, head: str, definition: str) -> None:
        self.declarations.append(f"extern {head};" if definition[0] == "=" else f"{head};")
        self.functions.append(f"{head} {definition}")

    def add(self, template: str, **fields: object) -> None:
        """Add the functions of `template.c`, and their declarations in `template.h`."""
        self.declarations.append(self._filled(f"{template}.h", **fields))
        self.functions.append(self._filled(f"{template}.c", **fields))

    def _filled(self, template: str, **fields: object) -> str:
        common = {"name": self.name, "NAME": self.name.upper(), "version": VERSION}
        return Template(_template(template)).substitute(common | fields)

    def texts(self) -> tuple[str, str]:
        """The source and the header."""
        functions = "\n\n".join(x.strip() for x in self.functions)
        definitions = self.source.definitions(functions, [*map(_template, _HEADERS)])
        header = self._filled(
            "frame.h",
            macros="\n".join(self.macros),
            ram=self.ram,
            arena=self.arena // 4,
            members="".join(f"\n    {member}" for member in self.members),
            declarations="\n\n".join(x.strip() for x in self.declarations),
        )
        return self._filled("frame.c", definitions=definitions, functions=functions), header

    def code(self, program: Program, count: str | int = 1) -> str:
        """The statements that run a program. All programs share the arena."""
        self.arena = max(self.arena, program.plan.size)
        return self.source.code(program, count)


def offset_in_arena(program: Program, x: Value) -> int:
    """In bytes, for an input or an output."""
    return program.plan.values[x.base].offset + x.spec.offset * x.dtype.itemsize
