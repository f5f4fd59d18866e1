"""Addressing many layers at once, by a name with `*` or `?` in it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from nntrain.config import Entry, Section, properties_of
from nntrain.errors import ConfigError, located, suggest
from nntrain.layers import Layer, layers


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The layers that a pattern names. There must be one."""
    found = [name for name in names if fnmatchcase(name, pattern.lower())]
    if not found:
        raise ConfigError(f"{pattern!r} matches no layer; {suggest(pattern, names, 'there are')}")
    return found


def changed(section: Section, entries: Iterable[Entry]) -> Section:
    """Give a section these entries. A LoRA adapter that is added to a frozen layer trains."""
    new = section.updated(entries)
    adapted = "lora_rank" in new and "lora_rank" not in section
    if adapted and "trainable" in section and new.origin_of("trainable").source != "--set":
        return new.without("trainable")  # The adapter itself keeps the layer's weights frozen.
    return new


def frozen(section: Section, *, weights: bool, statistics: bool) -> Section:
    """Freeze a layer's weights, its statistics, or both. Freezing both turns dropout off too."""
    if statistics and "freeze_statistics" in _keys_of(section):
        section = section.with_values(freeze_statistics=True)
    if weights:
        section = section.with_values(trainable=False)
    return section.without("dropout_rate") if weights and statistics else section


def set_by_pattern(named: dict[str, Section], names: Sequence[str], entry: Entry) -> None:
    """Give an entry to those of the named layers whose type has its key. There must be one."""
    keys = {name: _keys_of(named[name]) for name in names}
    takers = [name for name in names if entry.key in keys[name]]
    if not takers:
        hint = suggest(entry.key, set[str]().union(*keys.values()), "they take")
        raise ConfigError(f"no layer that matches has {entry.key!r}; {hint}", entry.origin)
    for name in takers:
        origin = replace(entry.origin, section=name)
        named[name] = changed(named[name], [replace(entry, origin=origin)])


def with_pattern_sections(
    sections: Iterable[Section], patterns: Sequence[Section]
) -> list[Section]:
    """Apply sections such as `[stage1.*]` in order. They replace all but what `--set` gave."""
    named = {section.name: section for section in sections}
    overrides = {
        name: [entry for entry in section.entries.values() if entry.origin.source == "--set"]
        for name, section in named.items()
    }
    for pattern in patterns:
        with located(pattern.origin):
            names = matching(pattern.name, named)
        for entry in pattern.entries.values():
            set_by_pattern(named, names, entry)
    return [section.updated(overrides[name]) for name, section in named.items()]


def _keys_of(section: Section) -> Collection[str]:
    kind: type = layers.get(section.get("type").lower(), Layer)
    return properties_of(kind).keys()
