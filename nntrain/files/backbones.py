"""Replacing each section that has `backbone = FILE` with the layers of that file."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from nntrain.config import (
    Dimensions,
    Entry,
    InputPath,
    Name,
    Section,
    bind,
    properties_of,
    read_ini,
)
from nntrain.config.binding import read_entry
from nntrain.data import Preprocessing
from nntrain.errors import ConfigError, FormatError, Origin, suggest, warn
from nntrain.files import dispatch
from nntrain.files.attaching import (
    is_input,
    merged_preprocessing,
    naming_backbone,
    network_of,
    preprocessing_of,
)
from nntrain.formats import blocks
from nntrain.formats.contents import Contents
from nntrain.graph import Array
from nntrain.interop.hub.folder import folder_of, is_checkpoint, is_hub_name
from nntrain.layers import Activation, Connection
from nntrain.network import Description, plugins
from nntrain.network.description import RESERVED, check_layer_count
from nntrain.network.patterns import frozen, is_pattern, with_pattern_sections
from nntrain.network.surgery import Piece, renamed
from nntrain.network.wiring import references

MAX_NESTING = 16

_OUTPUT_KEYS = ("activation", "flatten")

ReadModel = Callable[[Path], Contents]
"""Opens a backbone's file, which may have backbones of its own."""

_being_read = ContextVar[tuple[Path, ...]]("the backbones being read", default=())


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A section with `backbone` stands for the layers of another file."""

    backbone: InputPath
    """An INI file, a model file of any format, a run's or a checkpoint's folder, or `hf:NAME`."""
    weights: InputPath | None = None
    """For an INI file: the file with its weights."""
    output_layer: Name | None = None
    """Cuts it after this layer."""
    trainable: bool | None = None
    """False freezes its weights. By default an INI file trains, and a model file is frozen."""
    freeze_statistics: bool | None = None
    """Fixes its batch normalizations' statistics; by default, those of a frozen model file."""
    input_layers: tuple[Connection, ...] = ()
    """What feeds its inputs; by default, the layer before it, if there is one."""
    input_shape: tuple[Dimensions, ...] = ()
    """Makes its inputs the model's, with these shapes."""
    activation: Activation = Activation.NONE
    """Applied to its output."""
    flatten: bool = False
    """Flattens its output, after the activation."""

    @property
    def is_ini(self) -> bool:
        return self.backbone.suffix.lower() == ".ini"

    @property
    def follows_nntrainer(self) -> bool:
        """Whether it uses only what NNTrainer has too, in which case NNTrainer's rules apply."""
        return self.is_ini and not (self.weights or self.output_layer)


@dataclass
class _Spliced:
    layers: list[Section] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    preprocessing: Preprocessing | None = None
    inputs: list[str] = field(default_factory=list)
    """The model's inputs that came from backbones, in the order that their files give."""
    trained: bool = True
    """Whether all of `weights` are trained."""
    whole: Preprocessing | None = None
    """If the layers are one model as it was saved: its preprocessing, with that of the labels."""
    checkpoint: Path | None = None

    def renamed(self, names: Mapping[str, str]) -> "_Spliced":
        """Return a copy in which these layers have new names, wherever they are named."""
        weights = {}
        for key, weight in self.weights.items():
            layer, _, name = key.rpartition(".")
            weights[f"{names.get(layer, layer)}.{name}"] = weight
        layers = [renamed(section, names) for section in self.layers]
        inputs = [names.get(name, name) for name in self.inputs]
        return replace(self, layers=layers, weights=weights, inputs=inputs)

    def extend(self, other: "_Spliced") -> None:
        self.layers += other.layers
        self.weights |= other.weights
        self.inputs += other.inputs
        self.preprocessing = self.preprocessing or other.preprocessing
        self.trained &= other.trained
        self.whole = other.whole
        self.checkpoint = self.checkpoint or other.checkpoint


class _Names:
    """The names in one file. As in NNTrainer, a layer whose name is in use gets a number."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self.taken = {section.name for section in sections}
        self._used: set[str] = set()
        self._numbers = itertools.count()

    def assign(self, sections: Sequence[Section]) -> dict[str, str]:
        """Put these layers' names to use, and return new names for those that were in use."""
        self.taken.update(section.name for section in sections)
        new = {}
        for name in (section.name for section in sections):
            if name in self._used:
                numbered = (f"{name}{number}" for number in self._numbers)
                new[name] = next(each for each in numbered if each not in self.taken)
                self.taken.add(new[name])
            self._used.add(new.get(name, name))
        return new


