"""A model as the text of two files."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nntrain.compiler import BudgetError, Graph, Program
from nntrain.data import Preprocessing
from nntrain.errors import ConfigError
from nntrain.formats.contents import Contents, check_finite
from nntrain.graph import Array, Copy, Input, Key, Role, Value
from nntrain.interop.c.compiling import compile_for_device
from nntrain.interop.c.parameters import (
    Inputs,
    Parameter,
    declared,
    in_place,
    marking_unused,
    parameters_for,
    scaled,
    with_inputs,
)
from nntrain.interop.c.ports import Int8Ports
from nntrain.interop.c.spelling import string_literal, utf8
from nntrain.interop.c.training import Training
from nntrain.interop.c.unit import Unit, offset_in_arena
from nntrain.interop.quantization.conversion import to_integers
from nntrain.layers import Trace
from nntrain.network import Network

STACK_BYTES = 1024
"""What `memory_budget` keeps free for the stack."""


class Files(NamedTuple):
    source: str
    header: str
    flash: int
    ram: int
    multiply_adds: int


def encode(
    name: str,
    network: Network,
    contents: Contents,
    training: Training | None,
    raw: bool,
    int8: bool,
) -> Files:
    check_finite(network, contents)
    unit, trace, learned = Unit(name), network.trace, contents.preprocessing or Preprocessing()
    ports = Int8Ports(unit, trace, contents, bool(training)) if int8 else None
    if raw:
        from nntrain.interop.c.sensors import raw_inputs

        inputs = raw_inputs(unit, learned.decoder, network.signature.inputs)
    else:
        inputs = Inputs(parameters_for(unit, "input", trace.inputs))
        inputs = ports.inputs(inputs.parameters) if ports else inputs
    outputs = parameters_for(unit, "output", trace.outputs)
    moving = {*training.graph.gradients, *training.graph.updates} if training else ()
    frozen = {key: array for key, array in contents.weights.items() if key not in moving}
    program = _write_prediction(unit, trace, learned, inputs, outputs, frozen, training, ports)
    names = sum(_write_classes(unit, y, learned.classes(n)) for n, y in enumerate(outputs))
    budget = network.settings.memory_budget
    taken = unit.ram - unit.arena + STACK_BYTES
    try:
        if training:
            training.write(
                unit, inputs, learned, frozen, None if budget is None else budget - taken
            )
    except BudgetError as error:
        unit.arena = max(unit.arena, error.least)
    if budget is not None and taken + unit.arena > budget:
        raise ConfigError(
            f"on a device the model needs at least {taken + unit.arena:,} bytes "
            f"({unit.arena:,} for activations, {STACK_BYTES:,} for the stack, the rest for "
            f"training), but memory_budget is {budget}; raise it"
            + ", freeze more layers, or use sgd"
            * bool(training),
            network.description.model.origin_of("memory_budget"),
        )
    products = sum(node.op.flops(*node.specs) for node in program.graph.nodes)
    return Files(*unit.texts(), unit.source.constant_bytes + names, unit.ram, products // 2)


def _write_prediction(
    unit: Unit,
    trace: Trace,
    learned: Preprocessing,
    inputs: Inputs,
    outputs: list[Parameter],
    frozen: Mapping[str, Array],
    training: Training | None,
    ports: Int8Ports | None,
) -> Program:
    """A sample lies in the arena. Beside `train`, which would overwrite it, it has its own room."""
    first_values = training.add_members(unit) if training else ""
    graph = Graph(dict(zip((Key(Role.OUTPUT, y.name) for y in outputs), _results(trace, learned))))
    graph = training.growth.masked(graph) if training and training.growth else graph
    given = [in_place(unit, x) if training else Input(x.name, x.spec)() for x in inputs.parameters]
    graph = with_inputs(graph, scaled(trace, learned, inputs.decode(*given)))
    if ports:
        outputs, graph = ports.outputs(outputs, to_integers(graph, frozen))
    program = compile_for_device(graph, frozen)
    rooms = {x.op.name: x.outputs[0] for x in program.graph.nodes if isinstance(x.op, Input)}
    lines = []
    for x in inputs.parameters:
        if x.name in rooms:
            offset = offset_in_arena(program, rooms[x.name])
            room = f"({x.type} *)(void *)(model->arena.values + {offset // 4})"
            lines.append(f"    memmove(arena + {offset}, {x.name}, {x.spec.nbytes});")
        else:
            unit.member(x.type, x.name, x.spec.size, x.spec.dtype.itemsize)
            room = f"model->{x.name}"
        unit.export(
            f"{x.type} *{unit.name}_{x.name}({unit.name}_model *model)", f"{{ return {room}; }}"
        )
    lines.append(unit.code(program))
    for y, result in zip(outputs, program.graph.outputs.values()):
        offset = offset_in_arena(program, result)
        lines.append(f"    deliver({y.name}, arena + {offset}, {y.spec.nbytes}, fault);")
    parameters = ", ".join([declared(inputs.parameters), *(f"{y.type} *{y.name}" for y in outputs)])
    code = marking_unused(inputs.parameters, "\n".join(lines))
    unit.add("predict", parameters=parameters, first_values=first_values, code=code)
    return program


def _results(trace: Trace, learned: Preprocessing) -> list[Value]:
    """The outputs in the labels' own units, each row-major in a buffer of its own."""
    results = []
    for index, y in enumerate(trace.outputs.values()):
        if scaling := learned.label_coding(index).scaling:
            y = y * scaling.deviation + scaling.mean
        results.append(Copy(tuple(range(y.ndim)), np.dtype(np.float32))(y))
    return results


def _write_classes(unit: Unit, output: Parameter, classes: tuple[str, ...] | None) -> int:
    """Return the bytes of the names, with their pointers on a device of 32 bits."""
    if not classes:
        return 0
    table = f"{unit.name}_classes{output.name.removeprefix('output')}[{len(classes)}]"
    unit.export(f"const char *const {table}", f"= {{{', '.join(map(string_literal, classes))}}};")
    return sum(len(utf8(name)) + 5 for name in classes)
