"""Layers, optimizers, schedulers and data sets, as things to set properties on."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from nntrain.config import Name, Registry, Section, entries_of, properties_of, to_text
from nntrain.config.binding import read_values
from nntrain.data import Source, sources
from nntrain.data.source import Augmented
from nntrain.errors import ConfigError, Origin, StateError, suggest
from nntrain.layers import layers
from nntrain.network import auto
from nntrain.optim import optimizers, schedulers

_CHANGING = threading.RLock()
"""A change reads a handle, then writes it, and two threads must not lose one of theirs."""


class Configurable:
    """Something with properties, which can be closed."""

    _noun: ClassVar[str]
    _extra_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, section: Section) -> None:
        self._section, self._closed = section, False

    def _schema(self, section: Section) -> tuple[type, str]:
        """The class whose fields are the properties, and its name in messages."""
        raise NotImplementedError

    def _accept(self, section: Section) -> None:
        """Take a changed section whose entries are each valid, or raise and change nothing."""
        self._section = section

    def _check_open(self) -> None:
        if self._closed:
            raise StateError(f"this {self._noun} is closed; make a new one")

    def _values(self, section: Section) -> dict[str, Any]:
        cls, kind = self._schema(section)
        unread = ["type", "name", *(key for key in auto.KEYS if auto.is_auto(section, key))]
        return read_values(cls, section.without(*unread), kind)

    def _with(self, strings: Iterable[object], keywords: dict[str, object]) -> Section:
        self._check_open()
        given = {key: value for key, value in keywords.items() if value is not None}
        entries = entries_of(strings, given, Origin(section=self._section.origin.section))
        removed = [key.lower() for key in keywords.keys() - given.keys()]
        for key in removed:
            self.get_property(key)  # It refuses an unknown key.
        changed = self._section.updated(entries).without(*removed)
        # Only the new entries are checked, so that a file's mistakes can be mended one by one.
        others = changed.entries.keys() - {"type", *(entry.key for entry in entries)}
        self._values(changed.without(*others))
        return changed

    def set_property(self, /, *properties: str, **keywords: object) -> None:
        """Set properties from `key=value | ...` strings and keywords. A failure sets none."""
        self._accept(self._with(properties, keywords))

    @property
    def properties(self) -> dict[str, str]:
        """The text of every property that has a value, defaults included."""
        self._check_open()
        defaults = {
            key: to_text(known.default)
            for key, known in properties_of(self._schema(self._section)[0]).items()
            if not known.required and known.default not in (None, ())
        }
        return defaults | {key: entry.value for key, entry in self._section.entries.items()}

    def get_property(self, key: str) -> str | None:
        """A property's text, or None if it has no value."""
        key, values = str(key).strip().lower(), self.properties
        cls, kind = self._schema(self._section)
        if key not in (known := {*values, *properties_of(cls), *self._extra_keys}):
            raise ConfigError(f"{kind} has no property {key!r}; {suggest(key, known, 'it takes')}")
        return values.get(key)

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Handle(Configurable):
    """A part of a model. It has one owner at most, which closes it."""

    _registry: ClassVar[Registry[Any]]

    def __init__(self, section: Section) -> None:
        super().__init__(section)
        self._owner: Configurable | None = None
        self._frozen = False

    def __repr__(self) -> str:
        entries = " | ".join(f"{key}={entry.value}" for key, entry in self._section.entries.items())
        return f"<{self._noun} {entries}>"

    def set_property(self, /, *properties: str, **keywords: object) -> None:
        """Set properties from `key=value | ...` strings and keywords. A failure sets none."""
        with _CHANGING:
            super().set_property(*properties, **keywords)

    def _schema(self, section: Section) -> tuple[type, str]:
        kind = self._registry.kind_of(section)
        return self._registry[kind], kind

    def _check_changeable(self) -> None:
        self._check_open()
        if self._frozen:
            raise StateError(
                f"this {self._noun} is part of a compiled model; change it before compile()"
            )

    def _accept(self, section: Section) -> None:
        self._check_changeable()
        if "name" in section and not isinstance(self, LayerHandle):
            raise ConfigError(f"a {self._noun} has no property 'name'; leave it out")
        super()._accept(section)

    @classmethod
    def _check_free(cls, handle: object) -> None:
        if not isinstance(handle, cls):
            raise ConfigError(
                f"expected the result of create_{cls._noun.replace(' ', '')}(), got {handle!r}"
            )
        handle._check_open()
        if handle._owner:
            raise StateError(
                f"this {cls._noun} already belongs to {_a(handle._owner)}; create another"
            )

    def close(self) -> None:
        if self._owner:
            raise StateError(f"this {self._noun} belongs to {_a(self._owner)}; close that instead")
        super().close()

    def _close_with_owner(self) -> None:
        self._owner = None
        self.close()


