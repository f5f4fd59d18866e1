"""Turns a foreign file into a description and its weights, with the user's options applied."""

import fnmatch
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from nntrain.config import Section
from nntrain.config.binding import read_values
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.errors import ConfigError, FormatError, Origin, note, suggest
from nntrain.graph import Array
from nntrain.interop import metadata
from nntrain.interop.foreign import Imported, Original
from nntrain.interop.importing.builder import Builder, Draft, Reshaping
from nntrain.interop.importing.options import ImportOptions, OptionError
from nntrain.interop.importing.outputs import add_outputs
from nntrain.interop.importing.simplify import Drafts, simplify
from nntrain.layers import layers
from nntrain.network import Description, Settings
from nntrain.network.description import override, target_of


class Importer(Protocol):
    """The interface that the package of each foreign format implements."""

    def load(self, content: bytes, folder: Path | None) -> Any:
        """Parse the file. Only the format's own package looks into the result."""

    def build(self, b: Builder, file: Any) -> None:
        """Add the file's inputs, operators and outputs to the builder."""

    def write_back(self, file: Any, tuned: Any) -> bytes:
        """Return the bytes of the file with the trained weights."""


class Source:
    """A parsed foreign file together with its importer, so that it can be built more than once."""

    def __init__(self, original: Original) -> None:
        self.importer = cast(
            Importer, importlib.import_module(f"nntrain.interop.{original.format}")
        )
        self.file = self.importer.load(original.content, original.folder)

    def build(self, options: ImportOptions, sizes: Mapping[str, int] | None = None) -> Builder:
        b = Builder(options, sizes)
        if options.input_shape is not None:
            b.file_reshapings = lambda: self._own_reshapings
        with np.errstate(all="ignore"), b.node("", operator="its graph"):
            self.importer.build(b, self.file)
        return b

    @cached_property
    def _own_reshapings(self) -> Sequence[Reshaping]:
        try:
            return self.build(ImportOptions()).reshapings
        except OptionError:  # An input with a free size cannot be built without a given shape.
            return ()


def read(
    original: Original, origin: Origin, options: ImportOptions, overrides: Sequence[str] = ()
) -> Imported:
    source, sizes = Source(original), _overridden_sizes(overrides)
    if shapes := {
        n: x for n, x in _overridden_values(overrides, "input_shape").items() if x != "auto"
    }:
        options = replace(options, input_shape={**options.input_shapes, **shapes})
    if options.output_size and not options.output_layer:
        # Given `sizes`, even an empty mapping, a builder tolerates weights that no longer fit.
        options = replace(options, output_layer=_last_head(source.build(options, {})))
    b = source.build(options, sizes or None)
    _check_names(b, options)
    model = _settings(b, origin, [each for each in overrides if target_of(each) == "model"])
    outputs, loss = add_outputs(b, model.get("loss"))
    drafts = simplify(b.drafts, outputs)
    for message in b.notes:
        note(message)
    if sizes and (renewed := [name for name, draft in drafts.items() if draft.renewed]):
        note(f"for the new sizes, these layers start anew: {', '.join(renewed)}")
    inputs = [name for name in b.inputs if name in drafts]
    if unused := [name for name in b.inputs if name not in drafts]:
        note(f"no output depends on {', '.join(unused)}, so the model has no such input")
    _freeze(b, drafts)
    _decay(b, drafts)
    model = model.with_values(
        loss=loss or None,
        input_layers=inputs if inputs[1:] and "input_layers" not in model else None,
        label_layers=outputs if outputs[1:] and "label_layers" not in model else None,
    )
    description = Description(
        model,
        tuple(draft.section(name, origin) for name, draft in drafts.items()),
        b.stated.optimizer
        or Section.of("Optimizer", replace(origin, section="Optimizer"), type="adam"),
    )
    description = description.overridden(each for each in overrides if target_of(each) != "model")
    seed = read_values(Settings, model, "the model").get("seed", 0)
    weights = _weights(b, drafts, np.random.default_rng([seed, 0]))
    return Imported(
        description,
        weights,
        complete=True,
        trained=True,
        preprocessing=_preprocessing(b),
        original=original,
    )


def _overridden_values(overrides: Sequence[str], *keys: str) -> dict[str, str]:
    """Return what `--set` gives these keys, by layer. Building needs the sizes in advance."""
    entries = (text.partition("=") for text in overrides)
    return {
        target_of(f"{left}={value}"): value.strip()
        for left, _, value in entries
        if left.rpartition(".")[2].strip().lower() in keys
    }


def _overridden_sizes(overrides: Sequence[str]) -> dict[str, int]:
    """Return the overridden units and filters. An invalid one is left for its layer to refuse."""
    given = _overridden_values(overrides, "unit", "filters")
    return {name: int(text) for name, text in given.items() if text.isdecimal() and int(text)}


