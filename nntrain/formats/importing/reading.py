"""From a foreign file to a description with weights, with the user's options applied."""

import fnmatch
import importlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from nntrain.config import Section
from nntrain.config.binding import read_values
from nntrain.data.preprocessing import Coding, Preprocessing
from nntrain.errors import ConfigError, FormatError, Origin, note, suggest
from nntrain.formats.foreign import Imported, Original
from nntrain.formats.importing import endings
from nntrain.formats.importing.builder import Builder, Draft
from nntrain.formats.importing.options import ImportOptions, OptionError
from nntrain.formats.importing.tidying import Drafts, tidy
from nntrain.graph import Array
from nntrain.layers import layers
from nntrain.network import Description, Settings
from nntrain.network.description import override, target_of


class Importer(Protocol):
    """What the package of a foreign format provides.

    It sets `WRITES_SCALING` if `write_back` puts the model's standardization into the file.
    """

    def load(self, content: bytes, folder: Path | None) -> Any:
        """The parsed file, which nothing else looks into."""

    def build(self, b: Builder, file: Any) -> None:
        """Append its inputs, operators and outputs."""

    def write_back(self, file: Any, tuned: Any) -> bytes | None:
        """The file with the trained weights, or None if it cannot hold the tuned model."""


class Source:
    """An original, parsed."""

    def __init__(self, original: Original) -> None:
        self.importer = cast(
            Importer, importlib.import_module(f"nntrain.formats.{original.format}")
        )
        self.file = self.importer.load(original.content, original.folder)

    def build(self, options: ImportOptions, sizes: Mapping[str, int] | None = None) -> Builder:
        b = Builder(options, sizes)
        if options.input_shape is not None:
            with suppress(OptionError):  # An input with a free size has none of its own.
                b.file_reshapings = self.build(ImportOptions()).reshapings
        with np.errstate(all="ignore"), b.node("", operator="its graph"):
            self.importer.build(b, self.file)
        return b


def read(
    original: Original, origin: Origin, options: ImportOptions, overrides: Sequence[str] = ()
) -> Imported:
    source = Source(original)
    if options.output_size and not options.output_layer:
        # With sizes, even none of its own, a builder passes over weights that no longer fit.
        options = replace(options, output_layer=_last_head(source.build(options, {})))
    b = source.build(options)
    _check_names(b, options)
    model = _settings(b, origin, [each for each in overrides if target_of(each) == "model"])
    outputs, loss = endings.end(b, model.get("loss"))
    drafts = tidy(b.drafts, outputs)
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
    codings = tuple(Coding(classes=names) for names in b.classes)
    return Imported(
        description,
        weights,
        complete=True,
        trained=True,
        preprocessing=Preprocessing(label_codings=codings) if any(b.classes) else None,
        original=original,
    )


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
    """Freeze what the user names, and what the file would have no place for if it trained."""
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
            if const.key in b.stated.decay and hasattr(layers[draft.kind], key):
                draft.properties[key] = b.stated.decay[const.key]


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
