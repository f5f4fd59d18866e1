"""One layer, from its inputs to its outputs, with the keys that all layers share."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nntrain.config import PropertyError
from nntrain.errors import ConfigError
from nntrain.graph import BATCH, Input, ShapeError, Spec, Value
from nntrain.graph.spec import show
from nntrain.layers import Connection, Layer, Scope, Trace, layers
from nntrain.layers.inputs import InputLayer
from nntrain.layers.shapes import flatten
from nntrain.network.wiring import Wired
from nntrain.ops.activation import Sigmoid, Softmax


class _Repeated(tuple[Value, ...]):
    """One output that answers to any index."""


@contextmanager
def blamed(node: Wired, inputs: Sequence[Value] = ()) -> Iterator[None]:
    """Give a layer's place, and the shapes that it was given, to errors that arise in it."""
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
            raise PropertyError("input_shape", "an input has one shape; write a section for each")
        exact = node.layer.shape if isinstance(node.layer, InputLayer) else None
        spec = Spec.of((BATCH, *(shapes[0] if exact is None else exact)), trace.dtype)
        trace.inputs[node.name] = Input(f"input {node.name}", spec)()
        return [trace.inputs[node.name]]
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
    result = layer.lower(scope, *inputs)
    first, *others = [result] if isinstance(result, Value) else result
    first = layer.activate(first)
    outputs = (flatten(first) if layer.flatten else first, *others)
    return _Repeated(outputs) if layer.repeats_output else outputs


@functools.cache
def _arity(cls: type[Layer]) -> tuple[int, int | None]:
    """The fewest and the most inputs that a layer's `lower` takes."""
    _, _, *parameters = inspect.signature(cls.lower).parameters.values()
    named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    least = sum(p.default is p.empty for p in named)
    return least, None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(named)


def lower_model_loss(kind: str, scope: Scope, y: Value) -> Value:
    """Add the loss that `[Model]` names to a last layer's output; the result is the prediction."""
    if kind == "cross":
        # The cross-entropy of logits is exact where that of probabilities underflows.
        op = y.node.op
        if isinstance(op, Softmax | Sigmoid) and getattr(op, "axis", y.ndim - 1) == y.ndim - 1:
            kind, y = f"cross_{type(op).__name__.lower()}", y.node.inputs[0]
        else:
            message = "loss = cross needs this last layer to have 'activation = softmax' or sigmoid"
            raise PropertyError("activation", message)
    prediction = layers[kind]().lower(scope, y)
    assert isinstance(prediction, Value)
    return prediction
