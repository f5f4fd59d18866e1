"""The handles that a model owns, and the description that they add up to."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from nntrain.api.handles import (
    Configurable,
    DatasetHandle,
    Handle,
    LayerHandle,
    OptimizerHandle,
    SchedulerHandle,
    create_dataset,
)
from nntrain.config import Section
from nntrain.data import Dataset
from nntrain.errors import ConfigError, Origin, Problems, suggest
from nntrain.network import ROLES, Description
from nntrain.network.description import RESERVED


class Parts:
    def __init__(self, owner: Configurable) -> None:
        self._owner = owner
        self.layers: dict[str, LayerHandle] = {}
        self.optimizer: OptimizerHandle | None = None
        self.datasets: dict[str, DatasetHandle] = {}
        self._stray_scheduler: Section | None = None  # Of a file that has no optimizer.
        self._opened: dict[str, Dataset] = {}

    def adopt(self, description: Description) -> None:
        """Make a handle for each section of a file."""
        self.layers = {
            section.name: LayerHandle(section.without("name")) for section in description.layers
        }
        self.datasets |= {
            role: DatasetHandle(s)
            for role, s in description.datasets.items()
            if role not in self.datasets
        }
        if description.optimizer:
            self.optimizer = OptimizerHandle(description.optimizer)
        for handle in self._handles():
            handle._owner = self._owner
        if self.optimizer and description.scheduler:
            self.optimizer.set_lr_scheduler(SchedulerHandle(description.scheduler))
        else:
            self._stray_scheduler = description.scheduler

    def _handles(self) -> Iterator[Handle]:
        yield from (*self.layers.values(), *self.datasets.values(), *filter(None, [self.optimizer]))

    def add_layer(self, layer: LayerHandle) -> None:
        LayerHandle._check_free(layer)
        if layer.name in self.layers or layer.name in RESERVED:
            raise ConfigError(f"the name {layer.name!r} is taken; give the layer another")
        if not layer.name:
            names = (
                f"{layer._section.get('type').lower()}{n}"
                for n in itertools.count(len(self.layers))
            )
            layer._rename(next(name for name in names if name not in self.layers))
        self.layers[layer.name], layer._owner = layer, self._owner

    def get_layer(self, name: str) -> LayerHandle:
        if (key := str(name).lower()) not in self.layers:
            raise ConfigError(
                f"the model has no layer {name!r}; {suggest(key, self.layers, 'it has')}"
            )
        return self.layers[key]

    def set_optimizer(self, optimizer: OptimizerHandle) -> None:
        OptimizerHandle._check_free(optimizer)
        if self.optimizer:
            self.optimizer._owner = None
        self.optimizer, optimizer._owner = optimizer, self._owner

    def set_datasets(self, given: Mapping[str, object]) -> None:
        handles: dict[str, DatasetHandle] = {}
        for role, data in given.items():
            handle = data if isinstance(data, Configurable) else create_dataset(data)  # type: ignore[arg-type]
            DatasetHandle._check_free(handle)
            assert isinstance(handle, DatasetHandle)
            if handle in handles.values():
                raise ConfigError("one data set cannot have two roles; create one for each")
            if handle._content is not None:
                Dataset(_in_role(handle._section, role), handle._content)
            handles[role] = handle
        for role, handle in handles.items():
            if role in self.datasets:
                self.datasets[role]._owner = None
            self.datasets[role], handle._owner = handle, self._owner
            self._opened.pop(role, None)

    def open_datasets(self) -> dict[str, Dataset]:
        """By role. A set stays the same object until its handle changes, so it is read once."""
        with Problems() as problems:
            for role, handle in self.datasets.items():
                section = _in_role(handle._section, role)
                if role not in self._opened or self._opened[role].section != section:
                    with problems.gather():
                        self._opened[role] = Dataset(section, handle._content)
        return dict(self._opened)

    def describe(self, model: Section) -> Description:
        scheduler = self.optimizer and self.optimizer._scheduler
        return Description(
            model,
            tuple(layer._section for layer in self.layers.values()),
            self.optimizer._section if self.optimizer else None,
            scheduler._section if scheduler else self._stray_scheduler,
            {
                role: _in_role(h._section, role)
                for role, h in self.datasets.items()
                if h._content is None
            },
        )

    def freeze(self, resolved: Description) -> None:
        """Fix all but the data, with the sizes that stood as `auto`."""
        for section in resolved.layers:
            self.layers[section.name]._section = section
        for handle in (
            *self.layers.values(),
            self.optimizer,
            self.optimizer and self.optimizer._scheduler,
        ):
            if handle:
                handle._frozen = True

    def close(self) -> None:
        for handle in self._handles():
            handle._close_with_owner()
        self._opened.clear()


def _in_role(section: Section, role: str) -> Section:
    """A section made in code, under the name that it would have in a file."""
    if section.name:
        return section
    origin = Origin(section=ROLES[role])
    return Section(ROLES[role], origin=origin).updated(
        replace(e, origin=origin) for e in section.entries.values()
    )
