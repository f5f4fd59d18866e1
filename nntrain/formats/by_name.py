"""Weights taken by name from a file that need not fit: PyTorch's, timm's, or an edited model's."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from nntrain.errors import FormatError, Origin, note, warn
from nntrain.formats.contents import Contents
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.network import Network
from nntrain.network.wiring import Wired

_TORCH_NAMES = {
    **dict.fromkeys(("weight", "filter", "gamma", "embedding", "alpha"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_NO_WEIGHTS = ("num_batches_tracked", "position_ids")


def _transposed_filters(w: Array, node: Wired) -> Array:
    groups, (_, inner, *kernel) = getattr(node.layer, "groups", 1), w.shape
    return w.reshape(groups, -1, inner, *kernel).swapaxes(1, 2).reshape(groups * inner, -1, *kernel)


_TORCH_LAYOUTS: dict[tuple[str, str], Callable[[Array, Wired], Array]] = {
    ("fully_connected", "weight"): lambda w, node: w.T,
    ("conv2dtranspose", "filter"): _transposed_filters,
}


def matched(contents: Contents, network: Network, origin: Origin) -> Contents:
    """The weights that fit the network. The user is told of all others, on either side."""
    from_torch = contents.description is None and not _has_our_names(contents.weights, network)
    unused = {_plain(name): name for name in contents.weights if not name.endswith(_NO_WEIGHTS)}
    weights, missing, misfits = {}, [], []
    for name, info in network.trace.weights.items():
        key, node = name.rpartition(".")[2], network.layers[info.layer]
        theirs = f"{info.layer}.{_TORCH_NAMES.get(key, key)}" if from_torch else name
        if (found := unused.pop(_plain(theirs), None)) is None:
            missing.append(name)
            continue
        stored, shape = contents.weights[found], info.value.shape
        array = _from_torch(stored, node, key) if from_torch else stored
        if np.squeeze(array).shape == tuple(size for size in shape if size != 1):
            weights[name] = array.reshape(shape)
        else:
            misfits.append(f"{name} ({show(array.shape)} in the file, {show(shape)} in the model)")
    left = {"of another shape": misfits, "not in the file": missing, "unused": [*unused.values()]}
    report = "".join(f"\n  {why}: {_listed(names)}" for why, names in left.items() if names)
    if not weights:
        raise FormatError(f"no weight in it fits the model; name the layers as it does{report}")
    summary = f"{len(weights)} of the model's {len(network.trace.weights)} weights match{report}"
    if report:
        warn(summary, origin)
    elif from_torch:
        note(origin.says(summary))
    # Labels are coded for a head; where that is new, so are they.
    kept = contents.preprocessing
    if kept and (misfits or missing):
        kept = replace(kept, label_codings=())
    return Contents(weights=weights, trained=contents.trained, preprocessing=kept)


def _plain(name: str) -> str:
    """Case and the kind of separator do not count, nor the wrappers that PyTorch puts in front."""
    return re.sub(r"[/_.\-]", ".", re.sub(r"^(?:module\.|_orig_mod\.)+", "", name)).lower()


def _has_our_names(weights: Mapping[str, Array], network: Network) -> bool:
    """A `filter` or a `gamma` shows that a file is in our terms. Dense layers alone do not."""
    ours = [name for name in weights if name in network.trace.weights]
    return any(not name.endswith((".weight", ".bias")) for name in ours) and len(ours) == len(
        weights
    )


def _from_torch(array: Array, node: Wired, key: str) -> Array:
    turn = _TORCH_LAYOUTS.get((node.kind, key))
    try:
        return turn(array, node) if turn else array
    except ValueError:
        return array  # It is then reported with its own shape.


def _listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f", and {len(names) - most} more" if names[most:] else "")
