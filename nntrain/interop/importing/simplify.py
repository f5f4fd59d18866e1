"""Simplifies imported layers: removes dead ones, fuses biases and activations, ties weights."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from nntrain.graph.traversal import reachable
from nntrain.interop.importing.builder import Draft
from nntrain.layers import Connection

Drafts = dict[str, Draft]


def simplify(drafts: Drafts, outputs: Collection[str]) -> Drafts:
    drafts = _without_dead_layers(drafts, outputs)
    for fuse in (_fuse_bias, _fuse_activation):
        drafts = _without_dead_layers(_fused(drafts, outputs, fuse), outputs)
    _share_weights(drafts)
    return drafts


def _without_dead_layers(drafts: Drafts, outputs: Collection[str]) -> Drafts:
    live = reachable(outputs, lambda name: (source.layer for source in drafts[name].sources))
    return {name: draft for name, draft in drafts.items() if name in live}


def _fused(
    drafts: Drafts, outputs: Collection[str], fuse: Callable[[Draft, Draft, Drafts], bool]
) -> Drafts:
    """Try to fuse each layer into the one before it, if nothing else reads that one."""
    readers = Counter(source.layer for draft in drafts.values() for source in draft.sources)
    moved: dict[Connection, Connection] = {}
    for name, draft in drafts.items():
        alone = bool(draft.sources) and readers[draft.sources[0].layer] == 1
        draft.sources = tuple(moved.get(source, source) for source in draft.sources)
        if alone and name not in outputs:
            before = drafts[draft.sources[0].layer]
            if "activation" not in before.properties and fuse(before, draft, drafts):
                moved[Connection(name)] = draft.sources[0]
                before.node = replace(
                    before.node, aliases=(*before.node.aliases, *draft.node.names)
                )
    return drafts


def _fuse_activation(before: Draft, draft: Draft, drafts: Drafts) -> bool:
    has_keys = len(draft.properties) > 1  # Such as a slope, which only its own layer takes.
    if draft.kind != "activation" or has_keys or before.kind == "input":
        return False
    before.properties["activation"] = draft.properties["activation"]
    return True


def _fuse_bias(before: Draft, draft: Draft, drafts: Drafts) -> bool:
    if not (
        before.properties.get("disable_bias") and draft.kind == "add" and len(draft.sources) == 2
    ):
        return False
    added, size = drafts[draft.sources[1].layer], before.size
    if added.kind != "weight" or size is None:
        return False
    ((key, const),) = added.weights.items()
    fitting = (1, 1, size) if before.kind == "fully_connected" else (size, 1, 1)
    if (1, 1, *added.renewed.get(key, const.shape))[-3:] != fitting or const.key is None:
        return False
    del before.properties["disable_bias"]
    before.weights["bias"] = const.reshape(-1)
    if added.renewed or before.renewed:
        before.renewed["bias"] = (size,)
    return True


def _share_weights(drafts: Drafts) -> None:
    """Layers that use the same matrix or filters of the file, and the same bias, stay tied."""
    owners: dict[object, str] = {}
    for name, draft in drafts.items():
        keys = tuple(const.key for const in draft.weights.values())
        if draft.renewed or None in keys or all(c.ndim < 2 for c in draft.weights.values()):
            continue
        owner = owners.setdefault((draft.kind, keys), name)
        pairs = zip(draft.weights.values(), drafts[owner].weights.values())
        if owner != name and all(np.array_equal(ours.array, its.array) for ours, its in pairs):
            draft.properties["shared_from"] = owner
