"""From a tuned model back to the constants of the file that it came from.

The file is imported again, with the model's sizes. That tells where each weight belongs, also
after the model has been through an INI file.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import FormatError, note, warn
from nntrain.formats.contents import Contents
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.interop import metadata
from nntrain.interop.foreign import Original
from nntrain.interop.importing import endings
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.comparing import ADVICE, check_same_layers
from nntrain.interop.importing.options import ImportOptions, OptionError
from nntrain.interop.importing.reading import Source
from nntrain.interop.importing.tidying import Drafts, tidy
from nntrain.network import Network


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
    metadata: Mapping[str, str | None]
    """The entries that change. None removes one."""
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
) -> bytes:
    """The original with the model's weights."""
    source, learned = Source(original), contents.preprocessing or Preprocessing()
    contents = _without_pixel_scaling(contents)
    shapes = {name: x.shape[1:] for name, x in network.trace.inputs.items()}
    sizes = {
        name: size
        for name, node in network.layers.items()
        if (size := getattr(node.layer, "unit", None) or getattr(node.layer, "filters", None))
    }
    try:
        b = source.build(ImportOptions(input_shape=shapes), sizes)
    except OptionError:
        stated = " and ".join(map(show, shapes.values()))
        raise FormatError(
            f"the original does not take the model's sizes, with inputs of {stated}. {ADVICE}"
        ) from None
    ends = dict(zip(endings.end(b, "")[0], (name for name, _ in b.outputs)))
    drafts = tidy(b.drafts, ends)
    check_same_layers(drafts, network)
    starts = {name: drafts[name].node.name for name in b.inputs if name in drafts}
    outputs = _in_order(ends, network.trace.outputs)
    tuned = Tuned(
        weights=list(_uses(drafts, contents.weights)),
        tensors=b.tensors,
        reshaped=b.reshaped,
        new_head=bool(b.heads),
        inputs=_in_order(starts, network.trace.inputs),
        outputs=outputs,
        metadata=_changed_metadata(b, learned, outputs),
        inference=inference,
        network=network,
        contents=contents,
    )
    content = source.importer.write_back(source.file, tuned)
    if not getattr(source.importer, "WRITES_SCALING", False):
        _check_unscaled(contents.preprocessing)
    return content


def _changed_metadata(
    b: Builder, learned: Preprocessing, outputs: Sequence[str]
) -> dict[str, str | None]:
    names = [name for name, _ in b.outputs]
    outdated = [
        metadata.classes_key(index, name)
        for index, (name, y) in enumerate(b.outputs)
        if b.follows_head(y)
    ]
    if b.heads:
        outdated.append(metadata.PREPARATION)
    places = [names.index(name) for name in outputs]
    entries = {
        **dict.fromkeys(outdated),
        **metadata.describe(learned, outputs, places, takes_raw=False),
    }
    return {key: text for key, text in entries.items() if text != b.metadata.get(key)}


def _without_pixel_scaling(contents: Contents) -> Contents:
    if not (scaling := metadata.pixel_scaling(contents.preprocessing)):
        return contents
    note(f"as in training, the file takes {metadata.formula(scaling)}")
    assert contents.preprocessing
    raw = contents.calibration
    return replace(
        contents,
        preprocessing=replace(contents.preprocessing, input_codings=()),
        calibration=raw and (lambda: metadata.as_taken(raw(), scaling)),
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
