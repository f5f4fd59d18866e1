"""The functions that train, save and load."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nntrain.compiler import Graph
from nntrain.data import Preprocessing
from nntrain.formats.device_state import Counters, Manifest
from nntrain.graph import BATCH, Array, Key, Role, Spec, State
from nntrain.interop.c import schedules
from nntrain.interop.c.compiling import compile_for_device
from nntrain.interop.c.growth import CLASSES, Growth
from nntrain.interop.c.parameters import (
    Inputs,
    declared,
    in_place,
    marking_unused,
    parameters_for,
    scaled,
    with_inputs,
)
from nntrain.interop.c.unit import Unit, offset_in_arena
from nntrain.layers import Trace
from nntrain.optim import Optimizer, Scheduler, Stages
from nntrain.optim.update import GRADIENT, WEIGHTS, pending_name, state_name

_STEPS, _SAMPLES = (State(name, Spec.of((), np.int64)) for name in ("steps", "samples"))
_COUNT = State("sample count", Spec.of((), np.float32))
_ROWS = State("rows", Spec.of((BATCH,), np.int64))


class Training(NamedTuple):
    """A model's step, and where its training stands."""

    trace: Trace
    graph: Graph
    batch_size: int
    stages: Stages
    optimizer: Optimizer | None
    scheduler: Scheduler | None
    manifest: Manifest
    counters: Counters
    values: Array
    """What the manifest lays out: the trained weights, the statistics, the optimizer's state."""
    growth: Growth | None

    @property
    def pending_size(self) -> int:
        """Until a step is accepted, its gradient and statistics wait in the layout of `values`."""
        return min(self.manifest.optimizer.values(), default=len(self.values))

    def add_members(self, unit: Unit) -> str:
        """Return the statements that give them their first values."""
        count = len(self.values)
        learned = f"struct {{ int64_t steps, samples, classes; float values[{count}]; }} learned;"
        unit.members[learned] = 24 + 4 * count
        unit.member("float", "pending", self.pending_size, 4)
        offsets = {name: stored.offset for name, stored in self.manifest.weights.items()}
        unit.places |= {
            pending_name(name): f"(model->pending + {n})" for name, n in offsets.items()
        }
        offsets |= {state_name(part): n for part, n in self.manifest.optimizer.items()}
        unit.places |= {name: f"(model->learned.values + {n})" for name, n in offsets.items()}
        unit.places |= {x.name: f"(&model->learned.{x.name})" for x in (_STEPS, _SAMPLES, CLASSES)}
        unit.places |= {WEIGHTS: "model->learned.values", GRADIENT: "model->pending"}
        lines = [f"model->learned.{key} = {n};" for key, n in self.counters._asdict().items() if n]
        if len(start := np.trim_zeros(self.values, "b")):
            name = unit.source.constant(start)
            lines.append(f"memcpy(model->learned.values, {name}, sizeof {name});")
        return "".join(f"\n    {line}" for line in lines)

    def write(
        self,
        unit: Unit,
        inputs: Inputs,
        learned: Preprocessing,
        frozen: Mapping[str, Array],
        budget: int | None,
    ) -> None:
        trace, batch = self.trace, self.batch_size
        labels = parameters_for(unit, "label", {n: x.value for n, x in trace.labels.items()})
        unit.places[_COUNT.name] = "(&sample_count)"
        values = scaled(
            trace,
            learned,
            inputs.decode(*(in_place(unit, each) for each in inputs.parameters)),
            [in_place(unit, each) for each in labels],
        )
        values |= {
            Key(Role.SAMPLE_COUNT): _COUNT().astype(np.float64),
            Key(Role.GRAD_SCALE): 1 / _COUNT(),
            Key(Role.ROW): _ROWS(),
            Key(Role.POSITION): _ROWS() + _SAMPLES(),
        }
        graph = replace(self.graph, outputs={Key(Role.LOSS): self.graph.outputs[Key(Role.LOSS)]})
        graph = with_inputs(self.growth.masked(graph) if self.growth else graph, values)
        if any(node.op == _ROWS for node in graph.nodes):
            unit.places[_ROWS.name] = unit.source.constant(np.arange(batch, dtype=np.int64))
        program = compile_for_device(graph, frozen, batch, budget)
        results = {**program.graph.gradients, **program.graph.updates}
        unit.results = {y.base: unit.places[pending_name(name)] for name, y in results.items()}
        heading, parameters = self.manifest.heading(), [*inputs.parameters, *labels]
        unit.add(
            "train",
            batch=batch,
            state_bytes=self.manifest.file_size(len(self.values)),
            parameters=declared(parameters),
            differentiate=marking_unused(
                parameters, unit.code(program, "count" if batch > 1 else 1)
            ),
            loss=offset_in_arena(program, program.graph.outputs[Key(Role.LOSS)]),
            pending=self.pending_size,
            update=unit.code(compile_for_device(self._update(), {})),
            heading=unit.source.constant(np.frombuffer(heading, np.uint8)),
        )
        if self.growth:
            self.growth.write(unit, {name: x.value.spec for name, x in trace.weights.items()})

    def _update(self) -> Graph:
        """Accept the statistics, unless the batch is too small for them, and move the weights."""
        stages, weights = self.stages, self.trace.weights
        shares = {
            Key(Role.SCALAR, name): (_COUNT() >= average.fewest_samples).astype(np.float32)
            for name, average in self.trace.averages.items()
            if average.fewest_samples > 1
        }
        specs = {name: weights[name].value.spec for name in self.graph.updates}
        effects = [*stages.move_statistics(specs, [key.name for key in shares]).effects]
        if stages.size:
            assert self.optimizer and self.scheduler
            step = _STEPS().astype(np.float64)
            shares |= schedules.numbers_of(stages, self.optimizer, self.scheduler, step)
            effects += stages.update(self.optimizer).effects
        return with_inputs(Graph(effects=effects), shares)
