"""The blocks that files define, and the scopes in which their references are looked up."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from nntrain.config import Entry, InputPath, Section, read_ini
from nntrain.config.binding import read_entry
from nntrain.config.expressions import interpolate, names_in
from nntrain.config.values import reader_for
from nntrain.errors import ConfigError, Origin, located, suggest
from nntrain.network.description import RESERVED, takes_as_typed

MAX_REFERENCE_DEPTH = 32


def uses_block(section: Section) -> bool:
    """Beside `type` or `backbone`, `block` is an ordinary key, which a plug-in's layer may have."""
    keys = section.entries.keys()
    return "block" in keys and not keys & {"type", "backbone"} and section.name not in RESERVED


class Document:
    """The sections of one file, with its templates."""

    def __init__(
        self, sections: Iterable[Section], profile: str | None = None, main: "Self | None" = None
    ) -> None:
        self.sections = {section.name: section for section in sections}
        self.profile, self.main = profile, main or self
        """`main` is the file that is being expanded, which takes blocks from this one."""
        self.has_blocks = bool(main) or any(map(uses_block, self.own_sections()))
        self.scope = Scope(self)
        self.consulted: set[str] = set()
        """The sections that a reference or the use of a block has read."""
        self.files: dict[Path, Document] = {}
        self._blocks: dict[str, Block] = {}

    def own_sections(self) -> list[Section]:
        return [section for name, section in self.sections.items() if not name.startswith("_")]

    def block(self, entry: Entry) -> "Block":
        """Find the block that `block = NAME` or `block = FILE:NAME` names."""
        file, _, name = (part.strip() for part in entry.value.rpartition(":"))
        document = self._file(replace(entry, value=file)) if file else self
        with located(entry.origin):
            return document.defined(name.lower().removeprefix("_"))

    def _file(self, entry: Entry) -> "Document":
        path, files = read_entry(reader_for(InputPath), entry), self.main.files
        if not path.is_file():
            message = f"there is no {path}; correct the path, which starts at the INI file's folder"
            raise ConfigError(message, entry.origin)
        if (real := path.resolve()) not in files:
            sections = read_ini(path, self.profile, needs_profile=False, templates=True)
            files[real] = Document(sections, self.profile, self.main)
        return files[real]

    def defined(self, name: str) -> "Block":
        if name not in self._blocks:
            header, prefix = f"_{name}", f"_{name}."
            members = {
                key.removeprefix(prefix): section
                for key, section in self.sections.items()
                if key.startswith(prefix)
            }
            if not members:
                known = {
                    x[1:].partition(".")[0] for x in self.sections if x[:1] == "_" and "." in x
                }
                hint = suggest(name, known) if known else f"define its layers as [{prefix}LAYER]"
                raise ConfigError(f"there is no block {name!r}; {hint}")
            self.consulted |= {header, *(prefix + member for member in members)}
            defaults = self.sections.get(header, Section(header))
            self._blocks[name] = Block(name, defaults, members, self)
        return self._blocks[name]


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    defaults: Section
    members: Mapping[str, Section]
    document: Document

    @functools.cached_property
    def parameters(self) -> set[str]:
        """Those with a default, and all other names that its values refer to."""
        sections = (self.defaults, *self.members.values())
        values = (entry.value for section in sections for entry in section.entries.values())
        referred = {name for value in values for name in names_in(value) if ":" not in name}
        return {*self.defaults.entries, *referred} - {"index"}


@dataclass
class Scope:
    """A file's top level, or one use of a block with the values of its parameters."""

    document: Document
    block: Block | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    used_at: Origin | None = None
    _values: dict[tuple[str, str], str] = field(default_factory=dict)

    def origin(self, origin: Origin, name: str | None = None) -> Origin:
        """Extend a line's origin by the line that used its block, and by its layer's full name."""
        if not self.block:
            return origin
        return replace(origin, section=name or origin.section, used_at=self.used_at)

    def value(self, section: Section, key: str, trail: tuple[str, ...] = ()) -> str:
        """The value of a key, with its references replaced. `trail` has the keys that led here."""
        entry, place = section.entries[key], f"{section.name}:{key}"
        if "$" not in entry.value:
            return entry.value
        is_plain = not (self.document.has_blocks or section.name.startswith("_"))
        if is_plain and takes_as_typed(section, key):
            return entry.value  # A file without blocks may name a path such as `${x}.csv`.
        if (section.name, key) not in self._values:
            with located(self.origin(entry.origin)):
                if place in trail:
                    cycle = " -> ".join([*trail[trail.index(place) :], place])
                    raise ConfigError(f"values refer to each other in a cycle: {cycle}")
                if len(trail) >= MAX_REFERENCE_DEPTH:
                    raise ConfigError(f"references may be {MAX_REFERENCE_DEPTH} deep at most")
                lookup = functools.partial(self._lookup, section, (*trail, place))
                if not (text := interpolate(entry.value, lookup)):
                    raise ConfigError(f"{key} has no value; give it one, or leave the key out")
                self._values[section.name, key] = text
        return self._values[section.name, key]

    def _lookup(self, section: Section, trail: tuple[str, ...], name: str) -> str:
        if ":" in name:
            return self._key_of_section(*name.split(":"), trail=trail)
        if name in self.arguments:
            return self.arguments[name]
        if self.block and name in self.block.defaults:
            return self.value(self.block.defaults, name, trail)
        if name in section and not (self.block and trail[-1] == f"{section.name}:{name}"):
            return self.value(section, name, trail)
        if self.block:
            known = {*self.arguments, *self.block.defaults.entries}
            hint = suggest(name, known) if known else ""
            remedy = f"set it where the block is used, or give it a default in [_{self.block.name}]"
            raise ConfigError(f"${{{name}}} has no value; {hint if hint[-1:] == '?' else remedy}")
        hint = suggest(name, section.entries, "write ${section:key}, $$ for a $, or one of")
        raise ConfigError(f"${{{name}}} is no key of this section; {hint}")

    def _key_of_section(self, name: str, key: str, *, trail: tuple[str, ...]) -> str:
        """A template may be named without its `_`. The main file wins over a block's own."""
        for document in (self.document.main, self.document):
            for section in filter(None, map(document.sections.get, (name, f"_{name}"))):
                if key in section:
                    document.consulted.add(section.name)
                    return document.scope.value(section, key, trail)
        sections = self.document.main.sections | self.document.sections
        if found := sections.get(name) or sections.get(f"_{name}"):
            hint = suggest(key, found.entries, "it has")
            raise ConfigError(f"[{found.name}] has no key {key!r}; {hint}")
        raise ConfigError(f"there is no [{name}] to refer to; {suggest(name, sections)}")
