"""The three things that a network is compiled to do."""

import enum
import functools
import operator

import numpy as np

from nntrain.compiler import Graph, differentiate
from nntrain.compiler.autodiff import GradientError
from nntrain.errors import ConfigError
from nntrain.graph import Input, Key, Role, Site, Spec, Value, building, sample_count
from nntrain.layers import Trace
from nntrain.layers.masks import common_mask
from nntrain.network import Network


class Mode(enum.Enum):
    TRAIN = enum.auto()
    """Outputs, loss and gradients."""
    EVALUATE = enum.auto()
    """Outputs and loss."""
    PREDICT = enum.auto()
    """Outputs."""


def build_graph(network: Network, trace: Trace, mode: Mode) -> Graph:
    """Its outputs are the samples' buffers, the model's outputs, and the batch's mean loss.

    Where the loss has several terms, each layer's is an output too. In training, a `GRAD_SCALE` of
    one over the number of samples gives the mean gradient, and saves the optimizer a pass.
    """
    outputs = {Key(Role.DATA, name): x for name, x in trace.inputs.items()}
    outputs |= {Key(Role.OUTPUT, name): y for name, y in trace.outputs.items()}
    if mode is Mode.PREDICT:
        return Graph(outputs)
    if not trace.losses:
        message = (
            "the model has no loss; add 'loss = cross' for classes, or 'loss = mse' for numbers"
        )
        raise ConfigError(message, network.description.model.origin)
    outputs |= {Key(Role.LABEL, name): label.value for name, label in trace.labels.items()}
    for name, label in trace.labels.items():
        if label.output:
            outputs[Key(Role.OUTPUT, name)] = label.output
        output = trace.outputs.get(name)  # The label of a loss made of layers has none.
        if output and (mask := common_mask([trace.masks.get(trace.values[name][0])], output)):
            outputs[Key(Role.MASK, name)] = mask
    with building(Site(next(reversed(trace.losses)))):
        outputs[Key(Role.LOSS)] = _reported_loss(trace)
        if len(trace.losses) > 1 or any(weight.l2 for weight in trace.weights.values()):
            count = sample_count(trace.dtype)
            outputs |= {Key(Role.LOSS, name): y.sum() / count for name, y in trace.losses.items()}
    if mode is Mode.EVALUATE:
        return Graph(outputs)
    grad_scale = Input("", Spec.of((), trace.dtype), Role.GRAD_SCALE)()
    trained = {name: weight.value for name, weight in trace.weights.items() if weight.trained}
    try:
        gradients = differentiate(dict.fromkeys(trace.losses.values(), grad_scale), trained)
    except GradientError as error:
        raise ConfigError(error.message, network.layers[error.layer].section.origin) from None
    updates = {n: y.contiguous(trace.weights[n].value.spec.order) for n, y in trace.updates.items()}
    return Graph(outputs, gradients, updates)


def _reported_loss(trace: Trace) -> Value:
    loss = functools.reduce(operator.add, trace.losses.values()).sum() / sample_count(trace.dtype)
    for name, weight in trace.weights.items():
        if l2 := trace.reported_l2(name):
            # The norm and not its square, as NNTrainer reports it; the gradient is the update's.
            loss += (weight.value**2).sum().map(np.sqrt) * (l2 / 2)
    return loss
