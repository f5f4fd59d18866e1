"""What a layer can ask for while it is lowered, and the record of what all layers asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from nntrain.config import PropertyError
from nntrain.graph import BATCH, Copy, Input, Role, Shape, ShapeError, Spec, Value, Weight
from nntrain.graph.spec import show
from nntrain.layers import initializers
from nntrain.layers.initializers import Initializer
from nntrain.layers.limits import check_size
from nntrain.layers.masks import blocking, varies

if TYPE_CHECKING:
    from nntrain.layers.cache import KeyValueCache


class WeightInfo(NamedTuple):
    layer: str
    value: Value
    initializer: Initializer
    fans: tuple[int, int]
    trained: bool
    l2: float
    decay: float
    optional: bool = False
    """Its first value changes no output, so weights from a model without it still fit."""


class Label(NamedTuple):
    value: Value
    categorical: bool
    binary: bool = False
    """Whether each unit is a yes or no of its own, so that a row of zeros is a label too."""
    tokens: int = 0
    """If it holds token numbers, the size of the vocabulary."""
    output: Value | None = None
    """What training and evaluation give in place of a prediction that is too large to hold."""


class MovingAverage(NamedTuple):
    momentum: float
    """The weight of the old value."""
    fewest_samples: int
    """A smaller batch leaves it as it is."""


class Rounding(NamedTuple):
    """What of a layer is rounded to the levels of integers."""

    weight_bits: int = 0
    input: bool = False
    output: Literal["learned", "like_input"] | None = None
    learns: bool = True
    """Whether training moves its ranges."""
    obeys_scales: bool = True
    """Whether the scales that its keys state are in force."""


@dataclass
class Trace:
    """A network lowered for training or for inference. Keys are the layers' names."""

    training: bool
    dtype: np.dtype[Any]
    seed: int
    batch_size: int = 1
    saves_in_half: bool = False
    """Whether the backward pass reads activations that were rounded to 16 bits."""
    fixes_batch_size: bool = False
    """Whether a weight's shape depends on it."""
    weights: dict[str, WeightInfo] = field(default_factory=dict)
    """By `layer.weight`, in the order of a `.bin` file."""
    users: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each weight, the layers that use it, and the `l2` that each asks for."""
    updates: dict[str, Value] = field(default_factory=dict)
    """What weights without a gradient become in a training step."""
    averages: dict[str, MovingAverage] = field(default_factory=dict)
    """Those of them that are moving averages."""
    inputs: dict[str, Value] = field(default_factory=dict)
    """In the order of a record, as are the labels and the outputs."""
    labels: dict[str, Label] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    losses: dict[str, Value] = field(default_factory=dict)
    """One number a sample."""
    values: dict[str, tuple[Value, ...]] = field(default_factory=dict)
    """Each layer's outputs."""
    indices: dict[str, int] = field(default_factory=dict)
    """The inputs that hold indices, which must not be scaled, and how many each may tell apart."""
    verbatim: set[str] = field(default_factory=set)
    """Other inputs that must not be scaled: masks, lengths, the weights of samples."""
    masks: dict[Value, Value] = field(default_factory=dict)
    """For each value that is a padded sequence, its mask."""
    rounding: Mapping[str, Rounding] = field(default_factory=dict)
    """For each layer that is quantized, what of it is rounded."""
    ranges: dict[str, Value] = field(default_factory=dict)
    """For each weight that holds the range of a rounded activation, that activation unrounded."""
    random_streams: int = 0
    cache: "KeyValueCache | None" = None
    """While a language model generates, the keys and values of the tokens so far."""

    def reported_l2(self, weight: str) -> float:
        """Its constant in the reported loss, where NNTrainer counts each user of a shared one."""
        return sum(self.users[weight].values()) if self.weights[weight].trained else 0


