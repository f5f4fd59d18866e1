"""The formulas that turn a gradient into a change of weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nntrain.backends import Call
from nntrain.config import Count, Fraction, NonNegative, Positive, PropertyError, Registry
from nntrain.graph import Value
from nntrain.optim.schedulers import Constant, Exponential, Scheduler


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """An optimizer is its fields, which are its properties, and `formula`."""

    learning_rate: NonNegative = 0.001
    """The rate, unless there is a scheduler."""
    decay_rate: Positive | None = None
    """With `decay_steps`, stands for an `exponential` scheduler."""
    decay_steps: Count | None = None
    """See `decay_rate`."""

    obeys_layer_decay: ClassVar[bool] = True
    retired: ClassVar[Mapping[str, str]] = {
        "lr": "write learning_rate",
        "warmup_steps": "set it in [LearningRateScheduler]",
        "eps": "write epsilon",
        "betas": "write beta1 and beta2",
        "weight_decay": "set it in the layers, or write 'type = adamw'",
    }

    def __post_init__(self) -> None:
        if (self.decay_rate is None) != (self.decay_steps is None):
            given = "decay_rate" if self.decay_rate else "decay_steps"
            raise PropertyError(given, "decay_rate and decay_steps go together; add the other")

    @property
    def scheduler(self) -> Scheduler:
        """What its own keys ask for."""
        if self.decay_rate and self.decay_steps:
            return Exponential(
                learning_rate=self.learning_rate,
                decay_rate=self.decay_rate,
                decay_steps=self.decay_steps,
            )
        return Constant(learning_rate=self.learning_rate)

    @property
    def state(self) -> tuple[str, ...]:
        """The names of the arrays that it keeps beside the weights. They start as zeros."""
        return ()

    def numbers(self, step: int, rate: float) -> dict[str, float]:
        """What changes from one update to the next. Steps count from 0."""
        return {"rate": rate}

    def formula(self, *arrays: Any, **named: Any) -> Sequence[Value]:
        """Given `(weights, gradient)`, and state and numbers by name: the new weights and state.

        It runs once, on symbolic values, and must work element by element.
        """
        raise NotImplementedError

    def calls(self, *chunks: Any, **named: Any) -> Iterator[Call]:
        """In place of a formula, an update as NumPy calls, which must leave the gradient as it is.

        It is given `(weights, gradient, scratch)` for each chunk of the flat arrays, once.
        """
        from nntrain.backends.numpy.kernels.in_place import formula_calls

        (w, g, _), count = chunks, 1 + len(self.state)
        named = {**{name: named[name] for name in self.state}, **named}

        def formula(w: Value, *values: Value) -> Sequence[Value]:
            return self.formula(w, values[-1], **dict(zip(named, values)))

        return formula_calls(formula, [w, *named.values(), g], count)


optimizers = Registry("optimizer", Optimizer, default="adam")


@optimizers.register("sgd")
@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Gradient descent: v = momentum·v + g; w -= rate·v."""

    learning_rate: NonNegative = 0.0001
    """The rate, unless there is a scheduler."""
    momentum: Fraction = 0.0
    """The share of the last step that carries over."""
    nesterov: bool = False
    """Looks ahead: w -= rate·(g + momentum·v)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and not self.momentum:
            raise PropertyError("nesterov", "nesterov needs momentum; add 'momentum = 0.9'")

    @property
    def state(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def formula(
        self, w: Value, g: Value, *, rate: Value, velocity: Value | None = None
    ) -> Sequence[Value]:
        if velocity is None:
            return [w - g * rate]
        velocity = velocity * self.momentum + g
        direction = velocity * self.momentum + g if self.nesterov else velocity
        return w - direction * rate, velocity


@optimizers.register("rmsprop")
@dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """s = rho·s + (1 - rho)·g²; v = momentum·v + g / (√s + epsilon); w -= rate·v."""

    rho: Fraction = 0.99
    """The decay of the squared gradient's mean, which PyTorch calls alpha."""
    epsilon: Positive = 1e-8
    """Added to the root of that mean."""
    momentum: Fraction = 0.0
    """The share of the last step that carries over."""

    retired: ClassVar[Mapping[str, str]] = {**Optimizer.retired, "alpha": "write rho"}

    @property
    def state(self) -> tuple[str, ...]:
        return ("mean_square", "velocity") if self.momentum else ("mean_square",)

    def formula(
        self, w: Value, g: Value, *, rate: Value, mean_square: Value, velocity: Value | None = None
    ) -> Sequence[Value]:
        mean_square = mean_square * self.rho + g**2 * (1 - self.rho)
        direction = g / (mean_square**0.5 + self.epsilon)
        if velocity is None:
            return w - direction * rate, mean_square
        velocity = velocity * self.momentum + direction
        return w - velocity * rate, mean_square, velocity


@optimizers.register("adam")
@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam, with bias correction.

    It keeps the decayed sums of g and g². They are the usual moments over 1 - beta, which saves two
    of twelve passes.
    """

    beta1: Fraction = 0.9
    """The decay of the gradient's mean."""
    beta2: Fraction = 0.999
    """The decay of the squared gradient's mean."""
    epsilon: Positive = 1e-7
    """Added to the root of the second moment."""
    torch_ref: bool = False
    """Adds epsilon after the bias correction, as PyTorch does."""

    @property
    def state(self) -> tuple[str, ...]:
        return ("sums", "squares")

    @property
    def moment_factors(self) -> Sequence[float]:
        """What turns each array of its state into the usual moment."""
        return 1 - self.beta1, 1 - self.beta2

    def numbers(self, step: int, rate: float) -> dict[str, float]:
        return self._numbers(step, rate, self.torch_ref)

    def _numbers(self, step: int, rate: float, corrected_epsilon: bool) -> dict[str, float]:
        first, root = 1 - self.beta1 ** (step + 1), (1 - self.beta2 ** (step + 1)) ** 0.5
        unit = (1 - self.beta2) ** 0.5
        return {
            "rate": rate * root / first * (1 - self.beta1) / unit,
            "epsilon": self.epsilon * (root if corrected_epsilon else 1) / unit,
        }

    def formula(self, w: Value, g: Value, **named: Value) -> Sequence[Value]:
        sums = named["sums"] * self.beta1 + g
        squares = named["squares"] * self.beta2 + g**2
        return w - sums / (squares**0.5 + named["epsilon"]) * named["rate"], sums, squares


@optimizers.register("adamw")
@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam that first multiplies every trained weight by 1 - rate·weight_decay."""

    epsilon: Positive = 1e-8
    """Added to the root of the second moment."""
    torch_ref: bool = False
    """Has no effect, as in NNTrainer."""
    weight_decay: NonNegative = 0.0
    """The decay, in place of the `weight_decay` and `bias_decay` of layers that do not clip."""

    obeys_layer_decay = False

    def numbers(self, step: int, rate: float) -> dict[str, float]:
        return {**self._numbers(step, rate, False), "keep": 1 - rate * self.weight_decay}

    def formula(self, w: Value, g: Value, **named: Value) -> Sequence[Value]:
        return super().formula(w * named["keep"] if self.weight_decay else w, g, **named)
