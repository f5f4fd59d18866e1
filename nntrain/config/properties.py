"""Property strings (`key=value | key=value`), and the entries and sections that they become."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from nntrain.config.values import to_text
from nntrain.errors import ConfigError, Origin

_PROPERTY = re.compile(
    r"""(?P<key>[^=|]*) = \s* (?: "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<bare>[^|]*) )
        \s* (?: \| | \Z )""",
    re.VERBOSE,
)
_NOT_SEPARATOR = re.compile(r"[^\s|]")


@dataclass(frozen=True, slots=True)
class Entry:
    """One `key = value`: the key in lower case, the value as it was typed, and its origin."""

    key: str
    value: str
    origin: Origin


@dataclass(frozen=True)
class Section:
    """A named set of entries: an INI section, or the properties of a handle."""

    name: str
    entries: Mapping[str, Entry] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def of(cls, name: str, origin: Origin | None = None, /, **values: object) -> Self:
        """Make a section from keywords. Values that are None are left out."""
        return cls(name, {}, origin or Origin(section=name)).with_values(**values)

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def get(self, key: str, default: str = "") -> str:
        return self.entries[key].value if key in self.entries else default

    def origin_of(self, key: str) -> Origin:
        return self.entries[key].origin if key in self.entries else self.origin

    def updated(self, entries: Iterable[Entry]) -> Self:
        return replace(self, entries={**self.entries, **{entry.key: entry for entry in entries}})

    def with_values(self, /, **values: object) -> Self:
        return self.updated(
            Entry(key, to_text(value), self.origin_of(key))
            for key, value in values.items()
            if value is not None
        )

    def without(self, *keys: str) -> Self:
        return replace(self, entries={k: e for k, e in self.entries.items() if k not in keys})


def parse_properties(text: str, origin: Origin) -> list[Entry]:
    """Read `key=value | key=value`. A value that holds a `|` goes in quotes."""
    entries, position = [], 0
    while start := _NOT_SEPARATOR.search(text, position):
        position = start.start()
        match = _PROPERTY.match(text, position)
        if not match or not match["key"].strip():
            piece = text[position:].partition("|")[0].strip()
            raise ConfigError(f"expected key=value, got {piece!r}", origin)
        value = match["double"] or match["single"] or (match["bare"] or "").strip()
        entries.append(make_entry(match["key"], value, origin))
        position = match.end()
    return entries


def make_entry(key: str, value: str, origin: Origin) -> Entry:
    key = key.strip().lower()
    if not value:
        raise ConfigError(f"{key} has no value; give it one, or leave the key out", origin)
    return Entry(key, value, origin)


def entries_of(
    strings: Iterable[object], keywords: Mapping[str, object], origin: Origin
) -> list[Entry]:
    """Turn the property strings of a Python call, and then its keywords, into entries."""
    entries = []
    for text in strings:
        if not isinstance(text, str):
            raise ConfigError(
                f"properties are 'key=value' strings or keywords, got {text!r}", origin
            )
        entries += parse_properties(text, origin)
    return entries + [make_entry(key, to_text(value), origin) for key, value in keywords.items()]
