"""The formulas that turn a gradient into a change of weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from nntrain.config import Count, Fraction, NonNegative, Positive, PropertyError, Registry
from nntrain.graph import Array, Call
from nntrain.graph.kernels import scalar
from nntrain.optim.schedulers import Constant, Exponential, Scheduler


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """An optimizer is bound once to each chunk of the flat arrays, like an op."""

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

    def calls(self, *chunks: Any, **named: Any) -> Iterator[Call]:
        """Given `(weights, gradient, scratch)`, and its state and numbers by name: an update.

        The gradient must stay as it is.
        """
        raise NotImplementedError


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

    def calls(
        self, w: Array, g: Array, t: Array, *, rate: Array, velocity: Array | None = None
    ) -> Iterator[Call]:
        if velocity is not None:
            yield partial(np.multiply, velocity, scalar(self.momentum, w), velocity)
            yield partial(np.add, velocity, g, velocity)
            if self.nesterov:
                yield partial(np.multiply, velocity, scalar(self.momentum, w), t)
                yield partial(np.add, t, g, t)
            g = t if self.nesterov else velocity
        yield partial(np.multiply, g, rate, t)
        yield partial(np.subtract, w, t, w)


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

    def calls(self, w: Array, g: Array, t: Array, **named: Array) -> Iterator[Call]:
        mean_square, velocity = named["mean_square"], named.get("velocity")
        yield partial(np.square, g, t)
        yield partial(np.multiply, t, scalar(1 - self.rho, w), t)
        yield partial(np.multiply, mean_square, scalar(self.rho, w), mean_square)
        yield partial(np.add, mean_square, t, mean_square)
        yield partial(np.sqrt, mean_square, t)
        yield partial(np.add, t, scalar(self.epsilon, w), t)
        yield partial(np.divide, g, t, t)
        if velocity is not None:
            yield partial(np.multiply, velocity, scalar(self.momentum, w), velocity)
            yield partial(np.add, velocity, t, velocity)
        yield partial(np.multiply, t if velocity is None else velocity, named["rate"], t)
        yield partial(np.subtract, w, t, w)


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
        first, root = 1 - self.beta1 ** (step + 1), math.sqrt(1 - self.beta2 ** (step + 1))
        unit = math.sqrt(1 - self.beta2)
        return {
            "rate": rate * root / first * (1 - self.beta1) / unit,
            "epsilon": self.epsilon * (root if corrected_epsilon else 1) / unit,
        }

    def calls(self, w: Array, g: Array, t: Array, **named: Array) -> Iterator[Call]:
        sums, squares = named["sums"], named["squares"]
        yield partial(np.multiply, sums, scalar(self.beta1, w), sums)
        yield partial(np.add, sums, g, sums)
        yield partial(np.square, g, t)
        yield partial(np.multiply, squares, scalar(self.beta2, w), squares)
        yield partial(np.add, squares, t, squares)
        yield partial(np.sqrt, squares, t)
        yield partial(np.add, t, named["epsilon"], t)
        yield partial(np.divide, sums, t, t)
        yield partial(np.multiply, t, named["rate"], t)
        yield partial(np.subtract, w, t, w)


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

    def calls(self, w: Array, g: Array, t: Array, **named: Array) -> Iterator[Call]:
        if self.weight_decay:
            yield partial(np.multiply, w, named["keep"], w)
        yield from super().calls(w, g, t, **named)
