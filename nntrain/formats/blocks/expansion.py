"""Replaces each section that has `block = NAME` with the layers of that block."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from nntrain.config import AtLeast, AtMost, Entry, Section
from nntrain.config.binding import read_entry
from nntrain.config.values import reader_for
from nntrain.errors import ConfigError, Origin, suggest
from nntrain.formats.blocks.templates import Block, Document, Scope, uses_block
from nntrain.network.description import MAX_LAYERS, RESERVED
from nntrain.network.patterns import is_pattern

MAX_NESTING = 16

_USE_KEYS = ("block", "repeat", "input_layers")
_ITEM = re.compile(r"(?:\([^()]*\)|[^,])+")
_CONNECTION = re.compile(r"(?P<name>[^\s,()\[\]]+)(?:\s*\(\s*(?P<output>\d+)\s*\))?")
_read_repeat = reader_for(Annotated[int, AtLeast(0), AtMost(MAX_LAYERS)])


def expand(document: Document) -> list[Section]:
    """Return a file's sections without templates, blocks, references and conditions."""
    top, others, layers = _Frame(document.scope), [], {}
    for section in document.own_sections():
        if section.name in RESERVED or is_pattern(section.name):
            others.append(top.instance(section, section.name))
        else:
            layers[section.name] = section
    expansion = _Expansion()
    expansion.add_all(layers, top, None)
    return [*others, *map(expansion.without_aliases, expansion.layers)]


@dataclass(frozen=True)
class _Frame:
    """The top level or one use of a block, and what the names of layers mean there."""

    scope: Scope
    prefix: str = ""
    inputs: Sequence[str] = ()
    outer: "_Frame | None" = None

    @property
    def blocks(self) -> list[Block]:
        """The blocks that are being expanded, outermost first."""
        return [*self.outer.blocks, self.scope.block] if self.outer and self.scope.block else []

    def entry(self, section: Section, key: str, name: str) -> Entry:
        value = self.scope.value(section, key)
        if self.outer and key in ("input_layers", "shared_from"):
            value = _CONNECTION.sub(self.full_name, value)
        return Entry(key, value, self.scope.origin(section.origin_of(key), name))

    def instance(self, section: Section, name: str, keys: Collection[str] | None = None) -> Section:
        """The section under its full name, with the values that these keys have here."""
        entries = {k: self.entry(section, k, name) for k in section.entries if k in (keys or [k])}
        return Section(name, entries, self.scope.origin(section.origin, name))

    def full_name(self, connection: re.Match[str]) -> str:
        """A name is the block's own layer or its input, or else means what it does outside."""
        if not (self.outer and self.scope.block):
            return connection[0]
        name, index = connection["name"].lower(), int(connection["output"] or 0)
        if any(f"{name}.".startswith(f"{member}.") for member in self.scope.block.members):
            return self.prefix + connection[0]
        if name != "input":
            return self.outer.full_name(connection)
        if index >= len(self.inputs):
            message = f"the block reads {connection[0]}, but is given {len(self.inputs)} input(s)"
            raise ConfigError(f"{message}; set input_layers", self.scope.used_at)
        return self.inputs[index]


