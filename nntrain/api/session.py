"""Training one step at a time, under the caller's control."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from nntrain import files
from nntrain.api.arguments import PathLike, Source, as_path, checked_arrays
from nntrain.api.callbacks import Callback, Outputs, one_or_all
from nntrain.api.history import History
from nntrain.api.model import Model, learner_of
from nntrain.api.properties import state_of
from nntrain.errors import ConfigError, DataError, FormatError, Origin, StateError
from nntrain.files.dispatch import for_prediction
from nntrain.graph import Array
from nntrain.network import Settings
from nntrain.training import Learner
from nntrain.training.saving import save_state
from nntrain.training.single import Outcome, take_step


class Session:
    """Trains a model step by step. It takes a `Model`, a path or bytes, and starts in eval mode.

    `settings` are `[Model]` properties, such as `accumulate_gradients=True` or `loss_name="cost"`.
    """

    def __init__(self, model: Model | Source, train_mode: bool = False, **settings: object) -> None:
        self._owns_model = not isinstance(model, Model)
        self._model = model if isinstance(model, Model) else Model(model)
        self._state = state_of(self._model)
        self._training, self._closed = bool(train_mode), False
        self._outcome: Outcome | None = None
        self._configure(settings)

    def _configure(self, settings: dict[str, object]) -> None:
        """Apply the settings and compile. A setting that compiling has fixed rebuilds the model."""
        state = self._state
        with state.lock:
            section = state.changed((), settings)
            if not state.learner:
                state.compile(section)
            elif state.differences(section) & Settings.structural:
                from nntrain.training.rebuilding import rebuilt

                state.lock.check_idle("rebuild the model")
                state.set_learner(rebuilt(state.learner, state.parts.describe(section)))
            else:
                state.accept(section)

    @classmethod
    def transfer(
        cls,
        backbone: Model | Source,
        head: Model | Source,
        train_mode: bool = False,
        *,
        output_layer: str | None = None,
        **settings: object,
    ) -> Self:
        """Open a session on a new model, in which a frozen copy of `backbone` feeds `head`'s copy.

        It has the head's settings and optimizer. `output_layer` cuts the backbone after that layer.
        """
        from nntrain.files.attaching import attach

        with ExitStack() as opened:
            backbone, head = (
                part if isinstance(part, Model) else opened.enter_context(Model(part))
                for part in (backbone, head)
            )
            learner_of(backbone)
            contents = state_of(backbone).contents(), state_of(head).contents()
            state_of(model := Model()).adopt(attach(*contents, output_layer=output_layer))
            session = cls(model, train_mode, **settings)
        session._owns_model = True
        return session

    @property
    def model(self) -> Model:
        """The model that it trains."""
        return self._model

    @contextmanager
    def _using(self, action: str | None = None) -> Iterator[Learner]:
        if self._closed:
            raise StateError("this session is closed; make a new one")
        with self._state.using(action) as learner:
            try:
                yield learner
            finally:
                learner.stepper.average.use_average()

    def close(self) -> None:
        """End the session, and close the model if the session opened it."""
        if self._owns_model:
            self._model.close()
        self._closed, self._outcome = True, None

    def __enter__(self) -> Self:
        with self._using():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Modes

    def train(self) -> None:
        """From now on a step updates the weights."""
        with self._using():
            self._training = True

    def eval(self) -> None:
        """From now on a step only evaluates. A partly filled virtual batch is kept for later."""
        with self._using():
            self._training = False

    @property
    def is_train(self) -> bool:
        """Whether a step updates the weights."""
        return self._training

    @property
    def is_eval(self) -> bool:
        """The opposite of `is_train`."""
        return not self._training

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next update, or 0.0 without an optimizer.

        A rate that is set takes the place of the scheduler's, until None is set.
        """
        with self._using() as learner:
            return learner.stepper.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | None) -> None:
        with self._using() as learner:
            learner.stepper.fixed_rate, learner.stepper.virtual_rate = _checked_rate(rate), None

    @property
    def loss_scale(self) -> float:
        """The loss scale of the next step, which is 1.0 in float32."""
        with self._using() as learner:
            return learner.stepper.loss_scale

    def setup_virtual_batch(
        self, steps: int, learning_rate: float | None = None, momentum: float | None = None
    ) -> None:
        """From now on, make one update for every `steps` steps, with their mean gradient.

        1 or less turns that off. Gradients that have accumulated so far first make an update.
        `learning_rate` and batch normalization's `momentum` apply while it is on.
        """
        with self._using() as learner:
            state, rate = self._state, _checked_rate(learning_rate)
            section = state.changed((), {"virtual_batch": steps}).without("virtual_batch_momentum")
            state.accept(section.with_values(virtual_batch_momentum=momentum))
            if not learner.settings.accumulate_gradients:
                learner.end_accumulation()
            learner.stepper.virtual_rate = rate

    # Steps

    def step(self, x: object, y: object) -> float:
        """Return the mean loss of any number of raw samples, and in train mode learn from them."""
        with self._using("take a step") as learner:
            self._outcome = outcome = take_step(learner, x, y, self._training)
            return outcome.loss

    def predict(self, x: object) -> Outputs:
        """As `Model.predict`, in either mode."""
        with self._using() as learner:
            self._outcome = outcome = Outcome(math.nan, {}, learner.predict(x))
            return one_or_all(outcome.outputs)

    @property
    def predictions(self) -> Outputs | None:
        """The outputs of the last `step` or `predict`, from the weights before any update."""
        with self._using():
            return one_or_all(self._outcome.outputs) if self._outcome else None

    @property
    def losses(self) -> dict[str, float]:
        """The mean losses of the last step, by layer."""
        with self._using():
            return dict(self._outcome.losses) if self._outcome else {}

    def run(self, epochs: int = 1, *, callbacks: Callback | Iterable[Callback] = ()) -> History:
        """Switch to train mode, and train for `epochs` more epochs on the model's data."""
        with self._using("start a run") as learner:
            if not isinstance(epochs, numbers.Integral) or epochs < 0:
                raise ConfigError(f"epochs must be a whole number, 0 or more, got {epochs!r:.60}")
            state, before, self._training = self._state, self._state.section, True
            last = learner.stepper.epochs + epochs
            try:
                return self._model.run(epochs=last, continue_train=True, callbacks=callbacks)
            finally:
                keys = ("epochs", "continue_train")
                own = (before.entries[key] for key in keys if key in before)
                state.accept(state.section.without(*keys).updated(own))

    # Gradients and weights

    def gradients(self) -> dict[str, Array]:
        """Return copies of the gradients, by the name of their weight.

        With `accumulate_gradients` they are the sums since the last update. In a partly filled
        virtual batch they are the means so far. Otherwise they are those of the last update.
        """
        with self._using() as learner:
            stepper, store = learner.stepper, learner.engine.store
            if learner.settings.accumulate_gradients:
                flat = stepper.update.accumulated
            elif stepper.accumulated.weight:
                flat = stepper.update.accumulated / stepper.accumulated.weight
            else:
                flat = store.gradient
            return {name: view.copy() for name, view in store.views(flat).items()}

    def apply_gradients(self, gradients: Mapping[str, ArrayLike]) -> None:
        """Make one update from a gradient for each trained weight, and clear the sums."""
        with self._using("apply gradients") as learner:
            store = learner.engine.store
            specs = {name: store.specs[name] for name in store if name in store.spans}
            arrays = checked_arrays(gradients, specs, "trained weight")
            if missing := [name for name in specs if name not in arrays]:
                listed = ", ".join(missing[:8]) + ", ..." * bool(missing[8:])
                raise DataError(f"there is no gradient for {listed}; give all that gradients() has")
            with learner.engine.running():
                learner.stepper.apply(arrays)
            learner.trained = True

    def weights(self, layer: str | None = None) -> dict[str, Array]:
        """As `Model.weights`."""
        with self._using():
            return self._model.weights(layer)

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """As `Model.set_weights`."""
        with self._using():
            self._model.set_weights(weights)

    def add_classes(self, classes: int | Sequence[str], output: str | None = None) -> None:
        """Grow a classifier by a number of classes, or by these names.

        The old classes keep their weights and optimizer state. `output` picks a classifier if the
        model has several.
        """
        from nntrain.training.rebuilding import with_more_classes

        with self._using("add classes") as learner:
            self._state.set_learner(with_more_classes(learner, classes, output))

    # Files

    def save(self, path: PathLike) -> None:
        """Write the model. Our own format, the default, also holds the state to continue from."""
        with self._using() as learner:
            path = _with_extension(path)
            if files.format_of(path) == "safetensors":
                save_state(learner, path)
            else:
                learner.save(path)

    def export_inference(self, path: PathLike) -> None:
        """Write the model without losses, dropout or optimizer, its batch normalization folded."""
        from nntrain.interop.exporting import simplified

        with self._using() as learner:
            path = _with_extension(path)
            if (format := files.format_of(path)) in ("safetensors", "ini", "bin"):
                network, contents = learner.snapshot()
                contents = replace(contents, preprocessing=learner.preprocessing)
                files.write(path, *simplified(*for_prediction(network, contents)), format)
            else:
                # The writers of other formats simplify by themselves.
                files.write(path, *learner.snapshot(format), format, inference=True)


def _checked_rate(rate: object) -> float | None:
    if rate is None:
        return None
    if not (isinstance(rate, numbers.Real) and 0 <= float(rate) < math.inf):
        raise ConfigError(f"a learning rate is a number, 0 or more, got {rate!r:.60}")
    return float(rate)


def _with_extension(given: PathLike) -> Path:
    path = as_path(given)
    if path.is_dir() or not path.name:
        raise FormatError("it is a folder; name a file", Origin(str(path)))
    return path if path.suffix else path.with_suffix(".safetensors")
