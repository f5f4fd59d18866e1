"""Converts between a section's entries and a frozen dataclass, whose fields are its schema."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeVar, get_type_hints, runtime_checkable

from nntrain.config.properties import Entry, Section
from nntrain.config.values import Reader, UnknownChoiceError, reader_for, to_text
from nntrain.errors import ConfigError, Problems, located, suggest

T = TypeVar("T")


class PropertyError(ConfigError):
    """An error in the value of one key. The message gets that key's file and line added later."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@runtime_checkable
class HasRetiredKeys(Protocol):
    retired: Mapping[str, str]
    """Maps keys that the class does not take to what the user should write instead."""


class Property(NamedTuple):
    annotation: Any
    default: Any
    """This is `dataclasses.MISSING` if the property is required."""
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
    """Parse and check each entry of a section by itself, and raise all problems together."""
    known, values = properties_of(cls), {}
    retired = cls.retired if isinstance(cls, HasRetiredKeys) else {}
    with Problems() as problems:
        for key, entry in section.entries.items():
            if key in known:
                with problems.gather():
                    values[key] = read_entry(known[key].read, entry)
            else:
                hint = retired.get(key) or suggest(key, known, "it takes")
                problems.add(ConfigError(f"{kind} has no property {key!r}; {hint}", entry.origin))
    return values


def read_entry(read: Reader, entry: Entry) -> Any:
    try:
        return read(entry.value, entry.origin)
    except UnknownChoiceError as known:
        raise ConfigError(f"{entry.key} cannot be {entry.value!r}; {known}", entry.origin) from None
    except ValueError as rule:
        hint = "; a comment starts with '#'" if " //" in entry.value else ""
        raise ConfigError(f"{entry.key} {rule}, got {entry.value!r}{hint}", entry.origin) from None


def bind(cls: type[T], section: Section, kind: str) -> T:
    """Make an instance of `cls` from a section. `kind` is its name in error messages.

    A rule that spans several keys belongs in `__post_init__`, which raises PropertyError.
    """
    known = properties_of(cls)  # type: ignore[arg-type]
    with Problems() as problems:
        with problems.gather():
            values = read_values(cls, section, kind)
        missing = [key for key, field in known.items() if field.required and key not in section]
        # If a key is unknown, it is probably the missing one misspelled, and has been reported.
        if missing and section.entries.keys() <= known.keys():
            lines = " and ".join(f"'{key} = ...'" for key in missing)
            raise ConfigError(f"{kind} needs {', '.join(missing)}; add {lines}", section.origin)
    with located(section.origin):
        try:
            return cls(**values)
        except PropertyError as error:
            raise ConfigError(error.message, section.origin_of(error.key)) from None


def unbind(instance: Any, *, defaults: bool = False) -> dict[str, str]:
    """Return an instance's properties as text. Default values are included only on request."""
    return {
        key: to_text(value)
        for key, field in properties_of(type(instance)).items()  # type: ignore[arg-type]
        if (value := getattr(instance, key)) is not None
        and value != ()
        and (defaults or value != field.default)
    }
