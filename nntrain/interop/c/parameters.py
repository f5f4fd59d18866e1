"""The arrays that the C functions take, and the way from them to a graph's inputs and labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nntrain.compiler import Graph
from nntrain.data import Preprocessing
from nntrain.graph import Input, Key, Node, Role, Site, Spec, State, Value, building
from nntrain.interop.c.spelling import identifier
from nntrain.interop.c.unit import Unit
from nntrain.layers import Trace


class Parameter(NamedTuple):
    name: str
    spec: Spec
    type: str = "float"
    """Of an element, in C."""


class Inputs(NamedTuple):
    parameters: Sequence[Parameter]
    decode: Callable[..., Sequence[Value]] = lambda *values: values
    """From the parameters to the model's inputs, before they are scaled."""


def parameters_for(unit: Unit, kind: str, values: Mapping[str, Value]) -> list[Parameter]:
    """One for each layer, and a macro with its size. Several have their layers' names."""
    words: list[str] = []
    for layer, x in values.items():
        words.append(identifier(f"{kind} {layer}", words) if len(values) > 1 else kind)
        title = kind if len(values) == 1 else f"{layer} label" if kind == "label" else layer
        unit.define(f"{title} size", x.spec.size)
    return [Parameter(word, Spec.of(x.shape, x.dtype)) for word, x in zip(words, values.values())]


def declared(parameters: Sequence[Parameter]) -> str:
    return ", ".join(f"const {each.type} *{each.name}" for each in parameters)


def marking_unused(parameters: Sequence[Parameter], code: str) -> str:
    """An input that only the loss reads is a parameter of `predict` all the same."""
    words = set(re.findall(r"\w+", code))
    return "".join(f"    (void){x.name};\n" for x in parameters if x.name not in words) + code


def in_place(unit: Unit, parameter: Parameter) -> Value:
    """A parameter that is read where the caller has it."""
    cast = f"(const u{parameter.type} *)" * parameter.type.startswith("int")
    unit.places[parameter.name] = cast + parameter.name
    return State(parameter.name, parameter.spec)()


def scaled(
    trace: Trace, learned: Preprocessing, inputs: Sequence[Value], labels: Sequence[Value] = ()
) -> dict[Key, Value]:
    """What stands for each input and label of the network."""
    sides = (
        (Role.DATA, trace.inputs, inputs, learned.input_coding),
        (Role.LABEL, trace.labels, labels, learned.label_coding),
    )
    result = {}
    for role, names, values, coding in sides:
        for index, (name, x) in enumerate(zip(names, values)):
            scaling = coding(index).scaling
            with building(Site(name)):
                x = (x - scaling.mean) / scaling.deviation if scaling else x
                result[Key(role, name)] = x.contiguous()
    return result


def with_inputs(graph: Graph, values: Mapping[Key, Value]) -> Graph:
    """The graph with these values in place of its inputs."""

    def rule(node: Node, _: tuple[Value, ...]) -> Value | None:
        return values.get(node.op.key) if isinstance(node.op, Input) else None

    return graph.rewrite(rule)
