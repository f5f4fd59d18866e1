"""Networks from property strings, run through the whole compiler with the arena full of NaN."""

import warnings

import numpy as np

from nntrain import Notice
from nntrain.compiler import Graph, Target, compile_graph, differentiate
from nntrain.config import Section, parse_properties
from nntrain.data import Batch
from nntrain.errors import Origin
from nntrain.graph import Copy, Extreme, Input, Key, Map, MatMul, Outer, Pad, Role, Spec, Sum
from nntrain.network import Description, Network
from nntrain.ops.indexing import Gather, ScatterAdd, Select
from nntrain.ops.precision import Bitcast
from nntrain.ops.random import Uniform
from nntrain.ops.routing import Concat
from nntrain.ops.window import Col2Im, Im2Col
from nntrain.training import Engine

PRIMITIVES = {Map, Select, Copy, Bitcast, Pad, Concat, Sum, Extreme, MatMul, Outer, Uniform}
PRIMITIVES |= {Gather, ScatterAdd, Im2Col, Col2Im}
"""But for `Scan`, which NumPy unrolls."""


def section(name, properties):
    origin = Origin(section=name)
    return Section(name, origin=origin).updated(parse_properties(properties, origin))


def network(layers, model="", optimizer=None):
    """`layers` maps names to property strings."""
    sections = tuple(section(name, text) for name, text in layers.items())
    optimizer = optimizer and section("optimizer", optimizer)
    with warnings.catch_warnings(action="ignore", category=Notice):
        return Network(Description(section("model", model), sections, optimizer))


def single(properties, shapes):
    """One layer, named `it`, that reads the inputs x0, x1, ... of these shapes."""
    inputs = {f"x{n}": f"type=input | input_shape={shape}" for n, shape in enumerate(shapes)}
    order = f"input_layers={','.join(inputs)}"
    return network({**inputs, "it": f"{properties} | {order}"}, order)


class Probe:
    """A network as a scalar function of its inputs and trained weights.

    The function is the losses plus the outputs dotted with fixed random numbers: under a plain sum,
    softmax would have no gradient. `point` holds its arguments, as `input NAME` and `layer.weight`,
    and may be changed between runs.
    """

    def __init__(self, network, batch=3, dtype=np.float64, training=True, backend=None, **target):
        rng, self.batch = np.random.default_rng(0), batch
        trace = network.lower(training, dtype)
        last = [y for name in trace.outputs for y in trace.values[name]]
        results = {f"result {n}": y for n, y in enumerate([*last, *trace.losses.values()])}
        inputs = {f"input {name}": x for name, x in trace.inputs.items()}
        labels = {f"label {name}": label.value for name, label in trace.labels.items()}
        output_gradients = {f"dy {name}": y for name, y in results.items()}
        output_gradients = {
            name: Input(name, Spec.of(y.shape, dtype))() for name, y in output_gradients.items()
        }
        given = {}
        for y, dy in zip(results.values(), output_gradients.values()):
            given[y] = given[y] + dy if y in given else dy
        trained = {name: w.value for name, w in trace.weights.items() if w.trained}
        gradients = differentiate(given, inputs | trained)
        outputs = (
            inputs | labels | output_gradients | results | {f"d {n}": gradients[n] for n in inputs}
        )
        outputs = {Key(Role.OUTPUT, name): y for name, y in outputs.items()}
        graph = Graph(outputs, {name: gradients[name] for name in trained}, trace.updates)

        self.engine = Engine(network, dtype)
        self.engine.backend = backend or self.engine.backend
        self.program = compile_graph(graph, Target(batch, **target), self.engine.backend)
        self.runner = self.engine.load(self.program)
        self._results = list(results)

        def shape(x):
            return (batch, *x.shape[1:])

        self.point = {name: rng.standard_normal(shape(x)) for name, x in inputs.items()}
        self.point |= {name: rng.normal(0, 0.5, w.shape) for name, w in trained.items()}
        self.labels = {name: rng.random(shape(x)) for name, x in labels.items()}
        self.output_gradients = {
            name: rng.standard_normal(shape(x)) for name, x in output_gradients.items()
        }

    def run(self, count=None):
        """The last layers' outputs and then the losses; and the gradients, named like `point`."""
        count, arrays, weights = (
            count or self.batch,
            self.runner.named(Role.OUTPUT),
            self.engine.weights,
        )
        self.engine._arena.fill(255)  # NaN in every float type.
        weights.gradient.fill(np.nan)
        for name, values in (self.point | self.labels | self.output_gradients).items():
            (arrays[name] if name in arrays else weights[name])[...] = values
        with self.engine.running():
            self.runner.run(Batch(count, count, 0, np.arange(count)))
        gradients = {n[2:]: x[:count].copy() for n, x in arrays.items() if n.startswith("d ")}
        gradients |= weights.views(weights.gradient.copy())
        return [arrays[name][:count].copy() for name in self._results], gradients

    def value(self):
        return sum((y * dy).sum() for y, dy in zip(self.run()[0], self.output_gradients.values()))

    def check_gradients(self, fixed=(), step=1e-6):
        """Hold each argument's gradient, but for those `fixed`, against a central difference."""
        rng, (_, gradients) = np.random.default_rng(1), self.run()
        for name in [name for name in self.point if name not in fixed]:
            centre, direction = self.point[name], rng.standard_normal(self.point[name].shape)
            ends = []
            for sign in (1, -1):
                self.point[name] = centre + sign * step * direction
                ends.append(self.value())
            self.point[name] = centre
            numeric, exact = (ends[0] - ends[1]) / (2 * step), (gradients[name] * direction).sum()
            np.testing.assert_allclose(
                exact, numeric, rtol=1e-5, atol=1e-7, err_msg=name, equal_nan=False
            )


def assert_same(actual, expected, tolerance=1e-9):
    """Compare two results of `Probe.run`, relative to each array's largest value."""
    (outputs, gradients), (wanted_outputs, wanted_gradients) = actual, expected
    assert gradients.keys() == wanted_gradients.keys()
    pairs = [
        (f"output {n}", *pair) for n, pair in enumerate(zip(outputs, wanted_outputs, strict=True))
    ]
    pairs += [(name, gradients[name], wanted) for name, wanted in wanted_gradients.items()]
    for name, ours, wanted in pairs:
        scale = max(1, np.abs(wanted).max())
        np.testing.assert_allclose(
            ours, wanted, rtol=0, atol=tolerance * scale, err_msg=name, equal_nan=False
        )
