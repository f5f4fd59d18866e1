"""Loading weights by name from a file that may fit only in part, such as PyTorch's or timm's."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from nntrain.errors import FormatError, Origin, note, warn
from nntrain.formats.contents import Contents, abridged
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.layers.convolution import Conv2DTranspose
from nntrain.network import Network
from nntrain.network.wiring import Wired

_TORCH_NAMES = {
    **dict.fromkeys(("weight", "filter", "gamma", "embedding", "alpha"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_NO_WEIGHTS = ("num_batches_tracked", "position_ids")


def matching_weights(contents: Contents, network: Network, origin: Origin) -> Contents:
    """Return the weights that fit the network, and warn about all others on either side."""
    from_torch = contents.description is None and not _has_our_names(contents.weights, network)
    unused = {
        _normalized(name): name for name in contents.weights if not name.endswith(_NO_WEIGHTS)
    }
    weights, missing, mismatched = {}, [], []
    for name, info in network.trace.weights.items():
        key, node = name.rpartition(".")[2], network.layers[info.layer]
        theirs = torch_name(name) if from_torch else name
        if (found := unused.pop(_normalized(theirs), None)) is None:
            missing += [name] * (name not in network.trace.ranges)  # Training finds a range.
            continue
        stored, shape = contents.weights[found], info.value.shape
        array = _from_torch(stored, node, key) if from_torch else stored
        if np.squeeze(array).shape == tuple(size for size in shape if size != 1):
            weights[name] = array.reshape(shape)
        else:
            mismatched.append(
                f"{name} ({show(array.shape)} in the file, {show(shape)} in the model)"
            )
    left = {
        "of another shape": mismatched,
        "not in the file": missing,
        "unused": [*unused.values()],
    }
    report = "".join(f"\n  {why}: {abridged(x, 12, ', ')}" for why, x in left.items() if x)
    if not weights:
        raise FormatError(f"no weight in it fits the model; name the layers as it does{report}")
    count = len(weights) + len(missing) + len(mismatched)
    summary = f"{len(weights)} of the model's {count} weights match{report}"
    if report:
        warn(summary, origin)
    elif from_torch:
        note(origin.says(summary))
    complete = all(name in weights or info.optional for name, info in network.trace.weights.items())
    return Contents(
        weights=weights,
        complete=complete,
        trained=contents.trained,
        preprocessing=contents.preprocessing,
    )


def torch_name(weight: str) -> str:
    """What PyTorch calls a weight: `norm.gamma` is `norm.weight`."""
    layer, _, key = weight.rpartition(".")
    return f"{layer}.{_TORCH_NAMES.get(key, key)}"


def _normalized(name: str) -> str:
    """Names match whatever their case, separators, and the prefixes of PyTorch's wrappers."""
    return re.sub(r"[/_.\-]", ".", re.sub(r"^(?:module\.|_orig_mod\.)+", "", name)).lower()


def _has_our_names(weights: Mapping[str, Array], network: Network) -> bool:
    """Whether all names are ours. Only one such as `filter` or `gamma` tells us from PyTorch."""
    has_distinctive_name = any(not name.endswith((".weight", ".bias")) for name in weights)
    return has_distinctive_name and weights.keys() <= network.trace.weights.keys()


def _from_torch(w: Array, node: Wired, key: str) -> Array:
    """Convert PyTorch's layout to ours. An array that cannot fit is returned as it is."""
    if (node.kind, key) == ("fully_connected", "weight"):
        return w.T
    if isinstance(node.layer, Conv2DTranspose) and key == "filter":
        with suppress(ValueError):
            groups, (_, outputs, *kernel) = node.layer.groups, w.shape
            grouped = w.reshape(groups, -1, outputs, *kernel).swapaxes(1, 2)
            return grouped.reshape(groups * outputs, -1, *kernel)
    return w
