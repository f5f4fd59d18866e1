"""What a model is, and what it needs."""

from typing import Any

from nntrain.graph.spec import show
from nntrain.training import Engine, Mode


def summarize(engine: Engine) -> dict[str, Any]:
    """The figures of `summary --json`. Nothing is allocated."""
    network, store = engine.network, engine.store
    sizes = dict.fromkeys(network.layers, 0)
    for weight in network.trace.weights.values():
        sizes[weight.layer] += weight.value.spec.size
    optimizer = network.optimizer if network.trace.losses else None
    trained = store.trained_size * store.dtype.itemsize
    memory = {
        "weights": trained + store.fixed_size * store.dtype.itemsize,
        "gradients": trained if optimizer else 0,
        "optimizer": trained * len(optimizer.state) if optimizer else 0,
        "arena": engine.program(Mode.TRAIN if optimizer else Mode.PREDICT).plan.size,
    }
    layers = [
        {
            "name": name,
            "type": node.kind,
            "shape": show(network.trace.values[name][0].shape),
            "parameters": sizes[name],
        }
        for name, node in network.layers.items()
    ]
    return {
        "parameters": sum(sizes.values()),
        "layers": layers,
        "memory": {"total": sum(memory.values()), **memory},
    }


def summary_text(engine: Engine, level: str = "model") -> str:
    figures = summarize(engine)
    rows = [
        "{name:24} {type:22} {shape:14} {parameters:>12,}".format(**row)
        for row in figures["layers"]
    ]
    totals = f"{figures['parameters']:,} parameters; {figures['memory']['total'] / 2**20:.1f} MB"
    return "\n".join([*rows, totals])
