"""Training one step at a time, under the caller's control."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from nntrain import files, formats
from nntrain.api.callbacks import Callback, Outputs, one_or_all
from nntrain.api.model import Model, PathLike, Source, as_path, learner_of, using
from nntrain.config import bind
from nntrain.errors import ConfigError, DataError, FormatError, Origin, StateError
from nntrain.graph import Array
from nntrain.network import Settings
from nntrain.training import History, Learner
from nntrain.training.named import checked_arrays
from nntrain.training.single import Outcome, take_step


class Session:
    """Steps through a model, or one opened from a path or bytes. It starts in eval mode.

    `settings` are `[Model]` properties, such as `accumulate_gradients=True` or `loss_name="cost"`.
    """

    def __init__(self, model: Model | Source, train_mode: bool = False, **settings: object) -> None:
        self._owns_model = not isinstance(model, Model)
        self._model = model if isinstance(model, Model) else Model(model)
        self._training, self._closed = bool(train_mode), False
        self._outcome: Outcome | None = None
        _configure(self._model, settings)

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
        """A session on a new model, in which a frozen copy of `backbone` feeds one of `head`.

        It has the head's settings and optimizer. `output_layer` cuts the backbone after that layer.
        """
        from nntrain.files.backbones import attach

        model = Model()
        with ExitStack() as opened:
            backbone, head = (
                part if isinstance(part, Model) else opened.enter_context(Model(part))
                for part in (backbone, head)
            )
            learner_of(backbone)
            model._adopt(attach(_contents(backbone), _contents(head), output_layer=output_layer))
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
        with using(self._model, action) as learner:
            yield learner

    def close(self) -> None:
        """End the session, and close the model if it opened that. A second call does nothing."""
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
        """From now on a step only goes forward. A half-full virtual batch waits as it is."""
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
        """That of the next update; 0.0 without an optimizer.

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
        """That of the next step; 1.0 in float32."""
        with self._using() as learner:
            return learner.stepper.loss_scale

    def setup_virtual_batch(
        self, steps: int, learning_rate: float | None = None, momentum: float | None = None
    ) -> None:
        """From now on so many steps make one update, with the mean of their gradients.

        1 or less turns that off. What was gathered so far first makes an update. `learning_rate`
        and batch normalization's `momentum` hold while it is on.
        """
        with self._using() as learner:
            model, rate = self._model, _checked_rate(learning_rate)
            section = model._with((), {"virtual_batch": steps}).without("virtual_batch_momentum")
            model._accept(section.with_values(virtual_batch_momentum=momentum))
            if not learner.settings.accumulate_gradients:
                learner.end_accumulation()
            learner.stepper.virtual_rate = rate

    # Steps

    def step(self, x: object, y: object) -> float:
        """The mean loss of any number of raw samples; in train mode, they then make one step."""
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
        """Those of the last `step` or `predict`, from the weights before any update."""
        with self._using():
            return one_or_all(self._outcome.outputs) if self._outcome else None

    @property
    def losses(self) -> dict[str, float]:
        """By layer, the last step's mean losses."""
        with self._using():
            return dict(self._outcome.losses) if self._outcome else {}

    def run(self, epochs: int = 1, *, callbacks: Callback | Iterable[Callback] = ()) -> History:
        """Turn to train mode, and go on for so many epochs over the model's data."""
        with self._using("start a run") as learner:
            if not isinstance(epochs, numbers.Integral) or epochs < 0:
                raise ConfigError(f"epochs must be a whole number, 0 or more, got {epochs!r:.60}")
            model, before, self._training = self._model, self._model._section, True
            last = learner.stepper.epochs + epochs
            try:
                return model.run(epochs=last, continue_train=True, callbacks=callbacks)
            finally:
                keys = ("epochs", "continue_train")
                own = (before.entries[key] for key in keys if key in before)
                model._accept(model._section.without(*keys).updated(own))

    # Gradients and weights

    def gradients(self) -> dict[str, Array]:
        """Copies, by the name of the weight.

        With `accumulate_gradients`, the sum of the steps' gradients since the last update. In a
        half-full virtual batch, the mean so far. Otherwise those of the last update.
        """
        with self._using() as learner:
            stepper, store = learner.stepper, learner.engine.store
            if learner.settings.accumulate_gradients:
                flat = stepper.gradient_sum
            elif stepper.accumulated.weight:
                flat = stepper.gradient_sum / stepper.accumulated.weight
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

        The trained ones keep their weights and optimizer state. `output` picks one of several.
        """
        from nntrain.training.growth import with_more_classes

        with self._using("add classes") as learner:
            self._model._become(with_more_classes(learner, classes, output))

    # Files

    def save(self, path: PathLike) -> None:
        """Write the model. Our own format, the default, also holds all that it takes to go on."""
        with self._using() as learner:
            path = _with_extension(path)
            if files.format_of(path) == "safetensors":
                learner.save_state(path)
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
                files.write(path, *simplified(network, contents), format)
            else:
                # The writers of other formats simplify by themselves.
                files.write(path, *learner.snapshot(format), format, inference=True)


def _configure(model: Model, settings: dict[str, object]) -> None:
    """Apply the settings, and compile. Those that a compiled model has fixed rebuild it."""
    with model._guard:
        if not (learner := model._compiled):
            model.compile(**settings)
            return
        section = model._with((), settings)
        if bind(Settings, section, "the model").differences(learner.settings) & Settings.structural:
            from nntrain.training.growth import successor

            model._guard.check_idle("rebuild the model")
            model._become(successor(learner, learner.parts.describe(section)))
        else:
            model._accept(section)


def _contents(model: Model) -> formats.Contents:
    with model._guard:
        model._check_open()
        if not model._compiled:
            return replace(model._opened, description=model._parts.describe(model._section))
        network, contents = model._compiled.snapshot()
        return replace(contents, description=network.description)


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
