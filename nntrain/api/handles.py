"""The public objects for layers, optimizers, schedulers and data sets."""

from collections.abc import Iterable
from typing import Any, TypeVar

from nntrain.api.parts import DatasetPart, LayerPart, OptimizerPart, Part, SchedulerPart
from nntrain.api.properties import Configurable
from nntrain.config import Section
from nntrain.errors import ConfigError, Origin

P = TypeVar("P", bound=Part)


class Handle(Configurable[P]):
    """A part of a model. It has one owner at most, which closes it."""

    def __init__(self, part: P) -> None:
        self._state = part

    def __repr__(self) -> str:
        entries = self._state.section.entries.items()
        return f"<{self._state.noun} {' | '.join(f'{key}={x.value}' for key, x in entries)}>"


class LayerHandle(Handle[LayerPart]):
    @property
    def name(self) -> str:
        """It is empty until one is set, or a model names the layer by its type and a number."""
        return self._state.section.name

    @property
    def properties(self) -> dict[str, str]:
        return super().properties | ({"name": self.name} if self.name else {})


class SchedulerHandle(Handle[SchedulerPart]):
    pass


class OptimizerHandle(Handle[OptimizerPart]):
    def set_lr_scheduler(self, scheduler: SchedulerHandle) -> None:
        """Take ownership of the scheduler, and release the previous one."""
        with self._state.lock:
            self._state.check_changeable()
            self._state.set_scheduler(SchedulerPart.unowned(scheduler))


class DatasetHandle(Handle[DatasetPart]):
    pass


H = TypeVar("H", bound=Handle[Any])


def _part(cls: type[P], section: str, kind: object) -> P:
    if not isinstance(kind, str) or not kind.strip():
        raise ConfigError(f"the type of a {cls.noun} is a name, got {kind!r}")
    return cls(Section.of(section, Origin(section=section or None), type=kind.strip()))


def _configured(handle: H, properties: Iterable[str], keywords: dict[str, object]) -> H:
    handle.set_property(*properties, **keywords)
    return handle


def create_layer(type: str, /, *properties: str, **keywords: object) -> LayerHandle:
    """Make a layer, such as `create_layer("fully_connected", "name=out | unit=10")`."""
    return _configured(LayerHandle(_part(LayerPart, "", type)), properties, keywords)


def create_optimizer(type: str, /, *properties: str, **keywords: object) -> OptimizerHandle:
    """Make an optimizer, such as `create_optimizer("adam", beta1=0.9)`."""
    part = _part(OptimizerPart, "Optimizer", type)
    return _configured(OptimizerHandle(part), properties, keywords)


def create_scheduler(type: str, /, *properties: str, **keywords: object) -> SchedulerHandle:
    """Make a scheduler, such as `create_scheduler("constant", learning_rate=0.01)`."""
    part = _part(SchedulerPart, "LearningRateScheduler", type)
    return _configured(SchedulerHandle(part), properties, keywords)


def create_dataset(
    source: object,
    /,
    *properties: str,
    **keywords: object,
) -> DatasetHandle:
    """Make a data set from a type such as `"file"`, arrays `(x, y)`, a frame or a generator.

    A pandas or Polars frame takes the keys of a table, such as `label`.
    A generator function is called anew for each epoch, and yields `(x, y)` for a sample or a batch.
    """
    if source is None:
        raise ConfigError("a data set needs a type, arrays (x, y), a frame or a generator function")
    if isinstance(source, str):
        part = _part(DatasetPart, "", source)
    else:
        part = DatasetPart(Section(""), source)
    return _configured(DatasetHandle(part), properties, keywords)
