"""The model, which is first described, then compiled, and then trained and used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nntrain import files
from nntrain.api.arguments import PathLike, Source, as_list, as_path, as_source, checked_arrays
from nntrain.api.callbacks import Callback, Outputs, checked_callbacks, one_or_all
from nntrain.api.generating import MAX_TOKENS, continuation
from nntrain.api.handles import LayerHandle, OptimizerHandle, create_dataset
from nntrain.api.history import History
from nntrain.api.model_state import ModelState
from nntrain.api.parts import DatasetPart, LayerPart, OptimizerPart
from nntrain.api.properties import Configurable, state_of
from nntrain.api.running import Launch, RunOptions
from nntrain.config import plugins
from nntrain.errors import DataError, StateError
from nntrain.graph import Array, Value
from nntrain.interop.hub.folder import is_adapter
from nntrain.runtime.ranks import job
from nntrain.training import Learner, Listener
from nntrain.training.distributed import together
from nntrain.training.history import Record
from nntrain.training.saving import load_weights, with_adapters


class TensorInfo(NamedTuple):
    """An input or output of a model. Its shape starts with the batch size."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Model(Configurable[ModelState]):
    """A network with its optimizer, its data and, once it is compiled, its weights.

    `source` is an INI file, a model file, a run's folder, or a file's bytes. `overrides` are
    `SECTION.KEY=VALUE` strings, as for `--set`. A model from a model file is compiled and ready.
    `allow_plugins` runs the Python files that the source names under `plugins`.
    """

    def __init__(
        self,
        source: Source | None = None,
        *,
        profile: str | None = None,
        overrides: Iterable[str] = (),
        allow_plugins: bool = False,
    ) -> None:
        self._state = ModelState()
        self._layers: dict[LayerPart, LayerHandle] = {}
        if source is not None:
            source = as_source(source)
            with plugins.allowed(allow_plugins):
                self._state.adopt(files.read_model(source, profile, as_list(overrides)), source)

    # Describing

    def add_layer(self, layer: LayerHandle) -> None:
        """Append a layer, which the model then owns."""
        with self._state.describing("add a layer") as parts:
            parts.add_layer(part := LayerPart.unowned(layer))
            self._layers[part] = layer

    def get_layer(self, name: str) -> LayerHandle:
        """Return the model's own layer, not a copy."""
        with self._state.exclusive():
            part = self._state.parts.get_layer(name)
            return self._layers.setdefault(part, LayerHandle(part))

    def set_optimizer(self, optimizer: OptimizerHandle) -> None:
        """Take ownership of the optimizer, and release the previous one."""
        with self._state.describing("set the optimizer") as parts:
            parts.set_optimizer(OptimizerPart.unowned(optimizer))

    def set_dataset(self, train: object = None, valid: object = None, test: object = None) -> None:
        """Replace the given sets. Each is a handle, or the data that `create_dataset` takes."""
        with self._state.exclusive("replace the data"):
            if isinstance(train, np.ndarray):
                raise DataError("inputs and labels go in one tuple: set_dataset((x, y))")
            given: dict[str, Any] = {"train": train, "valid": valid, "test": test}
            parts = {
                role: DatasetPart.unowned(x if isinstance(x, Configurable) else create_dataset(x))
                for role, x in given.items()
                if x is not None
            }
            self._state.parts.set_datasets(parts)

    def compile(self, /, *properties: str, **keywords: object) -> None:
        """Check the model and fix its structure. The arguments are `[Model]` properties.

        A model that would not fit in memory, or in `memory_budget`, is refused.
        """
        with self._state.describing("compile it again"):
            self._state.compile(self._state.changed(properties, keywords))

    # Using

    def run(
        self,
        /,
        *properties: str,
        callbacks: Callback | Iterable[Callback | Listener] = (),
        resume: bool = False,
        output: PathLike | bool | None = None,
        save: PathLike | Iterable[PathLike] = (),
        template: Source | None = None,
        ranks: bool = False,
        **keywords: object,
    ) -> History:
        """Train, with validation after each epoch and the test at the end.

        - `output` is the run's folder, for its checkpoint, model, log and report. `True` chooses
          as `nntrain train` does: a new `runs/NAME-N`, unless the model is saved elsewhere.
        - `resume` continues from the checkpoint, if there is one.
        - `save` names files for the trained model, and `template` is as in the method `save`.
        - `ranks` shares the run among the processes that an MPI launcher started.

        The other arguments are `[Model]` properties, which stay set.
        """
        state = self._state
        with state.using("start a run") as learner, ExitStack() as stack:
            options = RunOptions(
                state.name,
                checked_callbacks(callbacks),
                resume,
                bool(output) if isinstance(output, bool | None) else as_path(output),
                [as_path(path) for path in as_list(save)],
                None if template is None else as_source(template),
            )
            before, processes = state.section, job() if ranks else None
            stack.enter_context(together(processes))
            self.set_property(*properties, **keywords)
            stack.callback(learner.engine.join, None)
            try:
                learner.engine.join(processes)
                launch = Launch(learner, options)
            except BaseException:
                learner.engine.join(None)  # Undoing the properties must not wait for other ranks.
                state.accept(before)
                raise
            with state.lock.run():
                return launch.run()

    def evaluate(self) -> Record:
        """Return the loss and metrics on the test set, or else the validation or training set."""
        with self._state.using() as learner:
            return learner.evaluate()

    def predict(self, x: object) -> Outputs:
        """Return the output for raw samples, or a tuple of outputs in the labels' order.

        Each sample is in the input's shape or flat. Several inputs go in a tuple or a dict.
        """
        with self._state.lock:  # As `using` does, in a tenth of its time.
            return one_or_all(self._state.compiled.predict(x))

    def generate(
        self,
        prompt: str | Sequence[int],
        *,
        max_tokens: int = MAX_TOKENS,
        temperature: float = 0,
        on_text: Callable[[str], object] | None = None,
    ) -> str | list[int]:
        """Return a language model's continuation of a text, or of a list of token numbers.

        Without a `temperature`, each token is the most likely one. `on_text` is called with each
        piece of text as it comes.
        """
        with self._state.using() as learner:
            return continuation(learner, prompt, max_tokens, temperature, on_text)

    # Looking inside

    def layer_output(self, name: str, x: object) -> Outputs:
        """Return a layer's output for raw samples, as `predict` does for the whole model."""
        with self._state.using() as learner:
            inputs = learner.inputs(x)
            return one_or_all(learner.engine.layer_outputs(self.get_layer(name).name, inputs))

    def weights(self, layer: str | None = None) -> dict[str, Array]:
        """Return copies of all weights, or of one layer's, by names such as `hidden.bias`."""
        with self._state.using() as learner:
            network, names = learner.network, list(learner.engine.store)
            if layer is not None:
                owner = self.get_layer(layer).name
                while (source := network.layers[owner].layer.shared_from or owner) != owner:
                    owner = source
                names = [name for name in names if network.trace.weights[name].layer == owner]
            return {name: learner.engine.weights[name].copy() for name in names}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all weights, by name. If one does not fit, none is replaced."""
        with self._state.using() as learner:
            learner.stepper.assign(checked_arrays(weights, learner.engine.store.specs, "weight"))
            learner.trained |= bool(weights)

    def summary(self, level: str = "model") -> str:
        """Describe the model as text, at the level `model`, `layer` or `tensor`."""
        return self._state.summary(level).text()

    def _repr_html_(self) -> str:
        return self._state.summary("model").html()

    @property
    def inputs(self) -> list[TensorInfo]:
        return self._infos(self._state.compiled.network.trace.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return self._infos(self._state.compiled.network.trace.outputs)

    def _infos(self, values: dict[str, Value]) -> list[TensorInfo]:
        batch = self._state.compiled.settings.batch_size
        return [TensorInfo(name, (batch, *x.shape[1:]), x.dtype) for name, x in values.items()]

    # Files

    def save(
        self,
        path: PathLike,
        format: str | None = None,
        *,
        template: Source | None = None,
        integer_inputs: bool = False,
        merge: bool = False,
    ) -> None:
        """Write the model, in the extension's format or in `format`, such as `ini_with_bin`.

        With `template`, a file of that format, the result is a copy of it with the model's weights.
        With `integer_inputs`, an export takes token numbers and other indices as integers.
        With `merge`, LoRA adapters are added to their layers' weights.
        """
        with self._state.using() as learner:
            original = None if template is None else as_source(template)
            learner.save(as_path(path), format, original, integer_inputs, merge)

    def load(self, source: Source, format: str | None = None) -> None:
        """Read a model into an empty one; into a compiled one, weights, adapters or a device state.

        With `format="ini_with_bin"`, `compile` then reads the weights at the file's `save_path`.
        """
        state = self._state
        with state.exclusive("load a file"):
            source = as_source(source)
            path = source if isinstance(source, Path) else Path("<bytes>")
            format = format and files.format_of(path, format)
            if learner := state.learner:
                if format in ("ini", "ini_with_bin") or path.suffix.lower() == ".ini":
                    message = "an INI file goes into an empty model; make one with Model(path)"
                    raise StateError(message)
                if is_adapter(source):
                    state.set_learner(with_adapters(learner, source))
                elif not format and files.is_device_state(source):
                    self._load_device_state(learner, source)
                else:
                    load_weights(learner, files.read_weights(source, learner.network, format))
            elif state.parts.layers or state.parts.optimizer:
                raise StateError(
                    "only an empty model takes an INI file; for weights, call compile() first"
                )
            else:
                state.adopt(files.read_model(source), source)
                state.loads_save_path = format == "ini_with_bin"

    def _load_device_state(self, learner: Learner, source: Path | bytes) -> None:
        from nntrain.training.on_device import take_back

        with files.opening(source) as (source, _):
            content = source.read_bytes() if isinstance(source, Path) else source
            if (grown := take_back(learner, content)) is not learner:
                self._state.set_learner(grown)


def learner_of(model: Model) -> Learner:
    """Return the model's learner, for nntrain's own modules.

    The model is compiled if need be, even if it is too large to run on this machine.
    """
    state = state_of(model)
    with state.exclusive():
        return state.learner or state.compile(state.section, check_room=False)