def splice(
    description: Description, folder: Path | None, profile: str | None, read_model: ReadModel
) -> Contents:
    """Put each backbone's layers in its section's place, and collect their weights."""
    spliced = _Splicer(folder, profile, read_model).expand(description.layers)
    model, own = description.model, [s for s in spliced.layers if is_input(s)]
    if (
        "input_layers" not in model
        and spliced.inputs[1:]
        and {s.name for s in own} <= {*spliced.inputs}
    ):
        model = model.with_values(input_layers=spliced.inputs)
    # A model that is only another one answers as that does, with its classes and in its units.
    whole = spliced.whole if len(description.layers) == 1 else None
    return Contents(
        replace(description, model=model, layers=tuple(spliced.layers)),
        spliced.weights,
        trained=spliced.trained and bool(spliced.weights),
        preprocessing=whole or spliced.preprocessing,
        checkpoint=spliced.checkpoint,
    )


class _Splicer:
    def __init__(self, folder: Path | None, profile: str | None, read_model: ReadModel) -> None:
        self._folder, self._profile, self._read_model = folder, profile, read_model
        self._files: dict[Path, tuple[Section, _Spliced]] = {}

    def expand(self, sections: Sequence[Section]) -> _Spliced:
        result, names, numbered = _Spliced(), _Names(sections), dict[str, str]()
        mentioned = {name for section in sections for _, name in references(section)}
        # Stop at the first error: going on would read a faulty file again each time it is named.
        for section in sections:
            _warn_of_ambiguous_names(section, numbered)
            if "backbone" in section:
                own = self._insert(section, result, names, section.name in mentioned)
                check_layer_count(len(result.layers), section.origin)
            else:
                own = section
            if own:
                numbered |= names.assign([own])
                result.layers.append(replace(own, name=numbered.get(own.name, own.name)))
        return result

    def _insert(
        self, section: Section, into: _Spliced, names: _Names, mentioned: bool
    ) -> Section | None:
        """Add a backbone's layers. Return the layer that takes its section's name, if one must."""
        path = self._path(section.entries["backbone"])
        with _nested_file(path, section):
            keys = replace(
                bind(Backbone, self._effective_section(section, path), "a backbone"), backbone=path
            )
            if keys.follows_nntrainer:
                _, inner = self._ini(path)
                ends = [inner.layers[-1].name]
                mentioned &= all(each.name != section.name for each in inner.layers)
            else:
                inner, ends = self._cut(keys, section.name, names.taken, into.layers)
        if new := names.assign(inner.layers):
            inner, ends = inner.renamed(new), [new.get(name, name) for name in ends]
        into.extend(replace(inner, layers=list(_apply_freezing(inner.layers, keys))))
        if not (mentioned or keys.flatten or keys.activation is not Activation.NONE):
            return None
        end = Section.of(section.name, section.origin, type="identity", input_layers=ends)
        return end.updated(section.entries[key] for key in _OUTPUT_KEYS if key in section)

    def _path(self, entry: Entry) -> Path:
        """Resolve a path from the outermost file as NNTrainer does, or else from its own."""
        if is_hub_name(entry.value):
            with naming_backbone(f"backbone = {entry.value}", entry.origin):
                return folder_of(Path(entry.value))
        read = properties_of(Backbone)["backbone"].read
        outer = read_entry(read, replace(entry, origin=replace(entry.origin, folder=self._folder)))
        return outer if os.path.exists(outer) else read_entry(read, entry)  # noqa: PTH110

    def _effective_section(self, section: Section, path: Path) -> Section:
        """Add the `weights` that an INI backbone names itself, and drop keys without effect."""
        if path.suffix.lower() != ".ini" or "weights" in section:
            return section
        if weights := self._ini(path)[0].entries.get("weights"):
            return section.updated([weights])
        if "output_layer" in section:
            return section
        ignored = sorted(section.entries.keys() - {"backbone", "trainable", "freeze_statistics"})
        for key in ignored:
            hint = suggest(key, ("weights", "output_layer", "trainable", "freeze_statistics"))
            if key in properties_of(Backbone) or not hint.endswith("?"):
                hint = f"set it in {path.name}"
            warn(f"{key} has no effect beside an INI backbone; {hint}", section.origin_of(key))
        return section.without(*ignored)

    def _ini(self, path: Path) -> tuple[Section, _Spliced]:
        """A file's `[Model]` and layers. It is read once, however often it is named."""
        if path not in self._files:
            sections = read_ini(path, self._profile, needs_profile=False, templates=True)
            named = {s.name: s for s in blocks.expand(blocks.Document(sections, self._profile))}
            patterns = [named.pop(name) for name in list(named) if is_pattern(name)]
            model = named.get("model", Section("model", origin=Origin(str(path))))
            plugins.load_named(model)
            inner = self.expand([s for name, s in named.items() if name not in RESERVED])
            if not inner.layers:
                raise ConfigError("it has no layers; name another file")
            inner.layers = with_pattern_sections(inner.layers, patterns)
            self._files[path] = model, inner
        return self._files[path]

    def _cut(
        self, keys: Backbone, name: str, taken: Collection[str], before: Sequence[Section]
    ) -> tuple[_Spliced, list[str]]:
        sources = keys.input_layers or [
            Connection(s.name) for s in before[-1:] if not keys.input_shape
        ]
        shapes, channels_last = keys.input_shape, self._is_fed_channels_last(keys, sources, before)
        contents = self._contents(keys, () if channels_last else shapes)
        assert contents.description
        network = network_of(contents.description)
        if keys.weights:
            contents = dispatch.read_weights(keys.weights, network)
        piece = Piece.cut(network, contents.weights, keys.output_layer, taken, f"{name}/")
        if channels_last:
            piece = piece.channels_last(f"{name}/")
        elif shapes and (is_checkpoint(keys.backbone) or not dispatch.is_foreign(keys.backbone)):
            piece = piece.resized(shapes)
        if sources:
            piece = piece.reading(sources)
        layers, weights = list(piece.sections.values()), dict(piece.weights)
        inputs = [] if sources else list(piece.inputs)
        learned = preprocessing_of(piece, contents)
        preprocessing = merged_preprocessing(learned)
        if learned and is_checkpoint(keys.backbone):
            from nntrain.interop.hub.preprocessing import for_new_data

            preprocessing = for_new_data(learned)
        changed = keys.output_layer or keys.trainable or keys.activation is not Activation.NONE
        whole = None if changed else learned
        spliced = _Spliced(
            layers, weights, preprocessing, inputs, contents.trained, whole, contents.checkpoint
        )
        return spliced, list(piece.outputs)

    def _contents(self, keys: Backbone, shapes: Sequence[Dimensions]) -> Contents:
        if keys.is_ini:
            model, inner = self._ini(keys.backbone)
            description = Description(model, tuple(inner.layers))
            return Contents(
                description,
                inner.weights,
                trained=inner.trained,
                preprocessing=inner.preprocessing,
                checkpoint=inner.checkpoint,
            )
        if is_checkpoint(keys.backbone):
            from nntrain.interop.hub.reading import read_backbone

            return read_backbone(keys.backbone, keys.output_layer, shapes)
        if shapes and dispatch.is_foreign(keys.backbone):
            if len(set(shapes)) > 1:
                raise ConfigError("input_shape gives all its inputs one shape; write only that")
            # Its sizes may be free, or baked into its reshapes, so its importer must know.
            return dispatch.read_foreign(keys.backbone, input_shape=tuple(shapes[0]))
        return self._read_model(keys.backbone)

    def _is_fed_channels_last(
        self, keys: Backbone, sources: Sequence[Connection], before: Sequence[Section]
    ) -> bool:
        """In NNTrainer's INI files, a TFLite backbone is given its pictures channels-last."""
        if keys.backbone.suffix.lower() != ".tflite":
            return False
        shapes = list(keys.input_shape)
        for section in [] if shapes else before:
            if Connection(section.name) in sources and "input_shape" in section:
                with suppress(ValueError):
                    shapes.append(Dimensions.parse(section.get("input_shape")))
        if len(shapes) != 1:
            return False
        description = self._read_model(keys.backbone).description
        assert description
        height, width, channel = shapes[0]
        wanted = [x.shape[1:] for x in network_of(description).trace.inputs.values()]
        return wanted == [(channel, height, width)] != shapes


