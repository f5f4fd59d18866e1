"""Looks up classes by the value of a `type` key."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

from nntrain.config import plugins
from nntrain.config.binding import bind, properties_of, read_values
from nntrain.config.properties import Section
from nntrain.errors import ConfigError, suggest

T = TypeVar("T")
C = TypeVar("C", bound=type)


class Registry(Mapping[str, type[T]], Generic[T]):
    """The layers, optimizers, schedulers or data sources that a section can name.

    `modules` register the built-in types. Defining a dataclass takes a millisecond or more, so they
    are imported one by one until the requested type is found. List the most used ones first.
    """

    def __init__(
        self, noun: str, base: type[T], default: str = "", modules: Sequence[str] = ()
    ) -> None:
        self.noun, self.base, self.default, self._modules = noun, base, default, modules
        self.retired: dict[str, str] = {}
        """Maps the type names of other tools to what the user should write instead."""
        self._classes: dict[str, type[T]] = {}

    def register(self, name: str) -> Callable[[C], C]:
        """A decorator that makes a frozen dataclass available as `type = name`."""

        def decorate(cls: C) -> C:
            if not (issubclass(cls, self.base) and "__dataclass_fields__" in vars(cls)):
                raise ConfigError(
                    f"the {self.noun} {name!r} must be a subclass of {self.base.__name__}, with "
                    "@dataclass(frozen=True, kw_only=True) under its @register line"
                )
            if not cls.__module__.startswith("nntrain."):
                self._import()
                _check_fields(cls, f"the {self.noun} {name!r}")
            # Running a notebook's cell again redefines the same class, which is allowed.
            if _full_name(self._classes.get(name.lower(), cls)) != _full_name(cls):
                raise ConfigError(f"a {self.noun} named {name!r} exists; choose another name")
            self._classes[name.lower()] = cls
            return cast(C, cls)

        return decorate

    def _import(self, until: str | None = None) -> dict[str, type[T]]:
        for module in self._modules:
            if until in self._classes:
                break
            importlib.import_module(module)
        return self._classes

    def __getitem__(self, name: str) -> type[T]:
        return self._import(until=name)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._import())

    def __len__(self) -> int:
        return len(self._import())

    def __bool__(self) -> bool:
        return True

    def knows(self, name: str) -> bool:
        """Whether there is such a type, among ours or those of installed plug-ins."""
        if name.lower() not in self:
            plugins.load_installed()
        return name.lower() in self

    def kind_of(self, section: Section) -> str:
        """Return the registered name of a section's `type`, or raise if there is none."""
        typed = section.get("type", self.default)
        if not typed:
            message = f"a {self.noun} needs 'type = ...'; {suggest(section.name, self)}"
            raise ConfigError(message, section.origin)
        if not self.knows(typed):
            hint = self.retired.get(typed.lower()) or suggest(typed, self)
            if typed.lower() not in self.retired and not hint.endswith("?"):
                hint += "; for one of your own, add --plugin FILE"
            message = f"type = {typed} is no {self.noun} that nntrain knows; {hint}"
            raise ConfigError(message, section.origin_of("type"))
        return typed.lower()

    def check(self, section: Section) -> dict[str, Any]:
        """Check and return the values that a section has. Required keys may still be missing."""
        kind = self.kind_of(section)
        return read_values(self[kind], section.without("type"), kind)

    def create(self, section: Section) -> T:
        kind = self.kind_of(section)
        return bind(self[kind], section.without("type"), kind)


def _check_fields(cls: type, what: str) -> None:
    try:
        properties_of(cls)
    except TypeError as error:
        raise ConfigError(f"{what}: {error}; use bool, int, float, str or a tuple") from None


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