def _preprocessing(b: Builder) -> Preprocessing | None:
    """Return the preprocessing and the class names that our exports keep in their metadata."""
    stored = b.metadata.get(metadata.PREPROCESSING_KEY)
    learned = Preprocessing.from_json(stored) if stored else Preprocessing()
    names = [
        None
        if b.follows_head(y)
        else metadata.classes(b.metadata.get(metadata.classes_key(index, name)), y.shape)
        for index, (name, y) in enumerate(b.outputs)
    ]
    if b.heads:  # A new head is for new data, whose training set states its own preprocessing.
        if scaling := metadata.pixel_scaling(learned):
            note(
                f"the file takes {metadata.formula(scaling)}; give the new pictures the "
                "scale, mean and deviation for that"
            )
        learned = Preprocessing()
    if any(names):
        return replace(learned, label_codings=tuple(Coding(classes=each) for each in names))
    return learned if learned.decoder else None


def _last_head(b: Builder) -> str:
    """The last dense or convolutional layer, if the model has one output."""
    heads = [name for name, draft in b.drafts.items() if draft.can_be_head]
    if not heads or len(b.outputs) > 1:
        raise ConfigError("output_size needs output_layer, to tell which layer is meant")
    return heads[-1]


def _check_names(b: Builder, options: ImportOptions) -> None:
    if options.output_layer and not b.heads:
        heads = [name for name, draft in b.drafts.items() if draft.can_be_head]
        hint = suggest(options.output_layer, heads, "it has") if heads else "it has none"
        raise ConfigError(
            f"output_layer {options.output_layer!r} is no dense or convolutional layer; {hint}"
        )
    known = {alias for name in b.inputs for alias in (name, *b.drafts[name].node.names)}
    for name in options.input_shapes:
        if name is not None and name not in known:
            hint = suggest(name, b.inputs, "it has")
            raise ConfigError(f"input_shape names {name!r}, which is no input; {hint}")


def _settings(b: Builder, origin: Origin, overrides: Sequence[str]) -> Section:
    model = Section.of(
        "Model",
        replace(origin, section="Model"),
        loss=b.options.loss or b.stated.loss,
        batch_size=b.options.batch_size or b.stated.batch_size,
        model_tensor_type="FP16-FP16" if b.options.fp16 else None,
    )
    return override([model], overrides)[0]


def _freeze(b: Builder, drafts: Drafts) -> None:
    """Freeze the layers that the user names, and those whose weights cannot be written back."""
    names = {name: {name, *draft.node.names} for name, draft in drafts.items()}
    chosen = set()
    for pattern in b.options.patterns:
        found = {
            name
            for name in drafts
            if pattern in names[name] or fnmatch.filter(names[name], pattern)
        }
        if not found:
            hint = suggest(pattern, [name for name in drafts if drafts[name].weights], "it has")
            raise ConfigError(f"freeze {pattern!r} matches no layer; {hint}")
        chosen |= found
    for name, draft in drafts.items():
        frozen = name in chosen and not draft.renewed
        if draft.weights and (frozen or not _can_train(b, draft)):
            draft.properties["trainable"] = False
        if draft.kind == "batch_normalization" and (
            frozen or draft.weights["moving_mean"].key is None
        ):
            draft.properties["freeze_statistics"] = True


def _can_train(b: Builder, draft: Draft) -> bool:
    keys = [const.key for key, const in draft.weights.items() if not key.startswith("moving_")]
    if None in keys:
        return False
    trained = b.stated.trained
    return trained is None or bool(draft.renewed) or any(key in trained for key in keys)


def _decay(b: Builder, drafts: Drafts) -> None:
    for draft in drafts.values():
        for name, const in draft.weights.items():
            key = "bias_decay" if name in ("bias", "beta") else "weight_decay"
            if const.key in b.stated.decay and _has_property(draft.kind, key):
                draft.properties[key] = b.stated.decay[const.key]


def _has_property(kind: str, key: str) -> bool:
    return any(field.name == key for field in fields(layers[kind]))


def _weights(b: Builder, drafts: Drafts, rng: "np.random.Generator") -> dict[str, Array]:
    weights = {}
    for name, draft in drafts.items():
        if "shared_from" in draft.properties:
            continue
        for key, const in draft.weights.items():
            if key in draft.renewed:
                array = np.zeros(draft.renewed[key], np.float32)
                if info := b.trace.weights.get(f"{name}.{key}"):  # A fused bias has none.
                    info.initializer.fill(array.reshape(-1), info.fans, rng)
            elif const.array.dtype.kind in "biuf":
                array = const.array
            else:
                raise FormatError(f"the {key} of {draft.node} holds no numbers; use another copy")
            weights[f"{name}.{key}"] = array
    return weights
