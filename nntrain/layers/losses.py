"""What all losses share, and the three that most models use.

Each takes a label of its input's shape, and outputs the model's prediction. An optional second
input weights the samples, or their rows. Padded steps add nothing to the loss.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nntrain.config import Fraction, NonNegative, PropertyError
from nntrain.graph import BATCH, Array, ShapeError, Value
from nntrain.graph.spec import show
from nntrain.layers.axes import aligned
from nntrain.layers.base import Layer, layers
from nntrain.layers.masks import masked_reduce, varies
from nntrain.layers.scope import Scope
from nntrain.ops.activation import sigmoid, softplus
from nntrain.ops.loss import softmax_cross_entropy

ClassWeights = Literal["balanced"] | tuple[NonNegative, ...]


class Loss(Layer):
    """A layer that asks its scope for a label, and adds a loss to it."""

    gives_logits: ClassVar[bool] = False
    """Whether it is a classification loss that outputs logits instead of probabilities."""

    def mixes(self, x: Value) -> Collection[int]:
        return ()


class TaskLoss(Loss):
    """A loss that asks more of the data than a label in the shape of its output.

    These attributes are not on `Loss`, since a plug-in's loss may have keys of the same names.
    """

    task: ClassVar[str] = ""
    """See `Port.task`."""
    quantiles: tuple[float, ...] = ()
    """See `Port.quantiles`."""
    needed_inputs: ClassVar[int] = 1
    """How many of its inputs its output depends on. A later one only weights the samples."""


def add_weighted_loss(
    scope: Scope, x: Value, terms: Value, weights: Value | None, method: str
) -> None:
    """Add the weighted `mean` or `sum` of each sample's terms, leaving out the padding of `x`."""
    if weights:
        weights = aligned(terms, scope.verbatim(weights))[1]
        sizes = zip(weights.shape, terms.shape)
        if weights.ndim > terms.ndim or any(size not in (1, full) for size, full in sizes):
            raise ShapeError(
                f"needs one weight a sample, or {show(terms.shape)}, as a second input"
            )
        terms *= weights
    mask = scope.mask(x)
    terms = terms * mask if mask else terms
    scope.add_loss(masked_reduce(terms, mask, method, tuple(range(1, terms.ndim))))


def at_least_2d(x: Value) -> Value:
    """Labels always have an axis, so a single number gets one."""
    return x if x.ndim > 1 else x.reshape(BATCH, 1)


def mask_classes(scope: Scope, x: Value, label: Value) -> tuple[Value, Value]:
    """Mask the padding in logits and label, if the classes are the steps of a sequence."""
    mask = scope.mask(x)
    return (scope.blocked(x, -1), label * mask) if mask and varies(mask, [-1]) else (x, label)


class Regression(Loss):
    def cost(self, error: Value) -> Value:
        raise NotImplementedError

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        x = at_least_2d(x)
        add_weighted_loss(scope, x, self.cost(x - scope.label(x.shape)), weights, "mean")
        return x


@layers.register("mse")
@dataclass(frozen=True, kw_only=True)
class MeanSquaredError(Regression):
    """The mean of the squared errors, over all elements."""

    def cost(self, error: Value) -> Value:
        return error**2


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Loss):
    label_smoothing: Fraction = 0.0
    """The fraction of each label that is spread evenly over the classes."""
    class_weights: ClassWeights = ()
    """A factor on each class's loss, or on the labels 0 and 1; `balanced` evens the classes out."""

    def _label(self, scope: Scope, x: Value, binary: bool) -> Value:
        label = scope.label(x.shape, categorical=True, binary=binary)
        smoothing, classes = self.label_smoothing, 2 if binary else x.shape[-1]
        return label * (1 - smoothing) + smoothing / classes if smoothing else label

    def _factors(self, count: int) -> Array:
        if self.class_weights == "balanced":  # Compiling a model with its data replaces the word.
            message = "class_weights = balanced needs the training data; write the numbers"
            raise PropertyError("class_weights", message)
        if len(self.class_weights) != count:
            message = f"class_weights needs {count} numbers, one a class"
            raise PropertyError("class_weights", f"{message}; got {len(self.class_weights)}")
        return np.array(self.class_weights)

    def binary(self, scope: Scope, x: Value, weights: Value | None) -> Value:
        label, negative_loss = self._label(scope, x, binary=True), softplus(x)
        if not self.class_weights:
            terms = negative_loss - x * label
        else:
            no, yes = self._factors(2) if x.shape[-1] == 1 else (1, self._factors(x.shape[-1]))
            terms = negative_loss * ((1 - label) * no) + (negative_loss - x) * (label * yes)
        add_weighted_loss(scope, x, terms, weights, "mean")
        return x if self.gives_logits else sigmoid(x)

    def categorical(self, scope: Scope, x: Value, weights: Value | None) -> Value:
        x, label = mask_classes(scope, x, self._label(scope, x, binary=False))
        if self.class_weights:
            label *= self._factors(x.shape[-1])
        probabilities, rows = softmax_cross_entropy(x, label)
        add_weighted_loss(scope, x, rows, weights, "sum")
        return x if self.gives_logits else probabilities


@layers.register("cross_sigmoid")
@dataclass(frozen=True, kw_only=True)
class CrossSigmoid(CrossEntropy):
    """Binary cross-entropy of logits, averaged over all elements. It outputs probabilities."""

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        return self.binary(scope, at_least_2d(x), weights)


@layers.register("cross_softmax")
@dataclass(frozen=True, kw_only=True)
class CrossSoftmax(CrossEntropy):
    """Cross-entropy of logits along the width, summed over rows. It outputs probabilities."""

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        return self.categorical(scope, at_least_2d(x), weights)