@dataclass(frozen=True)
class Scope:
    """One layer's view of the trace.

    Its members are public, through `nntrain.extend`. What only our own layers need is a function.
    """

    trace: Trace
    layer: str
    owner: str
    """The layer whose weights it uses: itself, unless it has `shared_from`."""
    trainable: bool | Literal["biases"]

    @property
    def training(self) -> bool:
        return self.trace.training

    def weight(
        self,
        name: str,
        shape: Shape,
        initializer: Initializer = Initializer.XAVIER_UNIFORM,
        *,
        trained: bool = True,
        is_bias: bool = False,
        optional: bool = False,
        l2: float = 0,
        decay: float = 0,
        order: tuple[int, ...] | None = None,
        fans: tuple[int, int] | None = None,
    ) -> Value:
        """A weight of this layer. `order` lists its axes as it is best stored, outermost first."""
        check_size(shape, "a weight")
        weights, key = self.trace.weights, f"{self.owner}.{name}"
        known, users = weights.get(key), self.trace.users.setdefault(key, {})
        if known and known.value.shape != shape:
            sizes = f"{show(shape)} here, but {show(known.value.shape)} in {next(iter(users))!r}"
            raise PropertyError("shared_from", f"the shared {name} is {sizes}; make them equal")
        if known and known.trained and self.layer not in users:
            weights[key] = weights.pop(key)  # A `.bin` file has it where its last user stands.
        users[self.layer] = l2
        if known and self.layer != self.owner:
            return known.value
        # The owner's keys count, even if a layer that shares its weights runs before it.
        value = known.value if known else Weight(key, Spec.of(shape, self.trace.dtype, order))()
        fans = fans or initializers.fans(shape)
        trained &= is_bias if self.trainable == "biases" else bool(self.trainable)
        weights[key] = WeightInfo(
            self.owner, value, initializer, fans, trained, l2, decay, optional
        )
        return value

    def update(self, weight: Value, new: Value) -> None:
        """Give a weight that is not trained a new value after each training step."""
        self.trace.updates[_name_of(weight)] = new.reshape(*weight.shape)

    def latest(self, weight: Value) -> Value:
        """A weight after this step's updates so far, by layers that share it or by earlier rows."""
        return self.trace.updates.get(_name_of(weight), weight)

    def uniform(self, like: Value | Shape) -> Value:
        """Fresh random numbers in [0, 1) for each sample, shaped like a value."""
        from nntrain.ops.random import uniform

        spec = like.spec if isinstance(like, Value) else Spec.of(like, self.trace.dtype)
        self.trace.random_streams += 1
        return uniform(spec, self.trace.seed, self.trace.random_streams, self.trace.dtype)

    def batch_rows(self) -> tuple[int, Value]:
        """`batch_size`, which then cannot change, and each sample's number within its batch."""
        self.trace.fixes_batch_size = True
        return self.trace.batch_size, Input("", Spec.of((BATCH,), np.intp), Role.ROW)()

    def is_random(self, rate: float) -> bool:
        """Whether dropout or the like is at work at this rate."""
        return self.training and rate > 0.001  # NNTrainer's threshold.

    def dropout(self, x: Value, rate: float) -> Value:
        if not self.is_random(rate):
            return x
        return x * (self.uniform(x) >= rate) * (1 / (1 - rate))

    def indices(self, x: Value, count: int, advice: str) -> Value:
        """`x` as whole numbers. One outside [0, count) stops the run, with this advice."""
        from nntrain.ops.indexing import Indices

        for name in self._inputs_behind(x):
            self.trace.indices[name] = max(count, self.trace.indices.get(name, 0))
        return Indices(count, self.layer, advice)(x)

    def verbatim(self, x: Value) -> Value:
        """`x`, whose values matter as they are, so that no data set may standardize them."""
        self.trace.verbatim.update(self._inputs_behind(x))
        return x

    def _inputs_behind(self, x: Value) -> list[str]:
        """The input of the model that `x` is a part or a copy of, if there is one."""
        while isinstance(x.base.node.op, Copy):
            x = x.base.node.inputs[0]
        return [name for name, value in self.trace.inputs.items() if value is x.base]

    def mask(self, x: Value) -> Value | None:
        """If `x` is a padded sequence: 1 at its real steps and 0 at the others, in its rank."""
        return self.trace.masks.get(x)

    def masked(self, y: Value, mask: Value | None) -> Value:
        """`y`, from now on with this mask. A single step is no sequence, and has none."""
        if mask and mask.spec.size > 1:
            self.trace.masks[y] = mask
        return y

    def row_mask(self, x: Value) -> Value | None:
        """The mask as (batch, step), for a layer that takes the rows of `x` as its steps."""
        mask = self.mask(x)
        if mask and not mask.spec.size == mask.shape[-2] == x.shape[-2]:
            raise ShapeError("needs the steps of a padded sequence as its rows; permute it back")
        return mask and mask.reshape(BATCH, x.shape[-2])

    def blocked(self, scores: Value, axis: int) -> Value:
        """Scores in which padding gets nothing from a softmax along this axis."""
        mask = self.mask(scores)
        return scores + blocking(mask) if mask and varies(mask, [axis]) else scores

    def label(self, shape: Shape, *, categorical: bool = False, binary: bool = False) -> Value:
        """The label of this layer; a categorical one holds a probability for each class."""
        value = Input(self.layer, Spec.of(shape, self.trace.dtype), Role.LABEL)()
        self.trace.labels[self.layer] = Label(value, categorical, binary)
        return value

    def add_loss(self, terms: Value) -> None:
        """Each sample's loss is the sum of its terms; the batch's is the mean of its samples'."""
        terms = terms.sum(range(1, terms.ndim)) if math.prod(terms.shape[1:]) > 1 else terms
        self.trace.losses[self.layer] = terms.reshape(BATCH)


def update_moving_average(
    scope: Scope, weight: Value, sample: Value, momentum: float, *, fewest_samples: int = 1
) -> None:
    """Make a weight that is not trained the moving average of a value from each step."""
    scope.update(weight, scope.latest(weight) * momentum + sample * (1 - momentum))
    scope.trace.averages[_name_of(weight)] = MovingAverage(momentum, fewest_samples)


def rounding_of(scope: Scope) -> Rounding:
    return scope.trace.rounding.get(scope.layer, Rounding())


def _name_of(weight: Value) -> str:
    assert isinstance(weight.node.op, Weight)
    return weight.node.op.name
