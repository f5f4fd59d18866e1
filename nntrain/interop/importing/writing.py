"""Writing a fine-tuned model back into the file that it was imported from.

The original is imported again, with the model's sizes. That shows which constant of the file each
weight belongs to, even if the model has since been saved as an INI file and reopened.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nntrain.data import Preprocessing
from nntrain.errors import FormatError, note, warn
from nntrain.formats.contents import Contents
from nntrain.graph import Array, Shape
from nntrain.graph.spec import show
from nntrain.interop import metadata
from nntrain.interop.foreign import FOREIGN, Original
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.options import ImportOptions, OptionError
from nntrain.interop.importing.outputs import add_outputs
from nntrain.interop.importing.reading import Source
from nntrain.interop.importing.simplify import Drafts, simplify
from nntrain.interop.importing.template_check import ADVICE, check_same_layers
from nntrain.interop.quantization.conversion import rounded_weights
from nntrain.interop.scaling import PortScaling
from nntrain.layers.convolution import Conv2D, Conv2DTranspose
from nntrain.layers.dense import FullyConnected
from nntrain.network import Network
from nntrain.network.lora import adapter_scale, merged_weight
from nntrain.network.wiring import Wired


class WeightUse(NamedTuple):
    """The trained value of one of the file's constants, as one node reads it."""

    key: Hashable
    node: str
    array: Array
    """The value, as float32 in the file's layout."""
    changed: bool
    layer: str

    def check_agrees(self, other: "WeightUse") -> None:
        if other is not self and not np.array_equal(other.array, self.array, equal_nan=True):
            raise FormatError(
                f"{other.node!r} and {self.node!r} share a constant in the original, but have "
                "trained it apart; freeze both, or save in another format"
            )


@dataclass(frozen=True)
class Tuned:
    """What a format needs to write a model into its original."""

    weights: list[WeightUse]
    tensors: Mapping[Any, Any]
    """The importer's table of the file's tensors, with the model's shapes."""
    reshaped: bool
    """Whether an input or a head has another size than in the file."""
    new_head: bool
    """Whether a head has another size than in the file."""
    scalings: list[tuple[PortScaling, Shape]]
    """The scalings that must be added, each with the shape of one sample in the model."""
    inference: bool
    """Whether a file for inference is wanted, even if the original is one for training."""
    metadata: Mapping[str, str | None]
    """The entries that change. None removes one."""
    calibration: Callable[[], Sequence[Array]] | None
    """Returns training samples as the file takes them. It is None if float32 is wanted."""
    unrounded: Collection[str]
    """The layers of `tensors` whose values the model does not hold to the file's int8 ranges."""

    @cached_property
    def changed(self) -> set[Hashable]:
        return {use.key for use in self.weights if use.changed}

    @cached_property
    def arrays(self) -> dict[Any, Array]:
        """The trained values by key, for a format in which nodes must go on sharing constants."""
        first: dict[Hashable, WeightUse] = {}
        for use in self.weights:
            use.check_agrees(first.setdefault(use.key, use))
        return {key: use.array for key, use in first.items()}


def write_back(
    original: Original, network: Network, contents: Contents, inference: bool = False
) -> bytes:
    """Return the original file with the model's weights in it."""
    if contents.integer_inputs:
        raise FormatError(
            "a file that is written back keeps the original's types; "
            "save it without integer_inputs (--integer-inputs)"
        )
    source, preprocessing = Source(original), contents.preprocessing or Preprocessing()
    inside, samples = preprocessing, contents.calibration
    if pixels := metadata.pixel_scaling(preprocessing):
        note(f"as in training, the file takes {metadata.formula(pixels)}")
        inside = replace(preprocessing, input_codings=())
    shapes = {name: x.shape[1:] for name, x in network.trace.inputs.items()}
    try:
        b = source.build(ImportOptions(input_shape=shapes), dict(_layer_sizes(network)))
    except OptionError:
        stated = " and ".join(map(show, shapes.values()))
        raise FormatError(
            f"the original does not take the model's sizes, with inputs of {stated}. {ADVICE}"
        ) from None
    ends = dict(zip(add_outputs(b, "")[0], (name for name, _ in b.outputs)))
    drafts = simplify(b.drafts, ends)
    check_same_layers(drafts, network)
    starts = {name: drafts[name].node.name for name in b.inputs if name in drafts}
    inputs = _in_model_order(starts, network.trace.inputs)
    outputs = _in_model_order(ends, network.trace.outputs)
    tuned = Tuned(
        weights=list(
            _weight_uses(drafts, network, rounded_weights(network.trace, contents.weights))
        ),
        tensors=b.tensors,
        reshaped=b.reshaped,
        new_head=bool(b.heads),
        scalings=_scalings(network, inside, inputs, outputs),
        metadata=_changed_metadata(b, preprocessing, outputs),
        inference=inference,
        unrounded=_unrounded(b, drafts, network),
        calibration=samples and (lambda: metadata.scaled_by_caller(samples(), pixels)),
    )
    content = source.importer.write_back(source.file, tuned)
    if tuned.scalings and not FOREIGN[original.format].holds_scaling:
        warn(
            "the model was trained on standardized values, and the original has no place for "
            "that step: its caller must take it, or else train with standardize = false and "
            "scale_labels = false"
        )
    return content


