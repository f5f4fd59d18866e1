"""The int8 inputs and outputs of `--int8`, and the macros that say what their numbers mean."""

from collections.abc import Mapping, Sequence

import numpy as np

from nntrain.backends.c.printer import literal
from nntrain.compiler import Graph
from nntrain.data import Preprocessing
from nntrain.errors import note
from nntrain.formats.contents import Contents
from nntrain.graph import Copy, Value
from nntrain.interop.c.parameters import Inputs, Parameter
from nntrain.interop.c.unit import Unit
from nntrain.interop.quantization.calibration import extremes, samples_of
from nntrain.interop.quantization.conversion import levels_of, prediction, requantized, to_integers
from nntrain.interop.quantization.integers import LEVEL, Dequantize, Grid, Quantize
from nntrain.layers import Trace
from nntrain.ops.activation import Sigmoid, Softmax
from nntrain.ops.indexing import select

_PROBABILITIES = Grid(1 / 256, 0)
_STEPS_PER_DEVIATION = 8
"""A raw input is int8 only if each of its standardized features keeps at least so many."""


class Int8Ports:
    """A port whose range is unknown, or too wide for one scale, stays float."""

    def __init__(self, unit: Unit, trace: Trace, contents: Contents, trains: bool) -> None:
        self._unit, self._trace, self._contents, self._trains = unit, trace, contents, trains
        self._learned = contents.preprocessing or Preprocessing()
        self._graph = to_integers(prediction(trace), contents.weights)
        self._samples = contents.calibration() if contents.calibration else []

    def inputs(self, floats: Sequence[Parameter]) -> Inputs:
        grids = [self._input_grid(*each) for each in enumerate(self._trace.inputs)]

        def decode(*values: Value) -> list[Value]:
            return [Dequantize(grid)(_flipped(x)) if grid else x for x, grid in zip(values, grids)]

        return Inputs(self._parameters("input", self._trace.inputs, floats, grids), decode)

    def outputs(self, floats: Sequence[Parameter], graph: Graph) -> tuple[list[Parameter], Graph]:
        """`graph` predicts in floats, and is in integers as far as it can be."""
        grids = [self._output_grid(index, y) for index, y in enumerate(graph.roots)]
        results = {
            y: _flipped(requantized(y, grid)) if grid else y for y, grid in zip(graph.roots, grids)
        }
        return self._parameters("output", self._trace.outputs, floats, grids), graph.mapped(results)

    def _parameters(
        self,
        kind: str,
        layers: Mapping[str, Value],
        floats: Sequence[Parameter],
        grids: Sequence[Grid | None],
    ) -> list[Parameter]:
        for layer, grid in zip(layers, grids):
            title = kind if len(layers) == 1 else layer
            if grid:
                self._unit.define(f"{title} scale", literal(grid.scale, "f32"))
                self._unit.define(f"{title} zero point", f"({grid.int8_zero})")
            else:
                note(f"no single int8 scale is known to serve the {kind} {layer!r}, so it is float")
        return [
            Parameter(x.name, x.spec.like(dtype=LEVEL), "int8_t") if grid else x
            for x, grid in zip(floats, grids)
        ]

    def _input_grid(self, index: int, name: str) -> Grid | None:
        scaling, x = self._learned.input_coding(index).scaling, self._trace.inputs[name]
        readers = {
            node.op
            for node in self._graph.nodes
            if node.computes and not isinstance(node.op, Copy)
            if any(_origin(each).node.op == x.node.op for each in node.inputs)
        }
        if not scaling and len(readers) == 1 and isinstance(op := readers.pop(), Quantize):
            return op.grid
        if not self._samples or name in self._trace.indices or name in self._trace.verbatim:
            return None
        grid = Grid.covering(self._samples[index].min(), self._samples[index].max())
        is_coarse = scaling and grid.scale * _STEPS_PER_DEVIATION > scaling.deviation.min()
        return None if is_coarse else grid

    def _output_grid(self, index: int, y: Value) -> Grid | None:
        if found := levels_of(y):
            return found[1]
        if isinstance(_origin(y).node.op, Softmax | Sigmoid):
            return _PROBABILITIES
        if self._trains or not self._samples or self._learned.label_coding(index).scaling:
            return None
        output, weights = list(self._trace.outputs.values())[index], self._contents.weights
        return Grid.covering(
            *extremes(self._trace, weights, samples_of(self._contents), [output])[0]
        )


def _origin(x: Value) -> Value:
    """The value that `x` is a view or a copy of."""
    while isinstance(x.base.node.op, Copy):
        x = x.base.node.inputs[0]
    return x.base


def _flipped(x: Value) -> Value:
    """From the bits of an int8 to its level, or back."""
    wide = x.astype(np.int32)
    return select(wide < 128, wide + 128, wide - 128).astype(LEVEL)
