"""The model: described, then compiled, then trained and used."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nntrain import files, formats
from nntrain.api.callbacks import Callback, Caller, Outputs, checked_callbacks, one_or_all
from nntrain.api.guard import Guard
from nntrain.api.handles import Configurable, LayerHandle, OptimizerHandle
from nntrain.api.parts import Parts
from nntrain.config import Section, bind, plugins
from nntrain.errors import ConfigError, DataError, Error, Problems, StateError, warn
from nntrain.graph import Array, Value
from nntrain.network import Network, Settings
from nntrain.network.auto import KEYS, is_auto, resolve_auto
from nntrain.training import History, Learner, Listener
from nntrain.training.history import Record
from nntrain.training.named import checked_arrays

if TYPE_CHECKING:
    from nntrain.report.summary import Summary

PathLike = str | os.PathLike[str]
Source = PathLike | bytes

P = ParamSpec("P")
T = TypeVar("T")

_FREE_IN_A_RUN = {"epochs", "patience", "virtual_batch", "virtual_batch_momentum"}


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


def _exclusive(
    method: Callable[Concatenate["Model", P], T],
) -> Callable[Concatenate["Model", P], T]:
    """For a method of an open model, in one thread at a time."""

    @functools.wraps(method)
    def guarded(model: "Model", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with model._guard:
            model._check_open()
            return method(model, *arguments, **keywords)

    return guarded


class Model(Configurable):
    """A network with its optimizer, its data and, once compiled, its weights.

    `source` is an INI file, a model file, a run's folder, or a file's bytes. `overrides` are
    `SECTION.KEY=VALUE` strings, as for `--set`. A model from a model file is compiled and ready.
    `allow_plugins` runs the Python files that the source names under `plugins`.
    """

    _noun = "model"

    def __init__(
        self,
        source: Source | None = None,
        *,
        profile: str | None = None,
        overrides: Iterable[str] = (),
        allow_plugins: bool = False,
    ) -> None:
        super().__init__(Section.of("Model"))
        self._parts, self._guard = Parts(self), Guard()
        self._compiled: Learner | None = None
        self._opened = formats.Contents()  # What its file brought, until it is compiled.
        self._weights_at_save_path = False
        if source is not None:
            overrides = [overrides] if isinstance(overrides, str) else list(overrides)
            with plugins.allowed(allow_plugins):
                self._adopt(files.read_model(as_source(source), profile, overrides))

    def _adopt(self, contents: formats.Contents) -> None:
        """Become the model that a file holds."""
        assert contents.description
        said = self._section.entries.values()
        description = replace(contents.description, model=contents.description.model.updated(said))
        learner = self._build(Network(description), contents) if contents.complete else None
        self._section, self._opened = description.model, contents
        self._parts.adopt(description)
        if learner:
            self._become(learner)

    # Describing

    def _schema(self, section: Section) -> tuple[type, str]:
        return Settings, "the model"

    def _accept(self, section: Section) -> None:
        if learner := self._compiled:
            changed = bind(Settings, section, "the model").differences(learner.settings)
            for key in changed - _FREE_IN_A_RUN:
                self._guard.check_idle(f"change {key}")
            learner.reconfigure(section)
        self._section = section

    def set_property(self, /, *properties: str, **keywords: object) -> None:
        """Set `[Model]` properties from strings and keywords. A failure sets none."""
        with self._guard:
            super().set_property(*properties, **keywords)

    def _check_uncompiled(self, change: str) -> None:
        if self._compiled:
            raise StateError(f"cannot {change}: the model is already compiled")

    @_exclusive
    def add_layer(self, layer: LayerHandle) -> None:
        """Append a layer, which the model then owns."""
        self._check_uncompiled("add a layer")
        self._parts.add_layer(layer)

    @_exclusive
    def get_layer(self, name: str) -> LayerHandle:
        """The model's own layer, not a copy."""
        return self._parts.get_layer(name)

    @_exclusive
    def set_optimizer(self, optimizer: OptimizerHandle) -> None:
        """Take the optimizer over, and release the one before."""
        self._check_uncompiled("set the optimizer")
        self._parts.set_optimizer(optimizer)

    @_exclusive
    def set_dataset(self, train: object = None, valid: object = None, test: object = None) -> None:
        """Replace the given sets. Each is a handle, arrays `(x, y)` or a generator function."""
        self._guard.check_idle("replace the data")
        if isinstance(train, np.ndarray):
            raise DataError("inputs and labels go in one tuple: set_dataset((x, y))")
        given = {"train": train, "valid": valid, "test": test}
        self._parts.set_datasets({role: data for role, data in given.items() if data is not None})

    # Compiling

    @_exclusive
    def compile(self, /, *properties: str, **keywords: object) -> None:
        """Check the model and fix its structure. The arguments are `[Model]` properties.

        A model that would not fit in memory, or in `memory_budget`, is refused.
        """
        self._check_uncompiled("compile it again")
        learner = self._build(self._network(self._with(properties, keywords)), self._opened)
        learner.engine.check_room()
        self._become(learner)

    def _network(self, section: Section) -> Network:
        with Problems() as problems:
            datasets = {}
            with problems.gather():
                datasets = self._parts.open_datasets()
            description = self._parts.describe(section)
            if problems.errors and any(is_auto(s, k) for s in description.layers for k in KEYS):
                raise problems.errors.pop()  # The sizes must wait for a sound data set.
            return Network(resolve_auto(description, datasets.get("train")))

    def _build(self, network: Network, contents: formats.Contents) -> Learner:
        learner, settings = Learner(network, contents, self._parts), network.settings
        if settings.weights:
            learner.take_weights(files.read_weights(settings.weights, network, partial=True))
        if self._weights_at_save_path and settings.save_path:
            learner.take_weights(files.read_weights(settings.save_path, network))
        return learner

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

    # Using

    @_exclusive
    def run(
        self,
        /,
        *properties: str,
        callbacks: Callback | Iterable[Callback] = (),
        resume: bool = False,
        **keywords: object,
    ) -> History:
        """Train, with validation after each epoch and the test at the end.

        The other arguments are `[Model]` properties, which stay set. `resume` goes on from the
        file that `checkpoint` names, if it is there.
        """
        from nntrain.report.tensorboard import tensorboard

        self._guard.check_idle("start a run")
        learner, before, called = self._learner, self._section, checked_callbacks(callbacks)
        self.set_property(*properties, **keywords)
        try:
            settings = learner.settings
            if resume and not settings.checkpoint:
                raise ConfigError("resume needs the checkpoint's path; add checkpoint=...")
            if settings.checkpoint_steps and not settings.checkpoint:
                warn("checkpoint_steps has no effect without a path; add checkpoint=...")
            resumed = None
            if resume:
                from nntrain.training import resuming

                resumed = resuming.resume(learner, settings.checkpoint)
            learner.get_ready()
        except BaseException:
            self._accept(before)
            raise
        step = resumed.position.batches if resumed and resumed.position else 0
        callers: list[Listener] = [Caller(called, learner.preprocessing, step)] if called else []
        with self._guard.run(), tensorboard(settings.tensorboard) as logs:
            return learner.fit([*logs, *callers], resumed=resumed)

    @_exclusive
    def evaluate(self) -> Record:
        """The loss and metrics on the test set, or else the validation or the training set."""
        return self._learner.evaluate()

    @_exclusive
    def predict(self, x: object) -> Outputs:
        """The output for raw samples, or a tuple of outputs in the labels' order.

        Each sample is in the input's shape or flat. Several inputs go in a tuple or a dict.
        """
        return one_or_all(self._learner.predict(x))

    # Looking inside

    @_exclusive
    def layer_output(self, name: str, x: object) -> Outputs:
        """What a layer gives for raw samples, as in `predict`; a tuple if it has several."""
        from nntrain.report.probes import layer_outputs

        learner = self._learner
        inputs = learner.preprocessing.inputs(x, learner.network.signature)
        return one_or_all(layer_outputs(learner.engine, name, inputs))

    @_exclusive
    def weights(self, layer: str | None = None) -> dict[str, Array]:
        """Copies of all weights, or of one layer's, by names such as `hidden.bias`."""
        engine = self._learner.engine
        names = list(engine.store)
        if layer is not None:
            owner = self._parts.get_layer(layer).name
            while (source := engine.network.layers[owner].layer.shared_from or owner) != owner:
                owner = source
            names = [name for name in names if engine.network.trace.weights[name].layer == owner]
        return {name: engine.weights[name].copy() for name in names}

    @_exclusive
    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all weights, by name. A failure replaces none."""
        learner = self._learner
        learner.engine.assign(checked_arrays(weights, learner.engine.store.specs, "weight"))
        learner.trained |= bool(weights)

    def summary(self, level: str = "model") -> str:
        """The model as text, at the level `model`, `layer` or `tensor`."""
        return summary_of(self, level).text()

    def _repr_html_(self) -> str:
        return summary_of(self, "model").html()

    @property
    def inputs(self) -> list[TensorInfo]:
        return self._infos(self._learner.network.trace.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return self._infos(self._learner.network.trace.outputs)

    def _infos(self, values: dict[str, Value]) -> list[TensorInfo]:
        batch = self._learner.settings.batch_size
        return [TensorInfo(name, (batch, *x.shape[1:]), x.dtype) for name, x in values.items()]

    # Files

    @_exclusive
    def save(
        self, path: PathLike, format: str | None = None, *, template: Source | None = None
    ) -> None:
        """Write the model, in the extension's format or in `format`, such as `ini_with_bin`.

        `template` is a file of that format, whose copy takes the weights.
        """
        self._learner.save(as_path(path), format, None if template is None else as_source(template))

    @_exclusive
    def load(self, source: Source, format: str | None = None) -> None:
        """Read a model into an empty one, or weights into a compiled one.

        With `format="ini_with_bin"`, `compile` then reads the weights at the file's `save_path`.
        """
        self._guard.check_idle("load a file")
        source = as_source(source)
        path = source if isinstance(source, Path) else Path("<bytes>")
        format = format and files.format_of(path, format)
        if learner := self._compiled:
            if format in ("ini", "ini_with_bin") or path.suffix.lower() == ".ini":
                raise StateError("an INI file goes into an empty model; make one with Model(path)")
            learner.take_weights(files.read_weights(source, learner.network, format))
        elif self._parts.layers or self._parts.optimizer:
            raise StateError(
                "only an empty model takes an INI file; for weights, call compile() first"
            )
        else:
            self._adopt(files.read_model(source))
            self._weights_at_save_path = format == "ini_with_bin"

    def close(self) -> None:
        """Free the model and all that it owns. A second call does nothing."""
        with self._guard:
            self._guard.check_idle("close the model")
            if self._compiled:
                self._compiled.engine.close()
            self._parts.close()
            self._compiled = None
            super().close()


# The inside of a model, for nntrain's own modules.


def learner_of(model: Model) -> Learner:
    """It compiles the model if need be, even one that is too large to run here."""
    with model._guard:
        model._check_open()
        if not model._compiled:
            model._become(model._build(model._network(model._section), model._opened))
        return model._learner


@contextmanager
def using(model: Model, action: str | None = None) -> Iterator[Learner]:
    """The learner, for this thread alone. An `action` is named if a callback must not take it."""
    with model._guard:
        if action:
            model._guard.check_idle(action)
        yield model._learner


def summary_of(model: Model, level: str) -> "Summary":
    from nntrain.report.summary import outline, summarize

    with model._guard:
        model._check_open()
        if model._compiled:
            return summarize(model._compiled.engine, level, memory=model._compiled.memory())
        try:
            learner = Learner(
                model._network(model._section), replace(model._opened, weights={}), model._parts
            )
        except Error as problem:
            return outline(model._parts.describe(model._section), level, problem)
        return summarize(learner.engine, level, model._opened.weights, learner.memory())
