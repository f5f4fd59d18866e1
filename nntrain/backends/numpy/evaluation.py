"""Running one node at a time, with no plan and with new memory for every result."""

from collections.abc import MutableMapping

from nntrain.backends.interface import run_calls
from nntrain.backends.memory import allocate, view
from nntrain.backends.numpy.registry import kernel_of
from nntrain.backends.numpy.workers import kernel_settings
from nntrain.graph import Array, Constant, Node, Spec, Value, ancestors


def evaluate(node: Node, memory: MutableMapping[Value, Array], samples: range) -> None:
    """Compute a node. `memory` holds the flat array of each base, and gets those of the results."""

    def new(spec: Spec) -> Array:
        return allocate(spec.nbytes * (len(samples) if spec.per_sample else 1))

    def array(x: Value) -> Array:
        return view(memory[x.base], x.spec, 0, samples)

    if isinstance(node.op, Constant):
        memory[node.outputs[0]] = node.op.array.flatten()
    elif node.computes:
        memory.update((y, new(y.spec)) for y in node.outputs)
        if kernel := kernel_of(node.op):
            specs = kernel.needs(node.op, *node.specs).scratch
            scratch = {name: view(new(spec), spec, 0, samples) for name, spec in specs.items()}
            with kernel_settings():
                run_calls(
                    kernel.calls(node.op, *map(array, (*node.inputs, *node.outputs)), **scratch)
                )
            return
        parts = node.op.decompose(*node.inputs)
        assert parts, f"NumPy has no kernel for {node}"
        parts = [parts] if isinstance(parts, Value) else parts
        for inner in ancestors(parts, set(node.inputs)):
            evaluate(inner, memory, samples)
        for y, part in zip(node.outputs, parts):
            array(y)[...] = array(part)
