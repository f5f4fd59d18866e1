"""A model as its user described it: sections of entries, not yet checked."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from nntrain.config import Registry, Section, parse_properties, properties_of, to_text
from nntrain.config.binding import read_values
from nntrain.data import sources
from nntrain.errors import ConfigError, Origin, located, suggest
from nntrain.layers import Layer, layers
from nntrain.network.legacy import modernize
from nntrain.network.patterns import changed, is_pattern, matching, set_by_pattern
from nntrain.network.settings import Settings
from nntrain.optim import optimizers, schedulers

ROLES = {"train": "train_set", "valid": "valid_set", "test": "test_set"}
"""Maps the role of each data set to the name of its section."""

RESERVED = {
    "model": "Model",
    "optimizer": "Optimizer",
    "learningratescheduler": "LearningRateScheduler",
    **{name: name for name in ROLES.values()},
    "dataset": "DataSet",
}
"""The sections that are not layers, and their usual spelling."""

_REGISTRIES: dict[str, Registry[Any]] = {
    "optimizer": optimizers,
    "learningratescheduler": schedulers,
    **dict.fromkeys(ROLES.values(), sources),
}

MAX_LAYERS = 100_000


@dataclass(frozen=True)
class Description:
    model: Section = field(default_factory=lambda: Section.of("Model"))
    layers: tuple[Section, ...] = ()
    optimizer: Section | None = None
    scheduler: Section | None = None
    datasets: Mapping[str, Section] = field(default_factory=dict)
    """Each data set is stored under its role, which is a key of `ROLES`."""

    @classmethod
    def of(cls, sections: Iterable[Section], origin: Origin) -> Self:
        """Sort a file's sections by what they describe."""
        named = modernize({section.name.lower(): section for section in sections})
        return cls(
            named.get("model", Section("model", origin=origin)),
            tuple(section for name, section in named.items() if name not in RESERVED),
            named.get("optimizer"),
            named.get("learningratescheduler"),
            {role: named[name] for role, name in ROLES.items() if name in named},
        )

    def parts(self) -> Iterator[tuple[str, Section, Registry[Any] | None]]:
        """Yield each section, with its name in a file and the registry of its `type`."""
        yield "Model", self.model, None
        if self.optimizer:
            yield "Optimizer", self.optimizer, optimizers
        if self.scheduler:
            yield "LearningRateScheduler", self.scheduler, schedulers
        yield from ((ROLES[role], section, sources) for role, section in self.datasets.items())
        yield from ((section.name, section, layers) for section in self.layers)

    def sections(self) -> list[Section]:
        return [replace(section, name=name) for name, section, _ in self.parts()]

    def overridden(self, assignments: Iterable[str], source: str = "--set") -> "Description":
        """Return a copy with each `SECTION.KEY=VALUE` applied."""
        sections = override(self.sections(), assignments, source)
        return self.of(sections, self.model.origin)

    def canonical(self, folder: Path | None) -> list[Section]:
        """Return the sections with all values in their standard spelling, to save in `folder`.

        Paths are relative where they lie under that folder, and otherwise absolute.
        """
        return [
            Section.of(name, **_canonical(section, registry, folder))
            for name, section, registry in self.parts()
        ]


def check_not_reserved(section: Section) -> None:
    """Report a misnamed reserved section, such as `[Modle]`, rather than an invalid layer."""
    kind = section.get("type").lower()
    if kind in layers:
        return
    by_type = [name for name, kinds in _REGISTRIES.items() if kind in kinds]
    meant = difflib.get_close_matches(section.name, RESERVED.keys() - {"dataset"}, 1, 0.75)
    if not kind and section.entries.keys() & {"epochs", "batch_size", "loss"}:
        meant = ["model"]
    if meant or by_type:
        names = " or ".join(f"[{RESERVED[name]}]" for name in meant or by_type)
        raise ConfigError(f"this is no layer; did you mean to call it {names}?", section.origin)


def _schema_of(section: Section) -> type | None:
    """The class whose fields are a section's keys, if its type is known."""
    registry = _REGISTRIES.get(section.name, layers)
    kind = section.get("type", registry.default).lower()
    return Settings if section.name == "model" else registry.get(kind)


def check_entries(section: Section) -> None:
    """Check each entry by itself, as far as that is possible before the model is put together."""
    if (cls := _schema_of(section)) and not section.name.startswith("_"):
        values = {key: entry.value.lower() for key, entry in section.entries.items()}
        unknown = [key for key, value in values.items() if value == "auto" or "${" in value]
        kind = "the model" if cls is Settings else values.get("type", section.name)
        read_values(cls, section.without("type", "name", "if", *unknown), kind)


def takes_as_typed(section: Section, key: str) -> bool:
    """Whether a value may be valid as it stands, as any path or name of a column is."""
    entry, known = section.entries[key], properties_of(_schema_of(section) or Layer).get(key)
    try:
        return key != "if" and (known is None or known.read(entry.value, entry.origin) is not None)
    except ValueError:
        return False


def check_layer_count(count: int, origin: Origin) -> None:
    if count > MAX_LAYERS:
        message = f"a model may have {MAX_LAYERS:,} layers at most, and this has {count:,} or more"
        raise ConfigError(f"{message}; leave some out", origin)


def override(
    sections: Iterable[Section], assignments: Iterable[str], source: str = "--set"
) -> list[Section]:
    """Apply each `SECTION.KEY=VALUE`, where SECTION may be a pattern for layers.

    A missing section is created only if it is reserved.
    """
    named = {section.name.lower(): section for section in sections}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        typed, _, key = target.strip().rpartition(".")
        if not (typed and equals):
            message = f"expected SECTION.KEY=VALUE, such as Model.epochs=5, got {assignment!r}"
            raise ConfigError(message, Origin(source))
        name, origin = typed.lower(), Origin(source, section=typed)
        if is_pattern(name):
            with located(origin):
                names = matching(name, [each for each in named if each not in RESERVED])
            for entry in parse_properties(f"{key}={value}", origin):
                set_by_pattern(named, names, entry)
            continue
        if name not in named and name not in RESERVED:
            hint = suggest(name, {*named, *RESERVED} - {"dataset"})
            raise ConfigError(f"there is no such section; {hint}", origin)
        section = named.get(name) or Section(name, origin=origin)
        named[name] = changed(section, parse_properties(f"{key}={value}", origin))
    return list(named.values())


def target_of(assignment: str) -> str:
    """Return the name of the section that a `SECTION.KEY=VALUE` changes."""
    return assignment.partition("=")[0].strip().rpartition(".")[0].lower()


def _canonical(
    section: Section, registry: Registry[Any] | None, folder: Path | None
) -> dict[str, str]:
    def relocate(value: object) -> object:
        if isinstance(value, Path):
            path, base = Path(os.path.abspath(value)), folder and os.path.abspath(folder)  # noqa: PTH100
            is_inside = base and path.is_relative_to(base)
            return (path.relative_to(str(base)) if is_inside else path).as_posix()
        return tuple(map(relocate, value)) if type(value) is tuple else value

    # A model from Windows keeps the paths of its data, although they cannot be opened here.
    entries = section.entries.items() if registry is sources and os.name != "nt" else ()
    foreign = {key: x.value for key, x in entries if re.match(r'"?[A-Za-z]:[\\/]', x.value)}
    section = section.with_values(**dict.fromkeys(foreign, "."))
    if registry is None:
        values = read_values(Settings, section, "the model")
    else:
        values = {"type": registry.kind_of(section), **registry.check(section.without("name"))}
    return {key: to_text(relocate(value)) for key, value in values.items()} | foreign