def with_free_sizes(shape: Iterable[int], original: Iterable[int]) -> list[int]:
    """A new shape, in which the sizes that the original leaves free (0 or -1) stay free."""
    return [new if old > 0 else old for new, old in zip(shape, original)]


def _unrounded(b: Builder, drafts: Drafts, network: Network) -> set[str]:
    """A model lacks the rounding behind a new head, and one of an older release lacks all."""
    rounding = {name for name, draft in drafts.items() if draft.kind == "quantize"}
    obeyed = () if network.settings.quantize is False else network.layers
    adapted = (name for name, x in network.layers.items() if adapter_scale(x))
    return {*rounding.difference(obeyed), *b.after_head, *adapted}


def _layer_sizes(network: Network) -> Iterator[tuple[str, int]]:
    for name, node in network.layers.items():
        if isinstance(node.layer, FullyConnected):
            yield name, node.layer.unit
        elif isinstance(node.layer, Conv2D | Conv2DTranspose):
            yield name, node.layer.filters


def _scalings(
    network: Network, preprocessing: Preprocessing, inputs: list[str], outputs: list[str]
) -> list[tuple[PortScaling, Shape]]:
    """`inputs` and `outputs` are the file's names for the model's, in the model's order."""
    return [
        (scaling, value.shape[1:])
        for is_input, names, values in (
            (True, inputs, network.trace.inputs),
            (False, outputs, network.trace.outputs),
        )
        for index, (name, value) in enumerate(zip(names, values.values()))
        if (scaling := PortScaling.of(preprocessing, index, name, is_input))
    ]


def _changed_metadata(
    b: Builder, preprocessing: Preprocessing, outputs: Sequence[str]
) -> dict[str, str | None]:
    names = [name for name, _ in b.outputs]
    outdated = [
        metadata.classes_key(index, name)
        for index, (name, y) in enumerate(b.outputs)
        if b.follows_head(y)
    ]
    if b.heads:
        outdated.append(metadata.PREPROCESSING_KEY)
    positions = [names.index(name) for name in outputs]
    entries = {
        **dict.fromkeys(outdated),
        **metadata.describe(preprocessing, outputs, positions, takes_raw=False),
    }
    return {key: text for key, text in entries.items() if text != b.metadata.get(key)}


def _in_model_order(names: Mapping[str, str], order: Collection[str]) -> list[str]:
    """Sort the file's names like the model's layers, unless the user has renamed those."""
    return [names[layer] for layer in (order if set(order) == set(names) else names)]


def _merged_weight(node: Wired, key: str, weights: Mapping[str, Array]) -> Array:
    """A layer's weight, with its LoRA adapter added if it has one."""
    layer = node.layer
    owner = node.name if f"{node.name}.{key}" in weights else layer.shared_from
    if isinstance(layer, FullyConnected) and layer.lora_rank and key == "weight":
        return merged_weight(str(owner), layer, weights)
    return np.asarray(weights[f"{owner}.{key}"], np.float32)


def _weight_uses(
    drafts: Drafts, network: Network, weights: Mapping[str, Array]
) -> Iterator[WeightUse]:
    for name, draft in drafts.items():
        for key, const in draft.weights.items():
            array = _merged_weight(network.layers[name], key, weights)
            same = np.array_equal(array, const.array.astype(np.float32, copy=False), equal_nan=True)
            if const.key is not None:
                yield WeightUse(const.key, const.node, const.restored(array), not same, name)
            elif not same and key not in draft.renewed:
                raise FormatError(
                    f"{name}.{key} has changed, but the original has no place for it; keep "
                    "that layer frozen, or save in another format"
                )
