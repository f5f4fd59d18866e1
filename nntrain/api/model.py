"""The model: described, then compiled, then trained and used."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nntrain import formats, report
from nntrain.api.handles import Configurable, LayerHandle, OptimizerHandle
from nntrain.api.parts import Parts
from nntrain.config import Section, bind
from nntrain.data import Dataset, Feed, Preprocessing, prepare
from nntrain.errors import ConfigError, DataError, Origin, Problems, StateError, located, suggest
from nntrain.formats.contents import check_fit
from nntrain.graph import Array, Value
from nntrain.network import Network, Settings
from nntrain.network.auto import resolve_auto
from nntrain.training import Engine, History, Listener, Stepper, evaluate, fit
from nntrain.training.history import Record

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
        self._compiled: Stepper | None = None
        self._opened = formats.Contents()  # What its file brought, less the weights once assigned.
        self._trained = False
        self._learned: Preprocessing | None = None  # What the weights were trained with.
        self._prepared: tuple[dict[str, Dataset], dict[str, Feed], Preprocessing] | None = None
        self._weights_at_save_path = False
        if source is not None:
            overrides = [overrides] if isinstance(overrides, str) else list(overrides)
            self._adopt(formats.read_model(as_source(source), profile, overrides))

    def _adopt(self, contents: formats.Contents) -> None:
        """Become the model that a file holds."""
        assert contents.description
        said = self._section.entries.values()
        description = replace(contents.description, model=contents.description.model.updated(said))
        stepper = self._build(Network(description), contents) if contents.complete else None
        self._section, self._opened = description.model, contents
        self._parts.adopt(description)
        if stepper:
            self._become(stepper)
            self._trained, self._learned = contents.trained, contents.preprocessing

    # Describing

    def _schema(self, section: Section) -> tuple[type, str]:
        return Settings, "the model"

    def _accept(self, section: Section) -> None:
        if self._compiled:
            engine = self._compiled.engine
            network, settings = copy.copy(engine.network), bind(Settings, section, "the model")
            for key in Settings.structural:
                if getattr(settings, key) != getattr(network.settings, key):
                    raise StateError(f"{key} is fixed once the model is compiled; set it before")
            network.settings, network.description = (
                settings,
                replace(network.description, model=section),
            )
            engine.reconfigure(network)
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
        stepper, saved = self._build(self._network(section), self._opened), None
        network = stepper.engine.network
        if self._weights_at_save_path and network.settings.save_path:
            saved = formats.read_weights(network.settings.save_path, network)
        self._section = section
        self._become(stepper)
        if saved:
            self._take_weights(saved)

    def _network(self, section: Section) -> Network:
        with Problems() as problems:
            datasets = {}
            with problems.gather():
                datasets = self._parts.open_datasets()
            return Network(resolve_auto(self._parts.describe(section), datasets.get("train")))

    @staticmethod
    def _build(network: Network, contents: formats.Contents) -> Stepper:
        engine = Engine(network)
        if contents.weights:
            with located(Origin(network.description.model.origin.source)):
                check_fit(contents.weights, network, complete=contents.complete)
            engine.assign(contents.weights)
        return Stepper(engine)

    def _become(self, stepper: Stepper) -> None:
        self._compiled, self._opened = stepper, replace(self._opened, weights={})
        self._parts.freeze(stepper.engine.network.description)

    @property
    def _stepper(self) -> Stepper:
        self._check_open()
        if not self._compiled:
            raise StateError("the model is not compiled; call compile() first")
        return self._compiled

    @property
    def _engine(self) -> Engine:
        return self._stepper.engine

    # Data

    def _data(self) -> tuple[dict[str, Feed], Preprocessing]:
        network, datasets = self._engine.network, self._parts.open_datasets()
        if not self._prepared or self._prepared[0] != datasets:
            self._prepared = (
                datasets,
                *prepare(datasets, network.signature, network.settings.seed, self._learned),
            )
        return self._prepared[1:]

    @property
    def _preprocessing(self) -> Preprocessing:
        """That of the weights; or else, as a `.bin` file has none, what the training data gives."""
        if self._learned:
            return self._learned
        train = self._parts.open_datasets().get("train")
        if train is None:
            return Preprocessing()
        if train.section.get("type").lower() == "file" and not (
            train.source.standardize or train.source.classes or train.source.scale_labels
        ):
            return Preprocessing()  # Plain records teach nothing, so they need not be at hand.
        return self._data()[1]

    # Using

    def run(self, /, *properties: str, **keywords: object) -> History:
        """Train, with validation after each epoch and the test at the end.

        The arguments are `[Model]` properties, which stay set.
        """
        before = self._engine.network.description.model
        self.set_property(*properties, **keywords)
        try:
            self._get_ready()
        except BaseException:
            self._accept(before)
            raise
        return self._fit([])

    def _get_ready(self) -> None:
        """Raise what would keep a run from starting."""
        stepper, settings = self._stepper, self._engine.network.settings
        with Problems() as problems:
            if "train" not in self._parts.datasets:
                message = (
                    "the model has no training data; add a [train_set] section, or call set_dataset"
                )
                problems.add(DataError(message, self._section.origin))
            if settings.save_path:
                with problems.gather():
                    formats.check_writable(settings.save_path)
            with problems.gather():
                stepper.update  # noqa: B018
            stepper.runner  # noqa: B018
        self._data()

    def _fit(self, listeners: Sequence[Listener]) -> History:
        stepper, settings = self._stepper, self._engine.network.settings
        feeds, self._learned = self._data()
        if not settings.continue_train:
            stepper.restart()
        self._trained |= stepper.epochs < settings.epochs
        savers = [_Saver(self, settings.save_path)] if settings.save_path else []
        return fit(stepper, feeds, [*savers, *listeners])

    def evaluate(self) -> Record:
        """The loss and metrics on the test set, or else the validation or the training set."""
        return self._evaluate()[1]

    def _evaluate(self) -> tuple[str, Record]:
        feeds, _ = self._data()
        role = next((role for role in ("test", "valid", "train") if role in feeds), None)
        if role is None:
            message = "the model has no data; add a [test_set] section, or call set_dataset"
            raise DataError(message, self._section.origin)
        return role, evaluate(self._engine, feeds[role])

    def predict(self, x: object) -> Array | tuple[Array, ...]:
        """The output for raw samples, or a tuple of outputs in the labels' order.

        Each sample is in the input's shape or flat. Several inputs go in a tuple or a dict.
        """
        engine, preprocessing = self._engine, self._preprocessing
        outputs = preprocessing.outputs(
            engine.predict(preprocessing.inputs(x, engine.network.signature))
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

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
        stepper, path = self._stepper, as_path(path)
        format = formats.format_of(path, format)
        network = copy.copy(stepper.engine.network)
        network.description = self._parts.describe(self._section)
        contents = replace(
            self._opened,
            weights=stepper.engine.weights,
            trained=self._trained,
            metadata={},
            arrays={},
        )
        if format in ("bin", "ini_with_bin"):
            contents = replace(contents, progress=stepper.progress())
        elif format != "ini" and self._trained:
            contents = replace(contents, preprocessing=self._preprocessing)
        formats.write(path, network, contents, format)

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
            self._take_weights(formats.read_weights(source, self._engine.network, format))
        elif self._parts.layers or self._parts.optimizer:
            raise StateError(
                "only an empty model takes an INI file; for weights, call compile() first"
            )
        else:
            self._adopt(formats.read_model(source))
            self._weights_at_save_path = format == "ini_with_bin"

    def _take_weights(self, contents: formats.Contents) -> None:
        stepper = self._stepper
        if contents.preprocessing:
            contents.preprocessing.check(stepper.engine.network.signature)
            self._learned, self._prepared = contents.preprocessing, None
        stepper.engine.assign(contents.weights)
        self._trained = contents.trained
        if stepper.engine.network.optimizer:
            stepper.resume(contents.progress or formats.Progress())

    def close(self) -> None:
        """Free the model and all that it owns. A second call does nothing."""
        if self._compiled:
            self._compiled.engine.lanes.close()
        self._parts.close()
        self._compiled = self._prepared = None
        super().close()


class _Saver(Listener):
    def __init__(self, model: Model, path: Path) -> None:
        self.model, self.path = model, path

    def epoch_ended(self, record: Record) -> None:
        self.model.save(self.path, "safetensors" if self.path.suffix == ".safetensors" else "bin")
