"""Translates the older sections and keys that NNTrainer still reads into the current ones."""

from dataclasses import replace

from nntrain.config import Entry, Section
from nntrain.errors import ConfigError, warn

_OPTIMIZER_KEYS = ("learning_rate", "decay_rate", "decay_steps", "beta1", "beta2", "epsilon")
_FILES = {"traindata": "train_set", "validdata": "valid_set", "testdata": "test_set"}


def modernize(sections: dict[str, Section]) -> dict[str, Section]:
    sections = dict(sections)
    if "model" in sections:
        _move_optimizer(sections)
    if old := sections.pop("dataset", None):
        _move_data(old, sections)
    return sections


def _move_optimizer(sections: dict[str, Section]) -> None:
    model = sections["model"]
    moved = [model.entries[key] for key in _OPTIMIZER_KEYS if key in model]
    sections["model"] = model.without("optimizer", *_OPTIMIZER_KEYS)
    if kind := model.entries.get("optimizer"):
        if "optimizer" in sections:
            raise ConfigError("there is an [Optimizer] section too; remove this key", kind.origin)
        optimizer = Section("optimizer", origin=kind.origin)
        sections["optimizer"] = optimizer.updated([replace(kind, key="type"), *moved])
    else:
        for entry in moved:
            warn(f"{entry.key} has no effect here; move it to [Optimizer]", entry.origin)


def _move_data(old: Section, sections: dict[str, Section]) -> None:
    for key, entry in old.entries.items():
        if key in _FILES:
            entries = [Entry("type", "file", entry.origin), replace(entry, key="path")]
            sections.setdefault(
                _FILES[key], Section(_FILES[key], origin=old.origin).updated(entries)
            )
        elif key not in ("buffersize", "buffer_size"):
            message = f"{key} has no effect; this section takes TrainData, ValidData and TestData"
            warn(message, entry.origin)
