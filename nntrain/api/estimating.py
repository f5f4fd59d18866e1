"""Trains a model for an estimator, whose data takes the place of the files that an INI names."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nntrain import files
from nntrain.api.handles import DatasetHandle
from nntrain.api.history import History
from nntrain.api.model import Model
from nntrain.api.parts import DatasetPart
from nntrain.api.properties import state_of
from nntrain.config import Section, properties_of, render_ini
from nntrain.data import sources
from nntrain.data.content import source_type
from nntrain.data.ports import format_list
from nntrain.data.starter import propose_for_frame
from nntrain.data.tables.cells import find_column
from nntrain.data.tables.source import TableSource
from nntrain.data.tables.typed import ArrayReader
from nntrain.errors import ConfigError, warn
from nntrain.formats import Contents
from nntrain.graph import Array
from nntrain.network import Description
from nntrain.network.auto import unsized_ports, wire_unsized
from nntrain.network.sample_weights import with_sample_weights
from nntrain.training import Listener

_WRITTEN = ("save_path", "save_best_path", "checkpoint", "checkpoint_steps", "tensorboard")
"""The keys that write files, which the fits of one search would overwrite in turn."""


@dataclass(frozen=True)
class Task:
    """What to learn from what."""

    inputs: ArrayReader
    labels: Mapping[str, Array]
    """Columns by name. Classes are given by their names."""
    classes: Sequence[str] = ()
    weights: Array | None = None

    def table(self, **more: Array) -> ArrayReader:
        return self.inputs.with_columns({**self.labels, **more})


def unused_name(name: str, taken: Collection[str]) -> str:
    while find_column(name, list(taken)):
        name += "_"
    return name


def draft(task: Task, *, all_columns: bool) -> bytes:
    """The INI file that `nntrain new` would write, with a placeholder for the data's path."""
    text, keys = propose_for_frame(task.table(), list(task.labels), classes=bool(task.classes))
    if task.weights is not None:
        keys.pop("mixup", None)  # It cannot blend the weights.
    if all_columns:
        keys.pop("ignore", None)
    elif isinstance(ignored := keys.get("ignore"), list):
        columns = f"column{'s' * (len(ignored) > 1)} {format_list(list(map(repr, ignored)))}"
        warn(f"the draft leaves out the {columns}, as nntrain new does; an INI file can use all")
    return (text + render_ini([Section.of("train_set", type="csv", path="X", **keys)])).encode()


def describe(
    source: Path | bytes, overrides: Sequence[str], learning_rate: float | None
) -> Contents:
    """Read an INI file, without the keys that write files."""
    contents = files.read_model(source, None, overrides)
    description = contents.description
    assert description
    if contents.complete:
        message = "an estimator takes an INI file; name this model there, as a backbone"
        raise ConfigError(message, description.model.origin)
    if learning_rate is not None:
        scheduler = description.scheduler
        section = "LearningRateScheduler" if scheduler else "Optimizer"
        key = "max_" * bool(scheduler and "max_learning_rate" in scheduler) + "learning_rate"
        description = description.overridden([f"{section}.{key}={learning_rate}"], "learning_rate")
    train = description.datasets.get("train", Section.of("train_set", type="csv"))
    model = description.model.without(*_WRITTEN)
    return replace(
        contents, description=replace(description, model=model, datasets={"train": train})
    )


def train(contents: Contents, task: Task) -> tuple[Model, History]:
    """Return the trained model, which no longer holds the data, and its history."""
    description = contents.description
    assert description
    _check_output(description, task)
    taken = [*task.inputs.names, *task.labels, *(layer.name for layer in description.layers)]
    weights_name = unused_name("sample_weight", taken)
    if task.weights is not None:
        description = with_sample_weights(description, weights_name)
    dataset = _dataset(description.datasets["train"], task, weights_name)
    with Model() as model:
        state = state_of(model)
        state.adopt(replace(contents, description=replace(description, datasets={})))
        model.set_dataset(DatasetHandle(dataset))
        model.compile()
        history = model.run(callbacks=[Listener()])  # A listener replaces a notebook's progress.
        state.parts.datasets.clear()
        return copy.deepcopy(model), history  # A copy leaves the prepared samples behind.


def _check_output(description: Description, task: Task) -> None:
    ports = unsized_ports(wire_unsized(description), description.model).labels
    if len(ports) != 1:
        message = f"an estimator needs one output, and this model has {len(ports)}; use a Model"
        raise ConfigError(message, description.model.origin)
    if ports[0].categorical != bool(task.classes):
        message = (
            "a Classifier needs a cross-entropy; set loss = cross, and end with a softmax"
            if task.classes
            else "this loss is for classes; use a Classifier, or set loss = mse"
        )
        raise ConfigError(message, description.model.origin_of("loss"))


def _dataset(section: Section, task: Task, weights_name: str) -> DatasetPart:
    """The task as a table, or as arrays if the file's own data is of another kind."""
    content: object
    weights = {} if task.weights is None else {weights_name: task.weights}
    stated: type = sources[sources.kind_of(section)]
    if issubclass(stated, TableSource):
        if "window" in section:
            message = "an estimator predicts for each row, and takes no windows; use a Model"
            raise ConfigError(message, section.origin_of("window"))
        content = task.table(**weights)
        section = _for_columns(section, task, list(weights))
    else:
        x, y = (np.column_stack(each) for each in (task.inputs.arrays, [*task.labels.values()]))
        content = (x, *weights.values()), y
    section = section.without("classes").with_values(classes=task.classes or None)
    schema: type = source_type(content)
    of_files = properties_of(stated).keys() - properties_of(schema).keys()
    return DatasetPart(section.without("type", *of_files), content)


def _for_columns(section: Section, task: Task, weights: Sequence[str]) -> Section:
    """Name the task's own columns. Those that the file ignores may have been dropped already."""
    section = section.with_values(label=list(task.labels))
    if "ignore" in section:
        entry = section.entries["ignore"]
        stated = properties_of(TableSource)["ignore"].read(entry.value, entry.origin)
        present = [name for name in stated if find_column(name, task.inputs.names)]
        section = section.without("ignore").with_values(ignore=present or None)
    for name in weights if "inputs" in section else ():
        section = section.with_values(inputs=f"{section.get('inputs')}, {name}: {name}")
    return section
