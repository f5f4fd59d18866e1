"""Entries to frozen dataclasses, and back. A class's fields are its schema."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, get_type_hints

from nntrain.config.properties import Entry, Section
from nntrain.config.values import Reader, UnknownChoiceError, reader_for, to_text
from nntrain.errors import ConfigError, Problems, located, suggest

T = TypeVar("T")


class PropertyError(ConfigError):
    """Blames one key, for code that knows a value but not the line that it came from."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Property(NamedTuple):
    annotation: Any
    default: Any
    """`dataclasses.MISSING` for a required property."""
    read: Reader

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING


@functools.cache
def properties_of(cls: type) -> Mapping[str, Property]:
    hints = get_type_hints(cls, include_extras=True)
    return {
        field.name: Property(hints[field.name], field.default, reader_for(hints[field.name]))
        for field in dataclasses.fields(cls)
        if field.init
    }


def read_values(cls: type, section: Section, kind: str) -> dict[str, Any]:
    """The values of a section's entries, each checked alone. All problems are raised together."""
    known, values = properties_of(cls), {}
    with Problems() as problems:
        for key, entry in section.entries.items():
            if key in known:
                with problems.gather():
                    values[key] = read_entry(known[key].read, entry)
            else:
                hint = getattr(cls, "retired", {}).get(key) or suggest(key, known, "it takes")
                problems.add(ConfigError(f"{kind} has no property {key!r}; {hint}", entry.origin))
    return values


def read_entry(read: Reader, entry: Entry) -> Any:
    try:
        return read(entry.value, entry.origin)
    except UnknownChoiceError as hint:
        raise ConfigError(f"{entry.key} cannot be {entry.value!r}; {hint}", entry.origin) from None
    except ValueError as rule:
        aside = "; a comment starts with '#'" if " //" in entry.value else ""
        raise ConfigError(f"{entry.key} {rule}, got {entry.value!r}{aside}", entry.origin) from None


def bind(cls: type[T], section: Section, kind: str) -> T:
    """Make a `cls` from a section; messages call it `kind`.

    A rule that spans several keys belongs in `__post_init__`, which raises PropertyError. A class
    attribute `retired` may map keys that it does not take to what the user should write instead.
    """
    known = properties_of(cls)  # type: ignore[arg-type]
    with Problems() as problems:
        with problems.gather():
            values = read_values(cls, section, kind)
        missing = [key for key, field in known.items() if field.required and key not in section]
        # A misspelled key is one mistake, not two.
        if missing and section.entries.keys() <= known.keys():
            lines = " and ".join(f"'{key} = ...'" for key in missing)
            raise ConfigError(f"{kind} needs {', '.join(missing)}; add {lines}", section.origin)
    with located(section.origin):
        try:
            return cls(**values)
        except PropertyError as error:
            raise ConfigError(error.message, section.origin_of(error.key)) from None


def unbind(instance: Any, *, defaults: bool = False) -> dict[str, str]:
    """The text of an instance's properties: those that differ from the defaults, or all."""
    return {
        key: to_text(value)
        for key, field in properties_of(type(instance)).items()  # type: ignore[arg-type]
        if (value := getattr(instance, key)) is not None
        and value != ()
        and (defaults or value != field.default)
    }
