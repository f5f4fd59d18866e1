"""An architecture's INI file: the layers for a checkpoint's options, and its weights' names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, Self

from nntrain.config import Section, bind, read_ini
from nntrain.errors import FormatError, Origin, suggest
from nntrain.formats import blocks
from nntrain.formats.by_name import torch_name
from nntrain.interop.hub.folder import CONFIG
from nntrain.network import Description, Network

OWN_FILE = "architecture.ini"
"""In a checkpoint's folder, this file takes the place of ours."""

_FOLDER = Path(__file__).with_name("architectures")


@dataclass(frozen=True, kw_only=True)
class Family:
    """The section `[_checkpoint]`."""

    model_type: tuple[str, ...] = ()
    """The values of `model_type`, or of timm's `architecture`, that it describes."""
    prefix: str = ""
    """What the base model's tensors start with in a class that has a head."""
    matrices: Literal["outputs_first", "inputs_first"] = "outputs_first"
    """How the weights of fully connected layers are stored."""
    ignore: tuple[str, ...] = ()
    """Patterns for tensors that are constants, or copies of others."""
    keep: tuple[str, ...] = ()
    """Patterns for tensors that the layers may not use, and that a tuned copy keeps."""


class Architecture:
    def __init__(self, path: Path, options: Mapping[str, str]) -> None:
        self._path, self._options = path, options
        self._profile = options.get("model_type")
        sections = read_ini(path, self._profile, needs_profile=False, templates=True)
        self._sections = {section.name: section for section in sections}
        self.family = bind(Family, self._section("_checkpoint"), "[_checkpoint]")
        self.tasks = self._lists("_tasks")
        """For each task, the library's classes that do it. The first task has no head."""
        self._rules = {
            re.compile("(.*)".join(map(re.escape, pattern.split("*")))): names
            for pattern, names in self._lists("_weights").items()
        }

    @classmethod
    def packaged(cls, options: Mapping[str, str]) -> Iterator[Self]:
        return (cls(path, options) for path in sorted(_FOLDER.glob("*.ini")))

    @classmethod
    def find(cls, folder: Path, options: Mapping[str, str]) -> Self:
        if (folder / OWN_FILE).exists():
            return cls(folder / OWN_FILE, options)
        kind, known = options.get("model_type", ""), list[str]()
        for found in cls.packaged(options):
            if kind in found.family.model_type:
                return found
            known += found.family.model_type
        raise FormatError(
            f"its architecture {kind!r} is unknown; nntrain has {', '.join(known)}. For another, "
            f"put an {OWN_FILE} into the checkpoint's folder, as those in {_FOLDER}"
        )

    def _section(self, name: str) -> Section:
        return self._sections.get(name) or Section(name, origin=Origin(str(self._path)))

    def _lists(self, name: str) -> dict[str, list[str]]:
        entries = self._section(name).entries.values()
        return {entry.key: [item.strip() for item in entry.value.split(",")] for entry in entries}

    def check_options(self) -> None:
        for key, allowed in self._lists("_supported").items():
            if (value := self._options.get(key, allowed[0])).lower() not in allowed:
                only = " or ".join(allowed)
                raise FormatError(f"its option {key} = {value} is not supported, only {only}")

    @property
    def own_task(self) -> str | None:
        """The task of the class that the checkpoint was saved from, if that class is known."""
        stated = self._options.get("architectures", "").partition(",")[0]
        tasks = (task for task, classes in self.tasks.items() if stated in classes or not stated)
        return next(tasks, None) if self.tasks else "base"

    def has_head(self, task: str) -> bool:
        return task != next(iter(self.tasks), task)

    def unknown_class(self) -> FormatError:
        stated = self._options.get("architectures", "")
        known = [name for classes in self.tasks.values() for name in classes]
        return FormatError(
            f"the class {stated} in its {CONFIG} is not supported, only {', '.join(known)}; "
            "use it as a backbone, with an output_layer"
        )

    def describe(self, task: str, **changes: object) -> Description:
        """The layers for a task. `changes` replace options of the checkpoint."""
        given = {key: value.replace("$", "$$") for key, value in self._options.items()}
        config = self._section("_config").with_values(**given).with_values(task=task, **changes)
        document = blocks.Document({**self._sections, "_config": config}.values(), self._profile)
        layers = Description.of(blocks.expand(document), Origin()).layers
        return Description(Section.of("Model", Origin(str(self._path))), layers)

    def task_with(self, layer: str) -> str:
        """The checkpoint's own task if that has this layer, or else the first that has."""
        names = list[str]()
        for task in filter(None, [self.own_task, *self.tasks]):
            names += (section.name for section in self.describe(task).layers)
            if layer in names:
                return task
        raise FormatError(f"it has no layer {layer!r}; {suggest(layer, set(names), 'it has')}")

    def tensor_names(self, weight: str) -> list[str]:
        """What one of our weights is called in a checkpoint, the usual name first."""
        name = torch_name(weight)
        for pattern, templates in self._rules.items():
            if match := pattern.fullmatch(name):
                return [_filled(template, match.groups()) for template in templates]
        return [name]

    def without_prefix(self, tensor: str) -> str:
        return tensor.removeprefix(f"{self.family.prefix}.")

    def is_transposed(self, weight: str, network: Network) -> bool:
        layer, _, key = weight.rpartition(".")
        is_matrix = (network.layers[layer].kind, key) == ("fully_connected", "weight")
        return is_matrix and self.family.matrices == "outputs_first"

    def is_among(self, tensor: str, patterns: tuple[str, ...]) -> bool:
        return any(fnmatchcase(self.without_prefix(tensor), pattern) for pattern in patterns)


def _filled(template: str, parts: tuple[str, ...]) -> str:
    """Put what each `*` of a pattern matched in place of the template's."""
    remaining = iter(parts)
    return re.sub(r"\*", lambda star: next(remaining, ""), template)