@contextmanager
def _nested_file(path: Path, section: Section) -> Iterator[None]:
    """Track the files being read, and refuse a missing one, a cycle or too deep a nesting."""
    origin = section.origin_of("backbone")
    with naming_backbone(f"backbone = {section.get('backbone')}", origin):
        try:
            real = path.resolve(strict=True)
        except (OSError, RuntimeError):
            message = f"there is no {path}; correct the path, which starts at the INI file's folder"
            raise FormatError(message) from None
        outer = _being_read.get()
        if real in outer:
            cycle = " -> ".join(each.name for each in (*outer[outer.index(real) :], real))
            raise ConfigError(f"backbones name each other in a cycle: {cycle}; remove one")
        if len(outer) >= MAX_NESTING:
            raise ConfigError(f"backbones may nest {MAX_NESTING} files deep at most; merge some")
        token = _being_read.set((*outer, real))
        try:
            yield
        finally:
            _being_read.reset(token)


def _apply_freezing(sections: Iterable[Section], keys: Backbone) -> Iterator[Section]:
    trainable = keys.is_ini if keys.trainable is None else keys.trainable
    statistics = keys.freeze_statistics
    if statistics is None:
        statistics = not (trainable or keys.is_ini)
    for section in sections:
        if keys.follows_nntrainer and trainable and "trainable" in section:
            if keys.trainable is None and section.get("trainable").lower() == "false":
                message = "trainable has no effect in a backbone, whose own section decides"
                warn(f"{message}; use --set, or a model file", section.origin_of("trainable"))
            section = section.without("trainable")
        yield frozen(section, weights=not trainable, statistics=statistics)


def _warn_of_ambiguous_names(section: Section, numbered: Mapping[str, str]) -> None:
    """Where a file's own layer lost its name to a backbone's, NNTrainer reads the backbone's."""
    for key, name in references(section):
        if name in numbered:
            message = f"{name!r} is the backbone's layer here, and not this file's [{name}]"
            warn(f"{message}; rename that section", section.origin_of(key))
