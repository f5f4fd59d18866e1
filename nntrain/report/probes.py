"""What a layer in the middle of a model gives."""

from collections.abc import Sequence

from nntrain.compiler import Graph
from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array, Key, Role
from nntrain.network import Network
from nntrain.training import Engine


def _known(network: Network, name: str) -> str:
    if (key := str(name).lower()) not in network.layers:
        hint = suggest(key, network.layers, "it has")
        raise ConfigError(f"the model has no layer {name!r}; {hint}")
    return key


def layer_outputs(engine: Engine, name: str, inputs: Sequence[Array]) -> list[Array]:
    """The model's own programs fuse and overwrite such values, so this compiles one for them."""
    name, trace = _known(engine.network, name), engine.network.lower(False, engine.dtype)
    wanted = {Key(Role.DATA, key): x for key, x in trace.inputs.items()}
    wanted |= {
        Key(Role.OUTPUT, f"{name}({index})"): y for index, y in enumerate(trace.values[name])
    }
    program = engine.compile(Graph(wanted), min(engine.target.batch, len(inputs[0])))
    return engine.apply(engine.load(program), inputs)
