"""Post-training quantization: the ranges of a model's activations, measured on samples."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrain.backends import allocate, view
from nntrain.backends.numpy.evaluation import evaluate
from nntrain.data import Preprocessing
from nntrain.errors import DataError
from nntrain.formats.contents import Contents
from nntrain.graph import Array, Input, Value, Weight, ancestors
from nntrain.layers import Trace
from nntrain.network import Network
from nntrain.network.quantizing import plan_export

NO_DATA = (
    "int8 needs training data to calibrate on; add a [train_set] section "
    "(or --set train_set.KEY=VALUE), or call set_dataset"
)

_BATCH = 32


def quantized(
    network: Network, contents: Contents, in_float: Container[str] = ()
) -> tuple[Network, Contents]:
    """The model with its activations rounded. Ranges that it has learned are kept."""
    network = network.rounded(plan_export(network.layers, network.settings.quantize, in_float))
    trace = network.trace
    weights = {name: np.zeros(2, np.float32) for name in trace.ranges} | dict(contents.weights)
    if unknown := [name for name in trace.ranges if not weights[name].any()]:
        found = extremes(trace, weights, samples_of(contents), [trace.ranges[n] for n in unknown])
        for name, (lowest, highest) in zip(unknown, found):
            if not np.isfinite(highest - lowest):
                raise DataError(
                    f"on the training set, the values of {name.rpartition('.')[0]!r} are not "
                    "finite, so int8 cannot hold them; look for huge values in the data"
                )
            weights[name] = np.array([lowest, highest or float(not lowest)], np.float32)
    return network, replace(contents, weights=weights)


def samples_of(contents: Contents) -> list[Array]:
    """The calibration samples, standardized as the network takes them."""
    if not (samples := contents.calibration() if contents.calibration else []):
        raise DataError(NO_DATA)
    learned = contents.preprocessing or Preprocessing()
    scalings = (learned.input_coding(index).scaling for index in range(len(samples)))
    return [(x - s.mean) / s.deviation if s else x for x, s in zip(samples, scalings)]


def extremes(
    trace: Trace, weights: Mapping[str, Array], samples: Sequence[Array], values: Sequence[Value]
) -> Array:
    """For each value, a row of its lowest and its highest number, widened to hold 0."""
    found = np.zeros((len(values), 2))
    for arrays in computed(trace, weights, samples, values):
        found[:, 0] = np.minimum(found[:, 0], [x.min() for x in arrays])
        found[:, 1] = np.maximum(found[:, 1], [x.max() for x in arrays])
    return found


def computed(
    trace: Trace, weights: Mapping[str, Array], samples: Sequence[Array], values: Sequence[Value]
) -> Iterator[list[Array]]:
    """Yield these values, a batch of samples at a time."""
    nodes, given = ancestors(values), dict(zip(trace.inputs, samples))
    last_reader = {x.base: node for node in nodes for x in node.inputs}
    kept = {y.base for y in values}
    for start in range(0, len(samples[0]), _BATCH):
        memory: dict[Value, Array] = {}
        rows = range(min(_BATCH, len(samples[0]) - start))
        for node in nodes:
            op, y = node.op, node.outputs[0]
            if isinstance(op, Input | Weight):
                memory[y] = allocate(y.spec.nbytes * (len(rows) if y.spec.per_sample else 1))
                view(memory[y], y.spec, 0, rows)[...] = (
                    given[op.name][start : start + _BATCH] if node.per_sample else weights[op.name]
                )
            else:
                evaluate(node, memory, rows)
            for base in {x.base for x in node.inputs} - kept:
                if last_reader[base] is node:
                    del memory[base]
        yield [view(memory[y.base], y.spec, 0, rows) for y in values]
