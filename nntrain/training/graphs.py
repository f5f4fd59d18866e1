"""The three things that a network is compiled to do."""

import enum
import functools
import operator

import numpy as np
from numpy.typing import DTypeLike

from nntrain.compiler import Graph, differentiate
from nntrain.compiler.autodiff import GradientError
from nntrain.errors import ConfigError
from nntrain.graph import Input, Site, Spec, Value, building, sample_count
from nntrain.layers import Trace
from nntrain.network import Network


class Mode(enum.Enum):
    TRAIN = enum.auto()
    """Outputs, loss and gradients."""
    EVALUATE = enum.auto()
    """Outputs and loss."""
    PREDICT = enum.auto()
    """Outputs."""


def build_graph(network: Network, mode: Mode, dtype: DTypeLike) -> Graph:
    """Its outputs are `input NAME`, `label NAME`, `output NAME` and `loss`, the batch's mean.

    Where that has several terms, each layer's is `loss NAME`.

    In training, the input `seed` is the slope of the objective in each sample's loss: one over the
    number of samples gives the mean gradient, and saves the optimizer a pass.
    """
    trace = network.lower(mode is Mode.TRAIN, dtype)
    outputs = {f"input {name}": x for name, x in trace.inputs.items()}
    outputs |= {f"output {name}": y for name, y in trace.outputs.items()}
    if mode is Mode.PREDICT:
        return Graph(outputs)
    if not trace.losses:
        message = (
            "the model has no loss; add 'loss = cross' for classes, or 'loss = mse' for numbers"
        )
        raise ConfigError(message, network.description.model.origin)
    outputs |= {f"label {name}": label.value for name, label in trace.labels.items()}
    with building(Site(next(reversed(trace.losses)))):
        outputs["loss"] = _reported_loss(trace)
        if len(trace.losses) > 1 or any(weight.l2 for weight in trace.weights.values()):
            count = sample_count(trace.dtype)
            outputs |= {f"loss {name}": y.sum() / count for name, y in trace.losses.items()}
    if mode is Mode.EVALUATE:
        return Graph(outputs)
    seed = Input("seed", Spec.of((), trace.dtype))()
    trained = {name: weight.value for name, weight in trace.weights.items() if weight.trained}
    try:
        gradients = differentiate(dict.fromkeys(trace.losses.values(), seed), trained)
    except GradientError as error:
        raise ConfigError(error.message, network.layers[error.layer].section.origin) from None
    return Graph(outputs, gradients, trace.updates)


def _reported_loss(trace: Trace) -> Value:
    loss = functools.reduce(operator.add, trace.losses.values()).sum() / sample_count(trace.dtype)
    for name, weight in trace.weights.items():
        if l2 := trace.reported_l2(name):
            # The norm and not its square, as NNTrainer reports it; the gradient is the update's.
            loss += (weight.value**2).sum().map(np.sqrt) * (l2 / 2)
    return loss
