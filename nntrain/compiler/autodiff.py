"""Reverse-mode differentiation. The backward pass is simply more graph."""

from collections.abc import Mapping

from nntrain.errors import ConfigError
from nntrain.graph import Site, Value, ancestors, building


class GradientError(ConfigError):
    """A layer on the way to a trained weight cannot be differentiated."""

    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(f"cannot be trained through: it {reason}")
        self.layer = layer


def differentiate(given: Mapping[Value, Value], wanted: Mapping[str, Value]) -> dict[str, Value]:
    """The gradients of `wanted`, each laid out like its value, given those of some later values."""
    nodes, active = ancestors(given), set(wanted.values())
    for node in nodes:
        if not active.isdisjoint(node.inputs):
            active.update(y for y in node.outputs if y.dtype.kind == "f")

    gradients = {y: dy.broadcast_to(y.shape) for y, dy in given.items() if y in active}
    for node in reversed(nodes):
        incoming = tuple(gradients.get(y) for y in node.outputs)
        if not any(incoming) or active.isdisjoint(node.inputs):
            continue
        dy, y = (incoming, node.outputs) if incoming[1:] else (incoming[0], node.outputs[0])
        with building(Site(node.site.layer, backward=True)):
            try:
                of_inputs = node.op.grad(dy, y, *node.inputs)
            except (ConfigError, NotImplementedError) as error:
                raise GradientError(node.site.layer, str(error)) from None
            for x, dx in zip(node.inputs, of_inputs, strict=True):
                if dx is not None and x in active:
                    dx = _unbroadcast(dx, x)
                    gradients[x] = gradients[x] + dx if x in gradients else dx

    def finish(x: Value) -> Value:
        with building(Site(x.node.site.layer, backward=True)):
            return (gradients.get(x) or x.full(0)).contiguous(x.spec.order)

    return {name: finish(x) for name, x in wanted.items()}


def _unbroadcast(dx: Value, x: Value) -> Value:
    """Sum over the axes that `x` was broadcast along: for a weight, the batch among them."""
    if dx.shape == x.shape:
        return dx
    padded = (1,) * (dx.ndim - x.ndim) + x.shape
    axes = [axis for axis, size in enumerate(padded) if size == 1 != dx.shape[axis]]
    summed = dx.sum(axes, keepdims=True)
    return summed.reshape(*summed.shape[dx.ndim - x.ndim :]).broadcast_to(x.shape)