def _a(owner: Configurable) -> str:
    return f"{'an' if owner._noun[0] in 'aeiou' else 'a'} {owner._noun}"


class LayerHandle(Handle):
    _noun, _registry, _extra_keys = "layer", layers, ("name",)

    @property
    def name(self) -> str:
        """Empty until it is given one, or a model gives it its type and a number."""
        return self._section.name

    @property
    def properties(self) -> dict[str, str]:
        return super().properties | ({"name": self.name} if self.name else {})

    def _accept(self, section: Section) -> None:
        self._check_changeable()
        if "name" in section:
            try:
                name = Name.parse(section.get("name"))
            except ValueError as rule:
                raise ConfigError(f"name {rule}, got {section.get('name')!r}") from None
            if self._owner and name != self.name:
                raise StateError(
                    f"the layer {self.name!r} is in a model, which knows it by that name"
                )
            section = section if self._owner else _named(section, name)
        super()._accept(section.without("name"))

    def _rename(self, name: str) -> None:
        self._section = _named(self._section, name)


def _named(section: Section, name: str) -> Section:
    values = {key: entry.value for key, entry in section.entries.items()}
    return Section.of(name, **values)


class SchedulerHandle(Handle):
    _noun, _registry = "scheduler", schedulers


class OptimizerHandle(Handle):
    _noun, _registry = "optimizer", optimizers
    _scheduler: SchedulerHandle | None = None

    def set_lr_scheduler(self, scheduler: SchedulerHandle) -> None:
        """Take the scheduler over, and release the one before."""
        with _CHANGING:
            self._check_changeable()
            SchedulerHandle._check_free(scheduler)
            if self._scheduler:
                self._scheduler._owner = None
            self._scheduler, scheduler._owner = scheduler, self

    def close(self) -> None:
        super().close()
        if self._scheduler:
            self._scheduler._close_with_owner()


class DatasetHandle(Handle):
    _noun, _registry = "data set", sources

    def __init__(self, section: Section, content: object = None) -> None:
        super().__init__(section)
        self._content = content

    def _schema(self, section: Section) -> tuple[type, str]:
        if self._content is None:
            return super()._schema(section)
        return Source if callable(self._content) else Augmented, "data from Python"


def _create(cls: Any, section: str, type: object, /, *properties: str, **keywords: object) -> Any:
    if not isinstance(type, str) or not type.strip():
        raise ConfigError(f"the type of a {cls._noun} is a name, got {type!r}")
    handle = cls(Section.of(section, Origin(section=section or None), type=type.strip()))
    handle.set_property(*properties, **keywords)
    return handle


def create_layer(type: str, /, *properties: str, **keywords: object) -> LayerHandle:
    """A layer, such as `create_layer("fully_connected", "name=out | unit=10")`."""
    return _create(LayerHandle, "", type, *properties, **keywords)


def create_optimizer(type: str, /, *properties: str, **keywords: object) -> OptimizerHandle:
    """An optimizer, such as `create_optimizer("adam", beta1=0.9)`."""
    return _create(OptimizerHandle, "Optimizer", type, *properties, **keywords)


def create_scheduler(type: str, /, *properties: str, **keywords: object) -> SchedulerHandle:
    """A learning rate scheduler, such as `create_scheduler("constant", learning_rate=0.01)`."""
    return _create(SchedulerHandle, "LearningRateScheduler", type, *properties, **keywords)


def create_dataset(
    source: str | tuple[object, object] | Callable[[], Iterable[Any]],
    /,
    *properties: str,
    **keywords: object,
) -> DatasetHandle:
    """A data set: of a type such as `"file"`, of arrays `(x, y)`, or of a generator function.

    The function is called anew for each epoch, and yields `(x, y)` for one sample or one batch.
    """
    if isinstance(source, str):
        return _create(DatasetHandle, "", source, *properties, **keywords)
    if source is None:
        raise ConfigError("a data set needs a type, arrays (x, y) or a generator function")
    handle = DatasetHandle(Section(""), source)
    handle.set_property(*properties, **keywords)
    return handle
