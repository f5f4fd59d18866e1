"""What a model and its handles share: properties that are checked as they are set.

Each public object is a thin shell around a state object. nntrain's own modules work on the state
objects, so that none of what they need becomes a part of the public API.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, Self, TypeVar

from nntrain import forks
from nntrain.config import Section, entries_of, properties_of, to_text
from nntrain.config.binding import read_values
from nntrain.errors import ConfigError, Origin, StateError, suggest
from nntrain.network import auto


class Properties:
    """The state behind a `Configurable`: a section, and the rules for changing it."""

    noun: ClassVar[str]
    extra_keys: ClassVar[tuple[str, ...]] = ()
    lock: AbstractContextManager[Any] = forks.Lock()
    """A change reads the section and then writes it, so threads must take turns."""

    def __init__(self, section: Section) -> None:
        self.section, self.closed = section, False

    def schema_of(self, section: Section) -> tuple[type, str]:
        """Return the class whose fields are the properties, and its name for messages."""
        raise NotImplementedError

    def accept(self, section: Section) -> None:
        """Take a changed section whose entries are each valid, or raise and change nothing."""
        raise NotImplementedError

    def check_open(self) -> None:
        if self.closed:
            raise StateError(f"this {self.noun} is closed; make a new one")

    def changed(self, strings: Iterable[object], keywords: dict[str, object]) -> Section:
        """Return the section with these properties. A keyword of None removes its entry."""
        self.check_open()
        given = {key: value for key, value in keywords.items() if value is not None}
        entries = entries_of(strings, given, Origin(section=self.section.origin.section))
        removed = [key.lower() for key in keywords.keys() - given.keys()]
        for key in removed:
            self.check_key(key)
        changed = self.section.updated(entries).without(*removed)
        # Only the new entries are checked, so that a file's mistakes can be mended one by one.
        new = changed.without(*changed.entries.keys() - {"type", *(x.key for x in entries)})
        cls, kind = self.schema_of(new)
        automatic = (key for key in auto.KEYS if auto.is_auto(new, key))
        read_values(cls, new.without("type", "name", *automatic), kind)
        return changed

    def check_key(self, key: str) -> None:
        cls, kind = self.schema_of(self.section)
        if key not in (known := {*self.section.entries, *properties_of(cls), *self.extra_keys}):
            raise ConfigError(f"{kind} has no property {key!r}; {suggest(key, known, 'it takes')}")

    def close(self) -> None:
        self.closed = True


S = TypeVar("S", bound=Properties)


class Configurable(Generic[S]):
    """Something that has properties and can be closed."""

    _state: S

    def set_property(self, /, *properties: str, **keywords: object) -> None:
        """Set properties from `key=value | ...` strings and keywords. If one fails, none is set."""
        with self._state.lock:
            self._state.accept(self._state.changed(properties, keywords))

    @property
    def properties(self) -> dict[str, str]:
        """The text of every property that has a value, defaults included."""
        state = self._state
        state.check_open()
        defaults = {
            key: to_text(known.default)
            for key, known in properties_of(state.schema_of(state.section)[0]).items()
            if not known.required and known.default not in (None, ())
        }
        return defaults | {key: entry.value for key, entry in state.section.entries.items()}

    def get_property(self, key: str) -> str | None:
        """Return a property's text, or None if it has no value."""
        key, values = str(key).strip().lower(), self.properties
        self._state.check_key(key)
        return values.get(key)

    def close(self) -> None:
        """Free it and all that it owns. A second call does nothing."""
        self._state.close()

    def __enter__(self) -> Self:
        self._state.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def state_of(shell: Configurable[S]) -> S:
    """Return the state behind a model or a handle. This is for nntrain's own modules."""
    return shell._state
