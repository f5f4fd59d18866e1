"""Operator fusion: constants go into weights, and activations into the operator before them."""

import math
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from nntrain.graph import Array
from nntrain.interop.exporting.operators import WEIGHTED, Listing, Operator, Tensor

_POOLS = ("max_pool", "average_pool")
_TAKE_ACTIVATIONS = WEIGHTED | {"add", "subtract", "multiply"}


def fuse(listing: Listing, kinds: Collection[str], channel_axis: int) -> None:
    fusion = _Fusion(listing, kinds, channel_axis)
    for absorb in (fusion.merge_factors, fusion.fold_into_weights, fusion.fuse_activation):
        fusion.run(absorb)


class _Fusion:
    """Each rule tries to move an operator's work into an earlier one, and says whether it did."""

    def __init__(self, listing: Listing, kinds: Collection[str], channel_axis: int) -> None:
        self.listing, self.kinds, self.channel_axis = listing, kinds, channel_axis
        self.producers = listing.producers()
        self.readers = Counter(
            [*listing.outputs, *(x for o in listing.operators for x in o.inputs)]
        )

    def run(self, absorb: Callable[[Operator], bool]) -> None:
        bypassed: dict[Tensor, Tensor] = {}
        for operator in self.listing.operators:
            operator.inputs = [bypassed.get(x, x) for x in operator.inputs]
            keeps_shape = operator.inputs and operator.inputs[0].shape == operator.output.shape
            if keeps_shape and not operator.scales and absorb(operator):
                x = bypassed[operator.output] = operator.inputs[0]
                self.readers[x] += self.readers[operator.output] - 1
        self.listing.operators = [
            each for each in self.listing.operators if each.output not in bypassed
        ]
        self.listing.outputs = [bypassed.get(y, y) for y in self.listing.outputs]

    def source(self, operator: Operator, through: Collection[str] = ()) -> Operator | None:
        """The operator before this one, skipping the kinds `through`, if it is safe to change."""
        while True:
            x = operator.inputs[0]
            if self.readers[x] != 1 or x not in self.producers or self.producers[x].scales:
                return None
            operator = self.producers[x]
            if operator.kind not in through:
                return operator if operator.activation == "none" else None

    def merge_factors(self, operator: Operator) -> bool:
        """Merge two constant factors into one, or a sum and its factor into a mean."""
        factor, source = _constant(operator, "multiply"), self.source(operator)
        if factor is None or source is None:
            return False
        if (earlier := _constant(source, "multiply")) is not None:
            source.inputs[1] = Tensor.of(earlier * factor)
            return True
        count = math.prod(source.inputs[0].shape[axis] for axis in source.axes)
        if source.kind == "sum" and "mean" in self.kinds and _is_one(factor * count):
            source.kind = "mean"
            return True
        return False

    def fold_into_weights(self, operator: Operator) -> bool:
        """Fold a constant factor or term (a bias, a batch normalization), even across pooling."""
        factor, term = _constant(operator, "multiply"), _constant(operator, "add")
        constant = term if factor is None else factor
        if constant is None:
            return False
        if factor is not None and _is_one(factor):
            return True
        # Max pooling commutes with a factor only if that is not negative.
        through = _POOLS if factor is None or factor.min() >= 0 else ("average_pool",)
        source = self.source(operator, through)
        if source is None or source.kind not in WEIGHTED:
            return False
        axis = -1 if source.kind == "dense" else self.channel_axis
        pooled = source.output is not operator.inputs[0]
        if constant.size != constant.shape[axis] or (pooled and axis != self.channel_axis):
            return False
        _, weights, bias = (x.data for x in source.inputs)
        assert weights is not None and bias is not None
        if factor is None:
            source.inputs[2] = Tensor.of(bias + constant.reshape(-1))
        else:
            scaled = weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
            source.inputs[1:] = Tensor.of(scaled), Tensor.of(bias * factor.reshape(-1))
        return True

    def fuse_activation(self, operator: Operator) -> bool:
        source = self.source(operator, ["max_pool"]) if operator.kind in ("relu", "relu6") else None
        if source is None or source.kind not in _TAKE_ACTIVATIONS:
            return False
        source.activation = "relu" if operator.kind == "relu" else "relu6"
        return True


def _constant(operator: Operator, kind: str) -> Array | None:
    return operator.inputs[1].data if operator.kind == kind else None


def _is_one(factor: Array) -> bool:
    """Whether it is 1, to within the rounding error of a number times its reciprocal."""
    return bool(np.abs(factor - 1).max() <= 2 * np.finfo(np.float32).eps)
