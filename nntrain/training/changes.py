"""What has changed since a checkpoint, and whether the run can still be resumed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.config import properties_of, to_text
from nntrain.config.binding import read_values
from nntrain.data import Feed
from nntrain.network import ROLES, Description, Settings
from nntrain.training.loop import fingerprints

_IGNORED_KEYS = ("save_path", "save_best_path", "checkpoint", "tensorboard", "weights", "plugins")
_CHANGEABLE_SECTIONS = ("Model", "Optimizer", "LearningRateScheduler", "test_set")


class Change(NamedTuple):
    section: str
    key: str
    """It is empty if the whole section was added or removed."""
    old: str | None
    new: str | None

    def __str__(self) -> str:
        if not self.key:
            return f"[{self.section}] is {'gone' if self.new is None else 'new'}"
        return f"[{self.section}] {self.key} was {self.old or 'unset'}, is {self.new or 'unset'}"

    @property
    def is_fatal(self) -> bool:
        """Whether the model or its data is no longer the same, so that the run cannot resume."""
        if self.section == "Model":
            return self.key in Settings.structural
        if self.section == "Optimizer":
            return self.key in ("", "type")
        return self.section not in _CHANGEABLE_SECTIONS and self.key != "buffer_size"


def changes(old: Description, new: Description) -> list[Change]:
    before, after = _values(old), _values(new)
    found = list(_compare(before, after))
    if not found and (order := [s.name for s in old.layers]) != [s.name for s in new.layers]:
        found.append(Change("the layers", "order", ", ".join(order), "another"))
    return found


def data_changes(
    stored: Mapping[str, Mapping[str, str]], feeds: Mapping[str, Feed]
) -> list[Change]:
    before = {ROLES[role]: facts for role, facts in stored.items()}
    after = {ROLES[role]: facts for role, facts in fingerprints(feeds).items()}
    return list(_compare(before, after))


def _compare(
    before: Mapping[str, Mapping[str, str]], after: Mapping[str, Mapping[str, str]]
) -> Iterator[Change]:
    for name in {**before, **after}:
        if name not in before or name not in after:
            yield Change(
                name, "", name if name in before else None, name if name in after else None
            )
            continue
        old, new = before[name], after[name]
        keys = ["type"] if old.get("type") != new.get("type") else {**old, **new}
        yield from (
            Change(name, k, old.get(k), new.get(k)) for k in keys if old.get(k) != new.get(k)
        )


def _values(description: Description) -> dict[str, dict[str, str]]:
    """Spell every value canonically, defaults included. Paths are left out, as data may move."""
    sections = {}
    for name, section, registry in description.parts():
        kind = registry.kind_of(section) if registry else "the model"
        cls: Any = registry[kind] if registry else Settings
        values = {key: p.default for key, p in properties_of(cls).items() if not p.required}
        values |= read_values(cls, section.without("type", "name"), kind) | {"type": kind}
        sections[name] = {
            key: to_text(value)
            for key, value in values.items()
            if not (
                value in (None, ()) or _is_path(value) or (not registry and key in _IGNORED_KEYS)
            )
        }
    return sections


def _is_path(value: object) -> bool:
    return isinstance(value, Path) or (type(value) is tuple and any(map(_is_path, value)))