class _Expansion:
    def __init__(self) -> None:
        self.layers: list[Section] = []
        self._aliases: dict[str, str] = {}
        """Maps a nested block to its last layer, and a section that is left out to its input."""
        self._origins: dict[str, Origin] = {}

    def add_all(
        self, sections: Mapping[str, Section], frame: _Frame, previous: str | None
    ) -> str | None:
        """Add sections that follow the layer `previous`, and return the last layer."""
        for name, section in sections.items():
            previous = self._add(section, frame.prefix + name, frame, previous)
        return previous

    def _add(self, template: Section, name: str, frame: _Frame, previous: str | None) -> str | None:
        self._reserve(name, frame.scope.origin(template.origin, name))
        wanted = "if" not in template or read_entry(
            reader_for(bool), frame.entry(template, "if", name)
        )
        # The other values of a section that is left out may refer to what does not exist.
        section = frame.instance(template, name, None if wanted else ["input_layers"]).without("if")
        stated = [match[0] for match in _CONNECTION.finditer(section.get("input_layers"))]
        inputs = stated or ([previous] if previous else [])
        if not wanted:
            return self._alias(name, next(iter(inputs), None))
        if uses_block(section):
            last = self._use(section, frame, inputs)
            if frame.outer or not last:
                return self._alias(name, last)
            # A layer of its own lets other files and programs name the block's output too.
            section = Section.of(name, section.origin, type="identity", input_layers=last)
        elif not stated and self.layers and previous != self.layers[-1].name:
            section = (
                section if _stands_alone(section) else section.with_values(input_layers=previous)
            )
        self.layers.append(section)
        return name

    def _use(self, section: Section, frame: _Frame, inputs: Sequence[str]) -> str | None:
        block = frame.scope.document.block(section.entries["block"])
        _check_use(section, block, frame.blocks)
        given, last = section.without(*_USE_KEYS).entries, next(iter(inputs), None)
        if "repeat" in section:
            count = read_entry(_read_repeat, section.entries["repeat"])
            names = [f"{section.name}.{index}" for index in range(count)]
            values = {key: _for_each_repeat(entry, count) for key, entry in given.items()}
        else:
            names, values = [section.name], {key: [entry.value] for key, entry in given.items()}
        for index, name in enumerate(names):
            arguments = {"index": str(index)} | {key: each[index] for key, each in values.items()}
            scope = Scope(block.document, block, arguments, section.origin)
            inner = _Frame(scope, f"{name}.", [last, *inputs[1:]] if last else [], frame)
            last = self.add_all(block.members, inner, last)
            if name != section.name:
                self._reserve(name, section.origin)
                self._alias(name, last)
        return last

    def _reserve(self, name: str, origin: Origin) -> None:
        if name in self._origins:
            line = self._origins[name].line
            raise ConfigError(
                f"line {line} makes a layer of this name too; rename one, or change a block's "
                "layers by a pattern, such as [stage.*.conv]",
                origin,
            )
        if len(self._origins) >= MAX_LAYERS:
            message = (
                f"a model may have {MAX_LAYERS:,} layers at most, counting each use of a block"
            )
            raise ConfigError(f"{message}; remove layers, or lower a repeat", origin)
        self._origins[name] = origin

    def _alias(self, name: str, layer: str | None) -> str | None:
        if layer:
            self._aliases[name] = layer
        return layer

    def without_aliases(self, section: Section) -> Section:
        def resolve(connection: re.Match[str]) -> str:
            text, seen = connection[0], set()
            while (name := text.partition("(")[0].strip().lower()) in self._aliases:
                if name in seen:
                    break  # Wiring reports that there is no such layer.
                seen.add(name)
                text = self._aliases[name] + text[len(name) :]
            return text

        keys = [key for key in ("input_layers", "shared_from") if key in section]
        return section.with_values(**{k: _CONNECTION.sub(resolve, section.get(k)) for k in keys})


def _stands_alone(section: Section) -> bool:
    return "input_shape" in section or section.get("type").lower() in ("input", "weight")


def _check_use(section: Section, block: Block, outer: Sequence[Block]) -> None:
    origin = section.origin_of("block")
    if block in outer:
        cycle = " -> ".join(each.name for each in (*outer[outer.index(block) :], block))
        raise ConfigError(f"blocks use each other in a cycle: {cycle}; remove one", origin)
    if len(outer) >= MAX_NESTING:
        raise ConfigError(f"blocks may nest {MAX_NESTING} deep at most; merge some", origin)
    known = {*block.parameters, *_USE_KEYS}
    for key in (key for key in section.entries if key not in known):
        hint = suggest(key, known, f"set its layers' keys in [{section.name}.*]; it takes")
        message = f"the block {block.name} has no parameter {key!r}; {hint}"
        raise ConfigError(message, section.origin_of(key))


def _for_each_repeat(entry: Entry, count: int) -> list[str]:
    """Spread a value over the repeats. A list that ends in `...` goes on with its last item."""
    text = entry.value[1:-1] if re.fullmatch(r"\[[^\[\]]*\]", entry.value) else entry.value
    items = [item.strip() for item in _ITEM.findall(text)]
    if len(items) == 1 or (items[1:] and items[-1] == "..."):
        items = items[:-1] or items
        return (items + items[-1:] * count)[:count]
    if len(items) != count:
        raise ConfigError(
            f"{entry.key} lists {len(items)} values for {count} repeat(s); give one for each, end "
            "the list with '...', or write a list that every repeat gets in parentheses",
            entry.origin,
        )
    return items
