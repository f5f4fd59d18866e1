"""What each layer of a network holds and costs."""

from collections import Counter
from typing import Any

from nntrain.graph import ancestors
from nntrain.graph.spec import show
from nntrain.network import Network


def layer_stats(network: Network) -> list[dict[str, Any]]:
    """The `layers` of `summary --json`. A shared weight counts for the layer that owns it."""
    trace, counts = network.trace, Counter[str]()
    # Operations are the multiplications and additions in matrix products and convolutions, for one
    # sample, as the layers were lowered: before the compiler picks kernels or drops dead code.
    for lowered in ancestors(y for outputs in trace.values.values() for y in outputs):
        counts[lowered.site.layer] += lowered.op.flops(*lowered.specs)
    copies = 2 + len(network.optimizer.state) if network.optimizer and trace.losses else 1
    trained, frozen, memory = Counter[str](), Counter[str](), Counter[str]()
    for weight in trace.weights.values():
        spec = weight.value.spec
        (trained if weight.trained else frozen)[weight.layer] += spec.size
        memory[weight.layer] += spec.nbytes * (copies if weight.trained else 1)
    return [
        {
            "name": name,
            "type": node.kind,
            "inputs": list(map(str, node.sources)),
            "shape": ", ".join(show(y.shape) for y in trace.values[name]),
            "parameters": trained[name] + frozen[name],
            "trained": trained[name],
            "frozen": frozen[name],
            "operations": counts[name],
            "weight_bytes": memory[name],
            "output_bytes": network.settings.batch_size
            * sum(y.spec.nbytes for y in trace.values[name]),
        }
        for name, node in network.layers.items()
    ]
