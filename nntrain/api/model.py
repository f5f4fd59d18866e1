"""The model: described, then compiled, then trained and used."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nntrain import formats, report
from nntrain.api.handles import Configurable, LayerHandle, OptimizerHandle
from nntrain.api.parts import Parts
from nntrain.config import Section
from nntrain.errors import ConfigError, DataError, Problems, StateError, suggest
from nntrain.graph import Array, Value
from nntrain.network import Network, Settings
from nntrain.network.auto import resolve_auto
from nntrain.training import Engine, History, Learner
from nntrain.training.history import Record
from nntrain.training.named import checked_arrays

PathLike = str | os.PathLike[str]
Source = PathLike | bytes


class TensorInfo(NamedTuple):
    """An input or output of a model. Its shape starts with the batch size."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def as_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not isinstance(text, str) or not text or "\0" in text:
        raise ConfigError(f"expected the path of a file, got {path!r:.80}")
    return Path(text)


def as_source(source: object) -> Path | bytes:
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else as_path(source)


class Model(Configurable):
    """A network with its optimizer, its data and, once compiled, its weights.

    `source` is an INI file, a model file, a run's folder, or a file's bytes. `overrides` are
    `SECTION.KEY=VALUE` strings, as for `--set`. A model from a model file is compiled and ready.
    """

    _noun = "model"

    def __init__(
        self,
        source: Source | None = None,
        *,
        profile: str | None = None,
        overrides: Iterable[str] = (),
    ) -> None:
        super().__init__(Section.of("Model"))
        self._parts = Parts(self)
        self._compiled: Learner | None = None
        self._opened = formats.Contents()  # What its file brought, until it is compiled.
        self._weights_at_save_path = False
        if source is not None:
            overrides = [overrides] if isinstance(overrides, str) else list(overrides)
            self._adopt(formats.read_model(as_source(source), profile, overrides))

    def _adopt(self, contents: formats.Contents) -> None:
        """Become the model that a file holds."""
        assert contents.description
        said = self._section.entries.values()
        description = replace(contents.description, model=contents.description.model.updated(said))
        learner = (
            Learner(Network(description), contents, self._parts) if contents.complete else None
        )
        self._section, self._opened = description.model, contents
        self._parts.adopt(description)
        if learner:
            self._become(learner)

    # Describing

    def _schema(self, section: Section) -> tuple[type, str]:
        return Settings, "the model"

    def _accept(self, section: Section) -> None:
        if self._compiled:
            self._compiled.reconfigure(section)
        self._section = section

    def _check_uncompiled(self, change: str) -> None:
        self._check_open()
        if self._compiled:
            raise StateError(f"cannot {change}: the model is already compiled")

    def add_layer(self, layer: LayerHandle) -> None:
        """Append a layer, which the model then owns."""
        self._check_uncompiled("add a layer")
        self._parts.add_layer(layer)

    def get_layer(self, name: str) -> LayerHandle:
        """The model's own layer, not a copy."""
        self._check_open()
        return self._parts.get_layer(name)

    def set_optimizer(self, optimizer: OptimizerHandle) -> None:
        """Take the optimizer over, and release the one before."""
        self._check_uncompiled("set the optimizer")
        self._parts.set_optimizer(optimizer)

    def set_dataset(self, train: object = None, valid: object = None, test: object = None) -> None:
        """Replace the given sets. Each is a handle, arrays `(x, y)` or a generator function."""
        self._check_open()
        if isinstance(train, np.ndarray):
            raise DataError("inputs and labels go in one tuple: set_dataset((x, y))")
        given = {"train": train, "valid": valid, "test": test}
        self._parts.set_datasets({role: data for role, data in given.items() if data is not None})

    # Compiling

    def compile(self, /, *properties: str, **keywords: object) -> None:
        """Check the model and fix its structure. The arguments are `[Model]` properties."""
        self._check_uncompiled("compile it again")
        section = self._with(properties, keywords)
        learner = Learner(self._network(section), self._opened, self._parts)
        if self._weights_at_save_path and (path := learner.settings.save_path):
            learner.take_weights(formats.read_weights(path, learner.network))
        self._become(learner)

    def _network(self, section: Section) -> Network:
        with Problems() as problems:
            datasets = {}
            with problems.gather():
                datasets = self._parts.open_datasets()
            return Network(resolve_auto(self._parts.describe(section), datasets.get("train")))

    def _become(self, learner: Learner) -> None:
        description = learner.network.description
        self._compiled, self._opened, self._section = learner, formats.Contents(), description.model
        self._parts.freeze(description)

    @property
    def _learner(self) -> Learner:
        self._check_open()
        if not self._compiled:
            raise StateError("the model is not compiled; call compile() first")
        return self._compiled

    # Former names, until their users have moved to `learner_of`.

    @property
    def _stepper(self) -> Any:
        return self._learner.stepper

    @property
    def _engine(self) -> Engine:
        return self._learner.engine

    @property
    def _trained(self) -> bool:
        return self._learner.trained

    @property
    def _preprocessing(self) -> Any:
        return self._learner.preprocessing

    def _data(self) -> Any:
        return self._learner._prepare()

    def _get_ready(self) -> None:
        self._learner.get_ready()

    def _fit(self, listeners: Any) -> History:
        return self._learner.fit(listeners)

    # Using

    def run(self, /, *properties: str, **keywords: object) -> History:
        """Train, with validation after each epoch and the test at the end.

        The arguments are `[Model]` properties, which stay set.
        """
        learner, before = self._learner, self._section
        self.set_property(*properties, **keywords)
        try:
            learner.get_ready()
        except BaseException:
            self._accept(before)
            raise
        return learner.fit()

    def evaluate(self) -> Record:
        """The loss and metrics on the test set, or else the validation or the training set."""
        return self._learner.evaluate()

    def predict(self, x: object) -> Array | tuple[Array, ...]:
        """The output for raw samples, or a tuple of outputs in the labels' order.

        Each sample is in the input's shape or flat. Several inputs go in a tuple or a dict.
        """
        outputs = self._learner.predict(x)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def weights(self, layer: str | None = None) -> dict[str, Array]:
        """Copies of all weights, or of one layer's, by names such as `hidden.bias`."""
        learner = self._learner
        names = list(learner.network.trace.weights)
        if layer is not None:
            owner = self._parts.get_layer(layer).name
            while (other := learner.network.layers[owner].layer.shared_from or owner) != owner:
                owner = other
            names = [name for name in names if learner.network.trace.weights[name].layer == owner]
        return {name: learner.engine.weights[name].copy() for name in names}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all weights, by name. A failure replaces none."""
        learner = self._learner
        learner.engine.assign(checked_arrays(weights, learner.engine.store.specs, "weight"))
        learner.trained |= bool(weights)

    def summary(self, level: str = "model") -> str:
        """The model as text, at the level `model`, `layer` or `tensor`."""
        self._check_open()
        if level not in (levels := ("model", "layer", "tensor")):
            raise ConfigError(f"there is no level {level!r}; {suggest(str(level), levels)}")
        engine = self._engine if self._compiled else Engine(self._network(self._section))
        return report.summary_text(engine, level)

    @property
    def inputs(self) -> list[TensorInfo]:
        return self._infos(self._engine.network.trace.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return self._infos(self._engine.network.trace.outputs)

    def _infos(self, values: dict[str, Value]) -> list[TensorInfo]:
        batch = self._engine.target.batch
        return [TensorInfo(name, (batch, *x.shape[1:]), x.dtype) for name, x in values.items()]

    # Files

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write the model, in the extension's format or in `format`, such as `ini_with_bin`."""
        self._learner.save(as_path(path), format)

    def load(self, source: Source, format: str | None = None) -> None:
        """Read a model into an empty one, or weights into a compiled one.

        With `format="ini_with_bin"`, `compile` then reads the weights at the file's `save_path`.
        """
        self._check_open()
        source = as_source(source)
        format = format and formats.format_of(
            Path(source if isinstance(source, Path) else "<bytes>"), format
        )
        if self._compiled:
            if format in ("ini", "ini_with_bin") or (
                isinstance(source, Path) and source.suffix.lower() == ".ini"
            ):
                raise StateError("an INI file goes into an empty model; make one with Model(path)")
            learner = self._compiled
            learner.take_weights(formats.read_weights(source, learner.network, format))
        elif self._parts.layers or self._parts.optimizer:
            raise StateError(
                "only an empty model takes an INI file; for weights, call compile() first"
            )
        else:
            self._adopt(formats.read_model(source))
            self._weights_at_save_path = format == "ini_with_bin"

    def close(self) -> None:
        """Free the model and all that it owns. A second call does nothing."""
        if self._compiled:
            self._compiled.engine.lanes.close()
        self._parts.close()
        self._compiled = None
        super().close()


def learner_of(model: Model) -> Learner:
    """For nntrain's own modules: the inside of a model, which is compiled now if it is not yet."""
    if not model._compiled:
        model.compile()
    return model._learner
