"""LSTM, GRU and RNN, whose constants each hold several of a layer's weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.interop.importing import Builder, Const, Part, Tensor, UnsupportedError, layout, ops
from nntrain.interop.onnx.node import OnnxNode

_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2], "RNN": [0]}
"""For each of our gates, its position in the file's weights."""
_MOST_CELLS = 512
_ACTIVATIONS = {
    "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"],
    "GRU": [b"Sigmoid", b"Tanh"],
    "RNN": [b"Tanh"],
}


def recurrent(b: Builder, node: OnnxNode) -> list[Tensor]:
    """Return the hidden states of all steps, and the final states of each direction."""
    operator, direction = node.kind, node.get("direction", "forward")
    count, _, unit = node.const(2).shape
    _check_form(node, count)
    is_batch_first = node.get("layout")
    x = node.x if is_batch_first else node.x.transpose(1, 0, 2)
    y = b.layer(
        operator.lower(),
        [ops.batch_first(b, x.unsqueeze(1))],
        _weights(node),
        unit=unit,
        return_sequences=True,
        reverse=direction == "reverse" or None,
        bidirectional=direction == "bidirectional" or None,
        reset_after=bool(node.get("linear_before_reset")) if operator == "GRU" else None,
        disable_bias=None if node.has_input(3) else True,
    )
    y = ops.reshape(b, y, (*x.shape[:2], count, unit)).transpose(1, 2, 0, 3)
    ends = {"forward": [-1], "reverse": [0], "bidirectional": [-1, 0]}[direction]
    last = [
        ops.take(b, ops.slice(b, y, 1, index, index + 1), np.array(step), 0)
        for index, step in enumerate(ends)
    ]
    final = ops.concat(b, last, 0)
    finals = [final]
    if operator == "LSTM" and node.outputs[2:] and node.outputs[2] in node.used:
        y, *finals = _unrolled(b, node, x, ends)
    if is_batch_first:
        return [y.transpose(2, 0, 1, 3), *(each.transpose(1, 0, 2) for each in finals)]
    return [y, *finals]


def _unrolled(b: Builder, node: OnnxNode, x: Tensor, ends: list[int]) -> list[Tensor]:
    """Give an LSTM a cell for each step, with tied weights: only a cell outputs its cell state."""
    count, unit, weights = x.shape[1], node.const(2).shape[2], _weights(node)
    if count > _MOST_CELLS:
        raise UnsupportedError(f"its cell state after more than {_MOST_CELLS} steps")
    rows = [ops.batch_first(b, ops.take(b, x, np.array(step), 1)) for step in range(count)]
    keys: dict[str, Any] = {"unit": unit, "disable_bias": None if node.has_input(3) else True}
    directions = []
    for prefix, end in zip(("", "reverse_"), ends):
        own = {name: weights[prefix + name] for name in weights if not name.startswith("reverse_")}
        h = c = layout.constant(b, Const(np.zeros(unit, np.float32)), rows[0])
        states, order = [], slice(None, None, 1 if end else -1)
        for row in rows[order]:
            h = replace(b.layer("lstmcell", [row, h, c], own, role="cell", **keys), axes=row.axes)
            c = replace(h, source=h.source._replace(output=1))
            states.append(h.unsqueeze(0))
        directions.append((ops.concat(b, states[order], 0), h, c))
    return [
        ops.concat(b, [each.unsqueeze(axis) for each in parts], axis)
        for axis, parts in zip((1, 0, 0), zip(*directions))
    ]


def _check_form(node: OnnxNode, directions: int) -> None:
    usual = _ACTIVATIONS[node.kind] * directions
    if node.get("activations", usual) != usual:
        raise UnsupportedError("activations other than the usual ones")
    if node.has_input(4):
        raise UnsupportedError("a length for each sequence")
    for given in node.inputs[5:]:
        if given and (isinstance(given, Tensor) or given.array.any()):
            raise UnsupportedError("a first state other than zeros, or peepholes")


def _weights(node: OnnxNode) -> dict[str, Const]:
    gates, weights = _GATES[node.kind], {}
    stored = {1: ["weight_ih"], 2: ["weight_hh"], 3: ["bias_ih", "bias_hh"]}
    for index, names in stored.items():
        if not (whole := node.optional_const(index)):
            continue
        indices = np.arange(whole.array.size).reshape(
            whole.shape[0], len(names), len(gates), -1, *whole.shape[2:]
        )
        for prefix, of_direction in zip(("", "reverse_"), indices):
            for name, by_gate in zip(names, of_direction):
                part = whole.select(np.concatenate(by_gate[gates]).T)
                key = whole.key and Part(whole.key, prefix + name)
                weights[prefix + name] = replace(part, key=key)
    return weights
