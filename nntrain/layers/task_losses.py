"""The losses of segmentation, anomaly detection, forecasts with quantiles, and similarity."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nntrain.config import Above, AtMost, Below, NonNegative, Positive, PropertyError
from nntrain.graph import BATCH, ShapeError, Value, constant
from nntrain.layers.base import layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.limits import check_constant_size
from nntrain.layers.losses import CrossEntropy, TaskLoss, add_weighted_loss
from nntrain.layers.masks import common_mask, masked_reduce
from nntrain.layers.scope import Scope
from nntrain.ops.activation import relu, softplus
from nntrain.ops.loss import softmax_cross_entropy


@layers.register("cross_dice")
@dataclass(frozen=True, kw_only=True)
class CrossDice(CrossEntropy):
    """For logits of height:width:classes, the pixels' mean cross-entropy plus the Dice loss.

    It outputs probabilities. A pixel whose label is all zeros is ignored.
    """

    dice_weight: NonNegative = 1.0
    """The factor on the Dice loss, which gives a small region as much weight as a large one."""

    def lower(self, scope: Scope, x: Value) -> Value:
        if x.ndim < 3 or x.shape[-1] < 2:
            raise ShapeError("needs height:width:classes, with a unit for the background too")
        pixels, classes = range(1, x.ndim - 1), x.shape[-1]
        label = scope.label(x.shape, categorical=True)
        if mask := scope.mask(x):
            x, label = scope.blocked(x, -1), label * mask
        counted = label.sum(-1, keepdims=True)
        target, smoothing = label, self.label_smoothing
        if smoothing:
            target = label * (1 - smoothing) + counted * (smoothing / classes)
        if self.class_weights:
            target *= self._factors(classes)
        probabilities, rows = softmax_cross_entropy(x, target)
        loss = rows.sum(pixels) / counted.sum(pixels).map(np.maximum, 1)
        if self.dice_weight:
            # The added 1 gives a class that is absent, and predicted to be, a perfect score.
            overlap = (probabilities * label).sum(pixels) * 2 + 1
            dice = overlap / ((probabilities * counted + label).sum(pixels) + 1)
            loss += (1 - dice.mean(-1, keepdims=True)) * self.dice_weight
        scope.add_loss(loss)
        return probabilities


@layers.register("reconstruction")
@dataclass(frozen=True, kw_only=True)
class Reconstruction(TaskLoss):
    """The mean squared difference from the model's first input, or from a second input.

    It outputs the anomaly score: that difference over the weight `threshold`, which a run sets.
    Its label is 1 for an anomaly, which then adds nothing to the loss.
    """

    task, needed_inputs = "anomaly", 2

    false_alarms: Annotated[float, Above(0), AtMost(0.5)] = 0.01
    """The share of the normal validation samples that are to score above 1."""

    def lower(self, scope: Scope, x: Value, original: Value | None = None) -> Value:
        original = original or next(iter(scope.trace.inputs.values()))
        size = original.spec.size
        if x.shape != original.shape and not x.spec.size == x.shape[-1] == size:
            raise ShapeError(f"needs the shape of what it reconstructs, or a row of {size} values")
        squares = (x.reshape(*original.shape) - original) ** 2
        mask, axes = common_mask(map(scope.mask, (x, original)), squares), range(1, squares.ndim)
        error = masked_reduce(squares * mask if mask else squares, mask, "mean", tuple(axes))
        error = error.reshape(BATCH, 1, 1, 1)
        scope.add_loss(error * (1 - scope.label(error.shape, categorical=True, binary=True)))
        return error / scope.weight("threshold", (1,), Initializer.ONES, trained=False)


@layers.register("quantile")
@dataclass(frozen=True, kw_only=True)
class Quantile(TaskLoss):
    """The mean pinball loss. From a row of quantiles × N values, it outputs 1:quantiles:N.

    The outputs are built outwards from the median, so they never cross.
    """

    quantiles: tuple[Annotated[float, Above(0), Below(1)], ...] = (0.1, 0.5, 0.9)
    """The quantiles, in rising order. Metrics such as `mae` judge the median, 0.5."""

    def __post_init__(self) -> None:
        if 0.5 not in self.quantiles or list(self.quantiles) != sorted(set(self.quantiles)):
            message = "quantiles must rise and include the median, as 0.1, 0.5, 0.9 do"
            raise PropertyError("quantiles", message)

    def lower(self, scope: Scope, x: Value, weights: Value | None = None) -> Value:
        count, median = len(self.quantiles), self.quantiles.index(0.5)
        size, rest = divmod(x.spec.size, count)
        if rest:
            raise ShapeError(f"needs {count} values for each label, one for each quantile")
        x, rank = x.reshape(BATCH, 1, count, size), np.arange(count)[:, None] - median
        # Row i of `sums` adds up the gaps between the median and quantile i.
        sums = np.sign(rank) * ((rank * rank.T > 0) & (abs(rank.T) <= abs(rank)))
        y = constant(sums, x.dtype) @ softplus(x) + x.slice(2, median, median + 1)
        error = scope.label((BATCH, 1, 1, size)) - y
        pinball = error * np.array(self.quantiles)[:, None] + relu(-error)
        add_weighted_loss(scope, y, pinball, weights, "mean")
        return y


@layers.register("triplet")
@dataclass(frozen=True, kw_only=True)
class Triplet(TaskLoss):
    """The triplet loss of embeddings, which it outputs with length 1. The label is a class number.

    Each sample is to be nearer to the batch's others of its class than to the nearest of any other.
    """

    task = "similarity"

    margin: Positive = 0.2
    """How much nearer they are to be, in cosine similarity."""

    def lower(self, scope: Scope, x: Value) -> Value:
        size = x.spec.size
        x = x.reshape(BATCH, size)
        x /= ((x**2).sum(1, keepdims=True) + 1e-12) ** 0.5
        label = scope.label((BATCH, 1, 1, 1)).reshape(BATCH, 1)
        count, row = scope.batch_rows()
        check_constant_size(count, size)
        # Samples meet only in sums, so each puts itself into its own row of a table of the batch.
        own = row.astype(x.dtype).reshape(BATCH, 1).map(np.equal, np.arange(count)).astype(x.dtype)
        table = (own.reshape(BATCH, 1, count) * x.reshape(BATCH, size, 1)).sum(0)
        filled, similarities = own.sum(0), x @ table
        same = label.map(np.equal, (own * label).sum(0)).astype(x.dtype) * filled
        positives, negatives = same - own, filled - same
        far = 3 + self.margin  # Below any cosine by more than the margin.
        nearest = (similarities - far * (1 - negatives)).max(1, keepdims=True)
        terms = relu(nearest - similarities + self.margin) * positives
        scope.add_loss(terms.sum(1) / positives.sum(1).map(np.maximum, 1))
        return x.reshape(BATCH, 1, 1, size)
