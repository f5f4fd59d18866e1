"""Lowers one layer to graph ops, and applies the keys that all layers share."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nntrain.config import PropertyError
from nntrain.errors import ConfigError, warn
from nntrain.graph import BATCH, Input, ShapeError, Spec, Value
from nntrain.graph.spec import show
from nntrain.layers import Connection, Layer, Scope, Trace, layers
from nntrain.layers.axes import flatten
from nntrain.layers.inputs import InputLayer
from nntrain.layers.limits import check_size, check_unrolled
from nntrain.layers.losses import ClassWeights
from nntrain.layers.masks import common_mask, varies
from nntrain.layers.rounding import activated, rounded_input
from nntrain.network.wiring import Wired
from nntrain.ops.activation import Sigmoid, Softmax


class _Repeated(tuple[Value, ...]):
    """The outputs of a layer such as `multiout`, where every index selects the same value."""


@contextmanager
def located_in_layer(node: Wired, inputs: Sequence[Value] = ()) -> Iterator[None]:
    """Add the layer's file and line, and its input shapes, to errors raised in the block."""
    try:
        yield
    except PropertyError as error:
        raise ConfigError(error.message, node.section.origin_of(error.key)) from None
    except ShapeError as error:
        names = [repr(str(source)) for source in node.sources] or ["input_shape"]
        given = ", ".join(f"{name} gives {show(x.shape)}" for name, x in zip(names, inputs))
        raise ConfigError(f"{node.kind} {error.message} ({given})", node.section.origin) from None


def inputs_of(node: Wired, trace: Trace) -> list[Value]:
    shapes = node.layer.input_shape
    if not node.sources:
        if _arity(type(node.layer)) == (0, 0):  # type: ignore[arg-type]
            return []
        if len(shapes) > 1:
            raise PropertyError(
                "input_shape", "an input has one shape, written with colons, such as 1:28:28"
            )
        exact = node.layer.shape if isinstance(node.layer, InputLayer) else None
        shape = exact.sizes if exact else shapes[0]
        spec = Spec.of((BATCH, *(shape or (1,))), trace.dtype)  # Data always has an axis.
        trace.inputs[node.name] = Input(node.name, spec)()
        return [trace.inputs[node.name].reshape(BATCH, *shape)]
    inputs = [_output(source, trace) for source in node.sources]
    if shapes and list(shapes) != [x.shape[1:] for x in inputs]:
        actual = ", ".join(show(x.shape) for x in inputs)
        raise PropertyError(
            "input_shape", f"input_layers give {actual}; correct or remove input_shape"
        )
    return inputs


def _output(source: Connection, trace: Trace) -> Value:
    outputs = trace.values[source.layer]
    if isinstance(outputs, _Repeated):
        return outputs[0]
    if source.output >= len(outputs):
        message = f"there is no {source}: that layer has {len(outputs)} output(s), counted from 0"
        raise PropertyError("input_layers", message)
    return outputs[source.output]


def lower_layer(node: Wired, scope: Scope, inputs: Sequence[Value]) -> tuple[Value, ...]:
    layer = node.layer
    least, most = _arity(type(layer))  # type: ignore[arg-type]
    if not least <= len(inputs) <= (len(inputs) if most is None else most):
        wanted = (
            f"{least} or more" if most is None else least if least == most else f"{least} to {most}"
        )
        raise PropertyError(
            "input_layers",
            f"{node.kind} takes {wanted} input(s), got {len(inputs)}; set input_layers",
        )
    inputs = [rounded_input(scope, x) for x in inputs]
    first, *others = (_apply_by_row if layer.distribute else _apply)(layer, scope, inputs)
    first = scope.masked(activated(scope, layer, first), scope.mask(first))
    if layer.flatten and layer.distribute:
        message = "flatten has no effect beside distribute; add a layer with 'type = flatten'"
        warn(message, node.section.origin_of("flatten"))
    elif layer.flatten:
        first = flatten(_zero_padding(scope, first))
    return _Repeated([first]) if layer.repeats_output else (first, *others)


def _apply(layer: Layer, scope: Scope, inputs: Sequence[Value]) -> list[Value]:
    """Call `lower`. Padding is zeroed first if the layer mixes steps, or else stays masked."""
    prepared, input_masks = [], []
    for x in inputs:
        mask = scope.mask(x)
        if mask and varies(mask, layer.mixes(x)):
            x, mask = _zero_padding(scope, x), None
        prepared.append(x)
        input_masks.append(mask)
    result = layer.lower(scope, *prepared)
    outputs = [result] if isinstance(result, Value) else list(result)
    for index, y in enumerate(outputs):
        check_size(y.shape, "an output")
        if not scope.mask(y):
            # With one output for each input, as in `dropout`, each keeps its own input's mask.
            masks = [input_masks[index]] if len(outputs) == len(inputs) else input_masks
            scope.masked(y, common_mask(masks, y))
    return outputs


def _zero_padding(scope: Scope, x: Value) -> Value:
    mask = scope.mask(x)
    return scope.masked(x * mask, mask) if mask else x


def _apply_by_row(layer: Layer, scope: Scope, inputs: Sequence[Value]) -> list[Value]:
    from nntrain.ops.routing import concat, split

    if len(inputs) != 1 or inputs[0].ndim < 3:
        raise PropertyError("distribute", "distribute needs one input, of 1:rows:width")
    (x,) = inputs
    axis = x.ndim - 2
    if axis not in layer.mixes(x) and not layer.sees_rows:
        return _apply(layer, scope, inputs)
    check_unrolled(x.shape[axis], "rows under distribute")
    rows = [_apply(layer, scope, [row]) for row in split(x, [1] * x.shape[axis], axis)]
    if scope.layer in scope.trace.labels or any(y.ndim < 3 for y in rows[0]):
        raise PropertyError("distribute", "this layer cannot work row by row; remove distribute")
    outputs = [concat(column, -2) for column in zip(*rows)]
    return [scope.masked(y, common_mask([scope.mask(x)], y)) for y in outputs]


@functools.cache
def _arity(cls: type[Layer]) -> tuple[int, int | None]:
    """Return the fewest and the most inputs that a layer's `lower` takes."""
    _, _, *parameters = inspect.signature(cls.lower).parameters.values()
    named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    least = sum(p.default is p.empty for p in named)
    return least, None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(named)


def lower_model_loss(kind: str, scope: Scope, y: Value, class_weights: ClassWeights) -> Value:
    """Apply the loss that `[Model]` names to a last layer's output, and return the prediction."""
    if kind == "cross":
        # The cross-entropy of logits is exact where that of probabilities underflows.
        op = y.node.op
        if not (isinstance(op, Sigmoid) or (isinstance(op, Softmax) and op.axis == y.ndim - 1)):
            raise PropertyError(
                "activation",
                "no layer reads this one, so it is an output, and loss = cross needs it to have "
                "'activation = softmax' or sigmoid; to keep its outputs as logits, write "
                "loss = cross_logits",
            )
        kind = "cross_sigmoid" if isinstance(op, Sigmoid) else "cross_softmax"
        y = scope.masked(y.node.inputs[0], scope.mask(y))
    keys: dict[str, Any] = {"class_weights": class_weights} if class_weights else {}
    prediction = layers[kind](**keys).lower(scope, y)
    assert isinstance(prediction, Value)
    return prediction
