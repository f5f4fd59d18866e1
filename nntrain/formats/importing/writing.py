"""From a tuned model back to the constants of the file that it came from.

The file is imported again, with the model's sizes. That tells where each weight belongs, also
after the model has been through an INI file.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nntrain.config import unbind
from nntrain.data import Preprocessing
from nntrain.errors import FormatError, Origin, note, warn
from nntrain.formats.contents import Contents
from nntrain.formats.foreign import Original, pixel_scaling
from nntrain.formats.importing import endings
from nntrain.formats.importing.options import ImportOptions
from nntrain.formats.importing.reading import Source
from nntrain.formats.importing.tidying import Drafts, tidy
from nntrain.graph import Array
from nntrain.layers import Layer, Loss, layers
from nntrain.network import Network

_NO_EFFECT = ("input", "identity", "dropout", "activation", "reshape", "flatten", "permute")
_NOT_STRUCTURAL = (
    *("input_", "activation", "trainable", "freeze_statistics", "momentum", "shared_from"),
    *("clip_grad", "learning_rate", "_initializer", "_regularizer", "_decay", "flatten"),
)


class Use(NamedTuple):
    """A constant of the file, as one node's layer has trained it."""

    key: Hashable
    node: str
    array: Array
    """In the file's layout, as float32."""
    changed: bool

    def check_agrees(self, other: "Use") -> None:
        if other is not self and not np.array_equal(other.array, self.array, equal_nan=True):
            raise FormatError(
                f"{other.node!r} and {self.node!r} share a constant in the original, but have "
                "trained it apart; freeze both, or save in another format"
            )


@dataclass(frozen=True)
class Tuned:
    """What a format needs to write a model into its original."""

    weights: list[Use]
    tensors: Mapping[Any, Any]
    """The importer's table of the file's tensors, with the model's shapes."""
    reshaped: bool
    """Whether an input or a head has another size than in the file."""
    new_head: bool
    """Whether a head has."""
    inputs: list[str]
    """The file's names for the model's inputs, in the model's order, as `outputs` are."""
    outputs: list[str]
    inference: bool
    """Whether a file for inference is wanted, even if the original is one for training."""
    network: Network
    contents: Contents

    @cached_property
    def changed(self) -> set[Hashable]:
        return {use.key for use in self.weights if use.changed}

    @cached_property
    def arrays(self) -> dict[Any, Array]:
        """By key, for a format that cannot give each node a constant of its own."""
        first: dict[Hashable, Use] = {}
        for use in self.weights:
            use.check_agrees(first.setdefault(use.key, use))
        return {key: use.array for key, use in first.items()}


def write_back(
    original: Original, network: Network, contents: Contents, inference: bool = False
) -> bytes | None:
    """The original with the model's weights, or None if its format cannot hold the changes."""
    source, contents = Source(original), _without_pixel_scaling(contents)
    shapes = {name: x.shape[1:] for name, x in network.trace.inputs.items()}
    sizes = {
        name: size
        for name, node in network.layers.items()
        if (size := getattr(node.layer, "unit", None) or getattr(node.layer, "filters", None))
    }
    b = source.build(ImportOptions(input_shape=shapes), sizes)
    ends = dict(zip(endings.end(b, "")[0], (name for name, _ in b.outputs)))
    drafts = tidy(b.drafts, ends)
    _check_same_layers(drafts, network)
    starts = {name: drafts[name].node.name for name in b.inputs if name in drafts}
    tuned = Tuned(
        weights=list(_uses(drafts, contents.weights)),
        tensors=b.tensors,
        reshaped=b.reshaped,
        new_head=bool(b.heads),
        inputs=_in_order(starts, network.trace.inputs),
        outputs=_in_order(ends, network.trace.outputs),
        inference=inference,
        network=network,
        contents=contents,
    )
    content = source.importer.write_back(source.file, tuned)
    if content is not None and not getattr(source.importer, "WRITES_SCALING", False):
        _check_unscaled(contents.preprocessing)
    return content


def _without_pixel_scaling(contents: Contents) -> Contents:
    if not (scaling := pixel_scaling(contents)):
        return contents
    mean, deviation = (
        ", ".join(f"{number:.6g}" for number in x.flat) for x in (scaling.mean, scaling.deviation)
    )
    note(f"as in training, the file takes (pixel - ({mean})) / ({deviation})")
    assert contents.preprocessing
    raw = contents.calibration
    return replace(
        contents,
        preprocessing=replace(contents.preprocessing, input_codings=()),
        calibration=raw
        and (lambda: [((x - scaling.mean) / scaling.deviation).astype(np.float32) for x in raw()]),
    )


def _in_order(names: Mapping[str, str], order: Collection[str]) -> list[str]:
    """Where the user has renamed the layers, the file's order holds."""
    return [names[layer] for layer in (order if set(order) == set(names) else names)]


def _check_unscaled(preprocessing: Preprocessing | None) -> None:
    codings = (*preprocessing.input_codings, *preprocessing.label_codings) if preprocessing else ()
    if any(coding.scaling for coding in codings):
        warn(
            "the model was trained on standardized values, and the original has no place for "
            "that step: its caller must take it, or else train with standardize = false and "
            "scale_labels = false"
        )


def _uses(drafts: Drafts, weights: Mapping[str, Array]) -> Iterator[Use]:
    for name, draft in drafts.items():
        owner = draft.properties.get("shared_from", name)
        for key, const in draft.weights.items():
            array = np.asarray(
                weights.get(f"{name}.{key}", weights.get(f"{owner}.{key}")), np.float32
            )
            same = np.array_equal(array, const.array.astype(np.float32, copy=False), equal_nan=True)
            if const.key is not None:
                yield Use(const.key, const.node, const.restored(array), not same)
            elif not same and key not in draft.renewed:
                raise FormatError(
                    f"{name}.{key} has changed, but the original has no place for it; keep "
                    "that layer frozen, or save in another format"
                )


def _check_same_layers(drafts: Drafts, network: Network) -> None:
    """Trained weights in another network than their own would give wrong results in silence."""
    theirs = Counter(
        trait
        for name, draft in drafts.items()
        for trait in _traits(name, draft.kind, layers.create(draft.section(name, Origin())))
    )
    ours = Counter(
        trait
        for name, node in network.layers.items()
        for trait in _traits(name, node.kind, node.layer)
    )
    differences = [f"the model has {trait}" for trait in list(ours - theirs)[:2]]
    differences += [f"the original has {trait}" for trait in list(theirs - ours)[:2]]
    if differences:
        raise FormatError(
            f"the model's layers are not those of the original: {'; '.join(differences)}. "
            "Name the file that it was imported from, or export it without a template"
        )


def _traits(name: str, kind: str, layer: Layer) -> Iterator[str]:
    """What a layer does to the results. A softmax or sigmoid may be there for the loss alone."""
    if layer.activation not in ("none", "softmax", "sigmoid"):
        yield f"one more {layer.activation}"
    if kind not in _NO_EFFECT and not isinstance(layer, Loss):
        keys = (
            f"{key}={value}"
            for key, value in unbind(layer).items()
            if not any(part in key for part in _NOT_STRUCTURAL)
        )
        yield f"{name} ({' | '.join([kind, *keys])})"
