"""What all layers have in common."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

from nntrain.config import Dimensions, Name, NonNegative, Positive, Registry
from nntrain.graph import Shape, Value
from nntrain.layers.activations import Activation
from nntrain.layers.axes import axis_of
from nntrain.layers.initializers import Initializer
from nntrain.layers.scope import Scope

TensorType = Literal["FP32", "FP16"]


class Connection(NamedTuple):
    """An output of a layer, typed as `name` or `name(index)`."""

    layer: str
    output: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([^\s()]+)\s*(?:\(\s*(\d+)\s*\))?", text)
        if not match:
            raise ValueError("must be names of layers with commas between them, such as a, b(1)")
        return cls(Name.parse(match[1]), int(match[2] or 0))

    def __str__(self) -> str:
        return f"{self.layer}({self.output})" if self.output else self.layer


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer declares its INI keys as fields, and builds its computation in `lower`."""

    retired: ClassVar[Mapping[str, str]] = {
        "hiddensize": "write 'unit', or on an input 'input_shape'",
        "softmax": "write 'activation = softmax'",
    }
    repeats_output: ClassVar[bool] = False
    """Whether `name(1)`, `name(2)`, ... all refer to its only output."""
    sees_rows: ClassVar[bool] = False
    """Whether its result depends on a row's position, although it does not mix the rows."""

    input_layers: tuple[Connection, ...] = ()
    """The layers that it reads; by default, the layer before it."""
    input_shape: tuple[Dimensions, ...] = ()
    """Makes it an input of the model. With `input_layers`, it checks their shapes instead."""
    activation: Activation = Activation.NONE
    """The function that is applied to its output."""
    flatten: bool = False
    """Flattens its output, after the activation."""
    trainable: Literal["biases"] | bool = True
    """False freezes its weights, and `biases` trains only its biases. Gradients still pass."""
    distribute: bool = False
    """Applies it, with one set of weights, to each row of a 1:T:W input, and stacks the results."""
    shared_from: Name | None = None
    """Uses the weights of this other layer."""
    clip_grad_by_norm: NonNegative | None = None
    """Scales its gradients down where the norm of all clipped gradients exceeds this."""
    learning_rate_scale: NonNegative = 1.0
    """Multiplies the learning rate for its weights."""
    quantize: Literal["int8", "int4"] | bool | None = None
    """In place of `quantize` in `[Model]`. False keeps it in float32, in an int8 export too."""
    loss_scale: Positive = 1.0
    """Ignored, as in NNTrainer; use `loss_scale` in `[Model]`."""
    weight_dtype: TensorType | None = None
    """Ignored; use `model_tensor_type` in `[Model]`."""
    packed: bool = True
    """Ignored, like `weight_dtype`."""
    engine: Literal["cpu", "gpu", "qnn"] = "cpu"
    """Ignored: all layers run on the CPU."""
    print: bool = False
    """Ignored, as in NNTrainer."""

    @property
    def stands_alone(self) -> bool:
        """Whether, without `input_layers`, it reads no layer rather than the one before it."""
        return bool(self.input_shape)

    def lower(self, *arguments: Any, **_: Any) -> Value | Sequence[Value]:
        """Compute the output or outputs from `(scope, *inputs)`, once and on symbolic values."""
        raise NotImplementedError

    def mixes(self, x: Value) -> Collection[int]:
        """The axes of an input along which it combines or moves values; by default, all.

        If the steps of a padded sequence are not among them, the outputs have the same padding.
        If they are, `lower` finds zeros in the padding.
        """
        return range(1, x.ndim)

    def activate(self, scope: Scope, y: Value) -> Value:
        return self.activation(
            scope.blocked(y, axis_of(y, -1)) if self.activation.is_softmax else y
        )


class Pointwise(Layer):
    """A layer in which each output element depends only on the inputs at that index."""

    def mixes(self, x: Value) -> Collection[int]:
        return ()


# The registry imports these modules in order until it finds a type, so common ones come first.
_FAMILIES = (
    "inputs",
    "dense",
    "losses",
    "convolution",
    "pooling",
    "elementwise",
    "shapes",
    "normalization",
    "embedding",
    "recurrent",
    "attention",
    "positions",
    "routing",
    "arithmetic",
    "extra_losses",
    "task_losses",
    "token_loss",
    "upsampling",
    "preprocessing",
    "tabular",
    "centroids",
    "quantization",
    "retired",
)
layers = Registry("layer", Layer, modules=tuple(f"nntrain.layers.{name}" for name in _FAMILIES))


def register_variant(kind: str, *bases: type[Layer], doc: str, **attributes: object) -> None:
    """Register a layer that has the keys of its bases, and differs only in class attributes."""
    namespace = {"__module__": __name__, "__doc__": doc, **attributes}
    cls = make_dataclass(kind, [], bases=bases, namespace=namespace, frozen=True, kw_only=True)
    layers.register(kind)(cls)


@dataclass(frozen=True, kw_only=True)
class Weighted(Layer):
    """A layer with matrices or filters, and biases."""

    weight_initializer: Initializer = Initializer.XAVIER_UNIFORM
    """How matrices and filters are initialized."""
    weight_regularizer: Literal["none", "l2norm"] = "none"
    """`l2norm` adds the constant times the weight to its gradient."""
    weight_regularizer_constant: NonNegative = 1.0
    """The strength of `l2norm`."""
    weight_decay: NonNegative = 0.0
    """Adds this times the weight to its gradient, with no term in the loss."""
    bias_initializer: Initializer = Initializer.ZEROS
    """How biases are initialized."""
    bias_decay: NonNegative = 0.0
    """The same as `weight_decay`, for biases."""
    disable_bias: bool = False
    """Leaves the biases out."""

    def matrix(
        self,
        scope: Scope,
        name: str,
        shape: Shape,
        start: Initializer | None = None,
        **options: Any,
    ) -> Value:
        l2 = self.weight_regularizer_constant if self.weight_regularizer == "l2norm" else 0
        return scope.weight(
            name, shape, start or self.weight_initializer, l2=l2, decay=self.weight_decay, **options
        )

    def bias(self, scope: Scope, name: str, size: int, **options: Any) -> Value:
        return scope.weight(
            name, (size,), self.bias_initializer, decay=self.bias_decay, is_bias=True, **options
        )
