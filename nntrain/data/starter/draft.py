"""A builder for the starter INI file, whose entries may have comments."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nntrain.config import Section, render_ini
from nntrain.data.dataset import Dataset
from nntrain.data.ports import Port, Signature
from nntrain.errors import Origin

Value = object
"""A value, or a value and its comment as `Commented`."""


ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The set that a folder or a file of each name is for."""


class Commented(NamedTuple):
    value: object
    comment: str


class Backbone(NamedTuple):
    """A checkpoint to start from."""

    name: str
    """As the INI file names it."""
    tokenizer: str = ""
    """The content of its `tokenizer.json`, if it reads text and not pictures."""
    length: int = 0
    """The most tokens to give it."""


class Goal(NamedTuple):
    """What the model is for, where that is not one class or number for each sample."""

    masks: Path | None = None
    anomaly: bool = False
    normal: Sequence[str] = ()
    similarity: bool = False
    quantiles: str = ""
    multi_label: bool = False


class Draft:
    """`sets` are the paths of the data. Without any, the training set is `frame`."""

    def __init__(
        self, kind: str, sets: Mapping[str, Path], folder: Path, frame: object = None
    ) -> None:
        self.kind, self.sets, self._folder, self.frame = kind, sets, folder, frame
        self.title = ""
        self.backbone: Backbone | None = None
        self.small = False
        """Whether the model is for a microcontroller."""
        self.validation_share: float | None = None if "valid" in sets else 0.15
        self.data: dict[str, Value] = {}
        """The keys of `[train_set]` besides its type, path and split."""
        self.shared: dict[str, Value] = {}
        """Keys that every set needs."""
        self.paths: dict[str, dict[str, Path]] = {}
        """By role, the keys that name other files of a set."""
        self.goal = Goal()
        self.metrics: Value = None
        self._training: list[str] = []
        self._layers: list[str] = []

    def dataset(self) -> Dataset:
        """The training set with the keys that have been chosen so far."""
        file = {"type": self.kind, "path": self.sets["train"]} if self.sets else {}
        file |= self.paths.get("train", {})
        return Dataset(Section.of("", Origin(), **file, **self.training_keys()), self.frame)

    def training_keys(self) -> dict[str, object]:
        """The keys of `[train_set]` besides its type and path."""
        return _given(self._training_entries())

    def _training_entries(self) -> dict[str, Value]:
        return self.shared | self.data | {"validation_split": self.validation_share}

    def _set_entries(self, role: str) -> dict[str, Value]:
        path = path_from(self._folder, self.sets[role])
        entries: dict[str, Value] = {"type": self.kind, "path": path}
        entries |= {key: path_from(self._folder, x) for key, x in self.paths.get(role, {}).items()}
        return entries | (self._training_entries() if role == "train" else self.shared)

    def train(
        self, count: int, *, loss: Value, rate: float, steps: int, epochs: tuple[int, int],
        decay: float = 0.01, keep_best: bool = False, **model: Value,
    ) -> None:  # fmt: skip
        """Plan about `steps` updates on `count` samples, within a range of `epochs`."""
        batch_size = 16 if count < 1000 else 32 if count < 20_000 else 128
        batches = math.ceil(count / batch_size)
        planned = min(max(math.ceil(steps / batches), epochs[0]), epochs[1])
        if keep_best and (self.validation_share or "valid" in self.sets):
            model["keep_best"] = Commented(True, "ends with the epoch that validates best")
        self.plan(
            {"loss": loss, "epochs": planned, "batch_size": batch_size} | model,
            {"type": "adamw", "weight_decay": decay},
            {
                "type": "exponential",
                "learning_rate": rate,
                "decay_rate": 0.1,
                "decay_steps": Commented(planned * batches, "the updates of the whole run"),
            },
        )

    def plan(
        self, model: dict[str, Value], optimizer: dict[str, Value], scheduler: dict[str, Value]
    ) -> None:
        self._training = [
            _section("Model", model | {"metrics": self.metrics}),
            _section("Optimizer", optimizer),
            _section("LearningRateScheduler", scheduler),
        ]

    def layer(self, name: str, /, **entries: Value) -> None:
        self._layers.append(_section(name, entries))

    def head(self, *, classes: bool, dropout: float, **entries: Value) -> None:
        if dropout:
            self.layer("dropout", type="dropout", dropout_rate=dropout, **entries)
        self.layer(
            "output",
            type="fully_connected",
            unit=Commented("auto", "one for each class" if classes else "one for each label"),
            activation="sigmoid" if self.goal.multi_label else "softmax" if classes else None,
        )

    def text(self) -> str:
        sets = [_section(f"{role}_set", self._set_entries(role)) for role in self.sets]
        return "\n".join([f"# {_one_line(self.title)}\n", *self._training, *sets, *self._layers])


def path_from(folder: Path, path: Path) -> str:
    """How an INI file in `folder` names a path: relative to itself, if the two are near."""
    folder, path = folder.resolve(), path.resolve()
    near = path.is_relative_to(folder.parent)
    return Path(os.path.relpath(path, folder) if near else path).as_posix()


def unsized_signature(classes: bool, *inputs: Port) -> Signature:
    return Signature(inputs or (Port("row", ()),), (Port("output", (), classes, binary=classes),))


def _given(entries: Mapping[str, Value]) -> dict[str, object]:
    """The values without their comments, and without those that are empty."""
    bare = {key: v.value if isinstance(v, Commented) else v for key, v in entries.items()}
    return {key: value for key, value in bare.items() if value not in (None, [])}


def _section(name: str, entries: Mapping[str, Value]) -> str:
    given = _given(entries)
    header, *lines = render_ini([Section.of(name, **given)]).split("\n")[:-1]
    for at, key in enumerate(given):
        if isinstance(value := entries[key], Commented):
            lines[at] = f"{lines[at]:26}  # {_one_line(value.comment)}"
    return "\n".join([header, *lines, ""])


def _one_line(comment: str) -> str:
    """Remove line breaks and a final backslash, so that names from the data stay in a comment."""
    return " ".join("".join(c if c.isprintable() else " " for c in comment).split()).rstrip("\\ ")
