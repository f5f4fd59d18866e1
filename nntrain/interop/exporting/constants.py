"""The part of a graph that no input reaches, computed once with the ops' own kernels."""

from collections.abc import Mapping

from nntrain.graph import Array, Constant, Input, Node, Spec, Value, View, Weight
from nntrain.runtime.lanes import kernel_settings, run_calls
from nntrain.runtime.memory import allocate, view


class Constants:
    """A per-sample constant, such as a first state of zeros, is held for one sample."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = weights
        self._memory: dict[Value, Array] = {}

    def __contains__(self, value: Value) -> bool:
        return value.base in self._memory

    def __getitem__(self, value: Value) -> Array:
        return _one_sample(self._memory[value.base], value.spec)

    def compute(self, node: Node) -> bool:
        """Take in the node's results, if they are constant."""
        op = node.op
        if isinstance(op, Input) or not all(x in self for x in node.inputs):
            return False
        if isinstance(op, View):
            return True
        memory = {name: allocate(spec.nbytes) for name, spec in node.buffers.items()}
        buffers = {name: _one_sample(memory[name], spec) for name, spec in node.buffers.items()}
        if isinstance(op, Weight | Constant):
            buffers["out"][...] = self._weights[op.name] if isinstance(op, Weight) else op.array
        else:
            with kernel_settings():
                run_calls(list(op.calls(*(self[x] for x in node.inputs), **buffers)))
        self._memory.update(zip(node.outputs, (memory[name] for name in op.results)))
        return True


def _one_sample(memory: Array, spec: Spec) -> Array:
    return view(memory, spec._replace(shape=tuple(map(abs, spec.shape))))
