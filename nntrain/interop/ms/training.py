"""Extracts the forward graph, the loss and the optimizer from a training file.

Its backward graph is ignored. That consists of ordinary operators too, so only the names of the
nodes and their edges tell the parts apart.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.config import Section
from nntrain.errors import FormatError, warn
from nntrain.interop.importing.errors import corrupt
from nntrain.interop.importing.node import live_nodes
from nntrain.interop.ms.container import MsFile, StoredNode

_SETTINGS = {
    "ApplyMomentum": {"learning_rate": 2, "momentum": 4},
    "SGD": {"learning_rate": 2, "momentum": 4},
    "Adam": {"learning_rate": 5, "beta1": 6, "beta2": 7, "epsilon": 8},
}
"""For each optimizer, our keys and the inputs that hold them."""
_GRADIENT_INPUT = {"ApplyMomentum": 3, "SGD": 1, "Adam": 9}

_LOSSES = {
    "SoftmaxCrossEntropyWithLogits": "cross",
    "SparseSoftmaxCrossEntropyWithLogits": "cross",
    "NLLLoss": "cross",
    "SigmoidCrossEntropyWithLogits": "cross_sigmoid",
    "BinaryCrossEntropy": "cross_sigmoid",
    "SmoothL1Loss": "huber",
}
_OF_DIFFERENCE = {"Abs": "mae", "Square": "mse"}
_REARRANGING = ("Transpose", "Reshape", "Cast")


def optimizer_nodes(model: MsFile) -> list[StoredNode]:
    return [node for node in model.nodes if node.kind in _SETTINGS]


def _is_gradient(node: StoredNode) -> bool:
    return "Gradients" in node.name or node.stated.get("is_gradient", False)


def _loss_nodes(model: MsFile) -> list[StoredNode]:
    return [
        node
        for node in model.nodes
        if ("_loss_fn" in node.name or "loss_fct" in node.name or node.kind in _LOSSES)
        and not _is_gradient(node)
    ]


def trained_tensors(model: MsFile) -> set[int]:
    return {weight for node in optimizer_nodes(model) for weight in node.inputs[:1]}


def forward_part(model: MsFile) -> MsFile:
    """The nodes that lead to the predictions, and the inputs that these read."""
    outputs = _predictions(model) if optimizer_nodes(model) else model.outputs
    edges = ((node.inputs, node.outputs) for node in model.nodes)
    nodes = [model.nodes[index] for index in live_nodes(edges, outputs)]
    read = {*outputs, *(tensor for node in nodes for tensor in node.inputs)}
    inputs = tuple(tensor for tensor in model.inputs if tensor in read)
    return replace(model, inputs=inputs, outputs=outputs, nodes=tuple(nodes))


def _predictions(model: MsFile) -> tuple[int, ...]:
    """Return the loss's inputs that depend on both an input of the model and a trained weight."""
    losses = _loss_nodes(model)
    from_inputs, from_weights = set(model.inputs), trained_tensors(model)
    after_loss = {tensor for node in losses for tensor in node.outputs}
    for node in model.nodes:
        for reached in (from_inputs, from_weights, after_loss):
            if reached.intersection(node.inputs):
                reached.update(node.outputs)
    candidates = (from_inputs & from_weights) - after_loss
    found = dict.fromkeys(x for node in losses for x in node.inputs if x in candidates)
    if not found:
        raise FormatError(
            "it is a training model, but no node is named as a part of its loss (_loss_fn); "
            "export it from a WithLossCell, or use its inference model"
        )
    return tuple(found)


def loss(model: MsFile) -> str | None:
    nodes = _loss_nodes(model)
    kinds = {node.kind for node in nodes}
    found = {_LOSSES[kind] for kind in kinds & _LOSSES.keys()}
    if not found and "SubFusion" in kinds and not kinds & {"Sqrt", "Log"}:
        found = {_OF_DIFFERENCE[kind] for kind in kinds & _OF_DIFFERENCE.keys()}
    if len(found) != 1 or any(node.stated.get("beta", 1) != 1 for node in nodes):
        warn(f"nntrain has no loss like the file's ({', '.join(sorted(kinds))}); name one to train")
        return None
    return found.pop()


def _number(model: MsFile, tensor: int) -> float | None:
    """Return a scalar constant in its shortest decimal form, or None for any other tensor."""
    stored = model.tensors[tensor]
    if not stored.data or (array := stored.array()).size != 1:
        return None
    return float(str(np.float32(array.item())))


def optimizer(model: MsFile) -> Section:
    first, *others = optimizer_nodes(model)
    settings = _settings(model, first)
    lost = [f"a computed {key}" for key, value in settings.items() if value is None]
    if any(_settings(model, node) != settings for node in others):
        lost.append("other settings for some weights")
    if first.stated.get("dampening"):
        lost.append("dampening")
    if first.kind == "Adam" and settings.pop("nesterov", False):
        lost.append("Nesterov's momentum in Adam")
    if lost:
        warn(f"the file's optimizer has {' and '.join(lost)}, which is not taken over")
    return Section.of("Optimizer", **settings)


def _settings(model: MsFile, node: StoredNode) -> dict[str, Any]:
    positions = _SETTINGS[node.kind]
    if len(node.inputs) <= max(*positions.values(), _GRADIENT_INPUT[node.kind]):
        raise corrupt(f"the optimizer {node.name!r} has too few inputs")
    numbers = {key: _number(model, node.inputs[position]) for key, position in positions.items()}
    for key, number in numbers.items():
        limit = np.inf if key in ("learning_rate", "epsilon") else 1
        if number is not None and (not 0 <= number < limit or (key, number) == ("epsilon", 0)):
            raise corrupt(f"the optimizer {node.name!r} has the {key} {number}")
    nesterov = {"nesterov": True} if node.fields.nesterov and numbers.get("momentum", 1) else {}
    return {"type": "adam" if node.kind == "Adam" else "sgd", **numbers, **nesterov}


def decays(model: MsFile) -> dict[int, float]:
    """Return the weight decay of each weight that has one, by the weight's index."""
    writers = {tensor: node for node in model.nodes for tensor in node.outputs}

    def origin(tensor: int) -> int:
        for _ in model.nodes:  # A corrupt file may go in a circle.
            node = writers.get(tensor)
            if not (node and node.kind in _REARRANGING and node.inputs):
                break
            tensor = node.inputs[0]
        return tensor

    def operands(tensor: int, *kinds: str) -> list[int]:
        node = writers.get(tensor)
        return [origin(each) for each in node.inputs] if node and node.kind in kinds else []

    found = {}
    for node in optimizer_nodes(model):
        weight, decay = node.inputs[0], float(str(np.float32(node.stated.get("decay", 0))))
        for term in operands(origin(node.inputs[_GRADIENT_INPUT[node.kind]]), "AddN", "AddFusion"):
            if weight in (factors := operands(term, "MulFusion")):
                decay += sum(_number(model, each) or 0 for each in factors if each != weight)
        if 0 < decay < np.inf:
            found[weight] = decay
    return found
