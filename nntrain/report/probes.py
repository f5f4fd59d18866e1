"""A look at one layer: its weights, and what it gives."""

from collections.abc import Sequence
from dataclasses import replace

from nntrain.compiler import Graph, compile_graph
from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array
from nntrain.network import Network
from nntrain.report.layers import weights_used
from nntrain.training import Engine


def _known(network: Network, name: str) -> str:
    if (key := str(name).lower()) not in network.layers:
        hint = suggest(key, network.layers, "it has")
        raise ConfigError(f"the model has no layer {name!r}; {hint}")
    return key


def layer_weights(engine: Engine, name: str) -> dict[str, Array]:
    network = engine.network
    return {
        key.removeprefix(f"{network.trace.weights[key].layer}."): engine.weights[key].copy()
        for key in weights_used(network)[_known(network, name)]
    }


def layer_outputs(engine: Engine, name: str, inputs: Sequence[Array]) -> list[Array]:
    """The model's own programs fuse and overwrite such values, so this compiles one for them."""
    name, trace = _known(engine.network, name), engine.network.lower(False, engine.dtype)
    wanted = {f"input {key}": x for key, x in trace.inputs.items()}
    wanted |= {f"output {index}": y for index, y in enumerate(trace.values[name])}
    target = replace(engine.target, batch=min(engine.target.batch, len(inputs[0]) or 1))
    runner = engine.load(compile_graph(Graph(wanted), target))
    return engine.apply(runner, inputs)  # type: ignore[attr-defined, unused-ignore]
