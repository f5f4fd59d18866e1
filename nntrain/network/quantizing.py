"""Which weights and activations of a network are rounded, as its integer kernels would.

A product's sums stay wide until the last layer that folds into it, such as a batch normalization
with its ReLU. Only that layer's output is rounded.
"""

from collections import defaultdict
from collections.abc import Container, Mapping

from nntrain.layers import Activation
from nntrain.layers.rounding import CLAMPS, Quantizable
from nntrain.layers.scope import Rounding
from nntrain.network.lora import adapter_scale
from nntrain.network.wiring import Wired

_PRODUCTS = ("fully_connected", "conv1d", "conv2d", "depthwiseconv2d")
_PASS_THROUGH = ("identity", "dropout", "activation")
_FOLDED = (*_PASS_THROUGH, "batch_normalization", "affine", "max")
_MOVING = (*_PASS_THROUGH, "flatten", "reshape", "permute", "multiout", "max")
_COMBINING = ("add", "addition", "global_average")


Mode = str | bool | None


def plan_training(layers: Mapping[str, Wired], default: Mode) -> dict[str, Rounding]:
    """What the keys ask for. `default` is the `quantize` of `[Model]`."""
    if default is False:
        return dict.fromkeys(layers, Rounding(obeys_scales=False))
    modes = {name: _mode(node, default) for name, node in layers.items()}
    return _plan(layers, modes, rounds_all=False) if any(modes.values()) else {}


def plan_export(
    layers: Mapping[str, Wired], default: Mode, in_float: Container[str] = ()
) -> dict[str, Rounding]:
    """For an export in int8, in which int4 weights get int8 activations too."""
    modes = {n: n not in in_float and _mode(node, default or True) for n, node in layers.items()}
    plan = _plan(layers, modes, rounds_all=True)
    return {name: rounding._replace(learns=False) for name, rounding in plan.items()}


def has_weight_scale(node: Wired) -> bool:
    """Whether it states its own rounding, as a layer of an imported int8 file does."""
    return isinstance(node.layer, Quantizable) and bool(node.layer.weight_scale)


def _mode(node: Wired, default: Mode) -> Mode:
    if has_weight_scale(node):
        return False
    own = node.layer.quantize
    mode = default if own is None or (own is True and default) else own
    return "int8" if mode is True else mode or False


def _role(node: Wired) -> str:
    """Its kind, or its kind of pooling. A layer that cannot run in integers may have none."""
    by_rows = node.layer.distribute and node.kind != "fully_connected"
    if by_rows or adapter_scale(node):
        return ""
    return str(getattr(node.layer, "pooling", "")) if node.kind == "pooling2d" else node.kind


def _plan(
    layers: Mapping[str, Wired], modes: Mapping[str, Mode], rounds_all: bool
) -> dict[str, Rounding]:
    readers: dict[str, list[Wired]] = defaultdict(list)
    for node in layers.values():
        for source in node.sources:
            readers[source.layer].append(node)
    plan: dict[str, Rounding] = {}
    rounded: set[str] = set()  # The layers whose outputs are int8.
    wide: set[str] = set()  # Those whose outputs are sums that the next layer goes on with.
    products: set[str] = set()  # The products, and the layers that fold into one.

    def is_continued(node: Wired) -> bool:
        if len(readers[node.name]) != 1:
            return False
        (reader,), layer = readers[node.name], node.layer
        if reader.kind == "quantize":
            return True
        is_plain = layer.activation == Activation.NONE and not layer.flatten
        folds = _role(reader) in (_FOLDED if node.name in products else _PASS_THROUGH)
        return is_plain and folds and len(reader.sources) == 1 and bool(modes[reader.name])

    for name, node in layers.items():
        role, sources = _role(node), {source.layer for source in node.sources}
        reads_int8 = bool(sources) and sources <= rounded
        is_plain = node.layer.activation == Activation.NONE
        bits = (4 if modes[name] == "int4" else 8) * bool(modes[name]) * (role in _PRODUCTS)
        is_on = bool(modes[name]) and (rounds_all or modes[name] == "int8")
        rounding = Rounding(bits, input=bool(bits) and is_on and not reads_int8)
        if bits or sources & wide & products:
            products.add(name)
        if node.kind == "quantize" or (role in _MOVING and reads_int8):
            rounded.update([name] * is_plain)
        elif is_on and role == "average" and reads_int8:
            is_given = [reader.kind for reader in readers[name]] == ["quantize"]
            rounding = Rounding(output=None if is_given else "like_input")
            rounded.update([name] * is_plain)
        elif sources & wide or (is_on and (bits or (role in _COMBINING and reads_int8))):
            if is_continued(node):
                wide.add(name)
            else:
                rounding = rounding._replace(output="learned")
                rounded.update([name] * (node.layer.activation in CLAMPS))
        plan[name] = rounding
    return plan
