"""The state behind handles: the parts that a model owns, and the description that they make up."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from nntrain.api.properties import Configurable, Properties, state_of
from nntrain.config import Name, Registry, Section
from nntrain.data import Dataset, sources
from nntrain.data.content import source_type
from nntrain.errors import ConfigError, Origin, Problems, StateError, suggest
from nntrain.layers import layers
from nntrain.network import ROLES, Description
from nntrain.network.description import RESERVED
from nntrain.optim import optimizers, schedulers


class Part(Properties):
    registry: ClassVar[Registry[Any]]
    owner: str | None = None
    """What it belongs to, as a message says it: "a model" or "an optimizer"."""
    frozen = False

    @classmethod
    def unowned(cls, handle: object) -> Self:
        """Return the part behind a handle that a user gave, if it is of this kind and free."""
        if not (isinstance(handle, Configurable) and isinstance(part := state_of(handle), cls)):
            maker = f"create_{cls.noun.replace(' ', '')}()"
            raise ConfigError(f"expected the result of {maker}, got {handle!r}")
        part.check_open()
        if part.owner:
            raise StateError(f"this {cls.noun} already belongs to {part.owner}; create another")
        return part

    def claim(self, previous: "Part | None" = None, owner: str = "a model") -> Self:
        """Give the part an owner. The `previous` part in its place becomes free again."""
        if previous:
            previous.owner = None
        self.owner = owner
        return self

    def schema_of(self, section: Section) -> tuple[type, str]:
        kind = self.registry.kind_of(section)
        return self.registry[kind], kind

    def check_changeable(self) -> None:
        self.check_open()
        if self.frozen:
            raise StateError(
                f"this {self.noun} is part of a compiled model; change it before compile()"
            )

    def accept(self, section: Section) -> None:
        self.check_changeable()
        self.section = self._with_name(section) if "name" in section else section

    def _with_name(self, section: Section) -> Section:
        raise ConfigError(f"a {self.noun} has no property 'name'; leave it out")

    def close(self) -> None:
        if self.owner:
            raise StateError(f"this {self.noun} belongs to {self.owner}; close that instead")
        super().close()

    def close_with_owner(self) -> None:
        self.owner = None
        self.close()


class LayerPart(Part):
    noun, registry, extra_keys = "layer", layers, ("name",)

    def _with_name(self, section: Section) -> Section:
        """Make the entry `name` the name of the section."""
        try:
            name = Name.parse(section.get("name"))
        except ValueError as rule:
            raise ConfigError(f"name {rule}, got {section.get('name')!r}") from None
        if self.owner and name != (own := self.section.name):
            raise StateError(f"the layer {own!r} is in a model, which knows it by that name")
        return (section if self.owner else _renamed(section, name)).without("name")


class SchedulerPart(Part):
    noun, registry = "scheduler", schedulers


class OptimizerPart(Part):
    noun, registry = "optimizer", optimizers
    scheduler: SchedulerPart | None = None

    def set_scheduler(self, scheduler: SchedulerPart) -> None:
        self.scheduler = scheduler.claim(self.scheduler, "an optimizer")

    def close(self) -> None:
        super().close()
        if self.scheduler:
            self.scheduler.close_with_owner()


class DatasetPart(Part):
    noun, registry = "data set", sources

    def __init__(self, section: Section, content: object = None) -> None:
        super().__init__(section)
        self.content = content
        """The arrays, frame or generator function of data that comes from Python."""

    def schema_of(self, section: Section) -> tuple[type, str]:
        if self.content is None:
            return super().schema_of(section)
        return source_type(self.content), "data from Python"

    def section_as(self, role: str) -> Section:
        """Return the section. One that was made in code gets the name that a file would give it."""
        if self.section.name:
            return self.section
        origin = Origin(section=ROLES[role])
        entries = (replace(entry, origin=origin) for entry in self.section.entries.values())
        return Section(ROLES[role], origin=origin).updated(entries)


class Parts:
    """The layers, the optimizer and the data sets of one model."""

    def __init__(self) -> None:
        self.layers: dict[str, LayerPart] = {}
        self.optimizer: OptimizerPart | None = None
        self.datasets: dict[str, DatasetPart] = {}
        self._stray_scheduler: Section | None = None  # A file may have one without an optimizer.
        self._opened: dict[str, Dataset] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}  # A copy opens its data for itself.

    def adopt(self, description: Description) -> None:
        """Make a part for each section of a file."""
        self.layers = {s.name: LayerPart(s.without("name")).claim() for s in description.layers}
        for role, section in description.datasets.items():
            self.datasets.setdefault(role, DatasetPart(section).claim())
        if description.optimizer:
            self.set_optimizer(OptimizerPart(description.optimizer))
        if self.optimizer and description.scheduler:
            self.optimizer.set_scheduler(SchedulerPart(description.scheduler))
        else:
            self._stray_scheduler = description.scheduler

    def add_layer(self, layer: LayerPart) -> None:
        if (name := layer.section.name) in self.layers or name in RESERVED:
            raise ConfigError(f"the name {name!r} is taken; give the layer another")
        if not name:
            kind = layer.section.get("type").lower()
            names = (f"{kind}{n}" for n in itertools.count(len(self.layers)))
            name = next(name for name in names if name not in self.layers)
            layer.section = _renamed(layer.section, name)
        self.layers[name] = layer.claim()

    def get_layer(self, name: str) -> LayerPart:
        if (key := str(name).lower()) not in self.layers:
            hint = suggest(key, self.layers, "it has")
            raise ConfigError(f"the model has no layer {name!r}; {hint}")
        return self.layers[key]

    def set_optimizer(self, optimizer: OptimizerPart) -> None:
        self.optimizer = optimizer.claim(self.optimizer)

    def set_datasets(self, parts: Mapping[str, DatasetPart]) -> None:
        if len(set(parts.values())) < len(parts):
            raise ConfigError("one data set cannot have two roles; create one for each")
        for role, part in parts.items():
            if part.content is not None:
                Dataset(part.section_as(role), part.content)  # This checks the content.
        for role, part in parts.items():
            self.datasets[role] = part.claim(self.datasets.get(role))
            self._opened.pop(role, None)

    def open_datasets(self) -> dict[str, Dataset]:
        """Return them by role. Each stays the same object until it changes, so it is read once."""
        changed = [
            (role, part)
            for role, part in self.datasets.items()
            if role not in self._opened or self._opened[role].section != part.section_as(role)
        ]
        if changed:
            with Problems() as problems:
                for role, part in changed:
                    with problems.gather():
                        self._opened[role] = Dataset(part.section_as(role), part.content)
        return dict(self._opened)

    def describe(self, model: Section) -> Description:
        scheduler = self.optimizer and self.optimizer.scheduler
        return Description(
            model,
            tuple(layer.section for layer in self.layers.values()),
            self.optimizer.section if self.optimizer else None,
            scheduler.section if scheduler else self._stray_scheduler,
            {role: x.section_as(role) for role, x in self.datasets.items() if x.content is None},
        )

    def freeze(self, resolved: Description) -> None:
        """Fix all parts but the data sets, and fill in the sizes that were `auto`."""
        for section in resolved.layers:
            self.layers[section.name].section = section
        scheduler = self.optimizer and self.optimizer.scheduler
        for part in filter(None, [*self.layers.values(), self.optimizer, scheduler]):
            part.frozen = True

    def close(self) -> None:
        for part in filter(None, [*self.layers.values(), *self.datasets.values(), self.optimizer]):
            part.close_with_owner()
        self._opened.clear()


def _renamed(section: Section, name: str) -> Section:
    values = {key: entry.value for key, entry in section.entries.items()}
    return Section.of(name, **values)
