"""Sections with `backbone = FILE`, which stand for the layers of another file."""

import itertools
import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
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
from nntrain.errors import ConfigError, Error, FormatError, Origin, suggest, warn
from nntrain.files import dispatch
from nntrain.formats.contents import Contents
from nntrain.graph import Array, Shape
from nntrain.graph.spec import show
from nntrain.layers import Activation, Connection
from nntrain.network import Description, Network, plugins
from nntrain.network.description import RESERVED, check_layer_count
from nntrain.network.surgery import Piece, frozen
from nntrain.network.wiring import references

MAX_NESTING = 16

_ON_OUTPUT = ("activation", "flatten")

_being_read = ContextVar[tuple[Path, ...]]("the backbones being read", default=())


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A section with `backbone` stands for the layers of another file."""

    backbone: InputPath
    """An INI file, a model file of any format, or a run's folder."""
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
    def is_plain(self) -> bool:
        """It asks for nothing that NNTrainer lacks, so NNTrainer's rules hold."""
        return self.is_ini and not (self.weights or self.output_layer)


@dataclass
class _Spliced:
    layers: list[Section] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)
    preprocessing: Preprocessing | None = None
    inputs: list[str] = field(default_factory=list)
    """Those of the model that came with backbones, in their files' order."""


def splice(description: Description, folder: Path | None, profile: str | None) -> Contents:
    """A description with its backbones' layers in their places, and the weights of those."""
    spliced = _Splicer(folder, profile).expand(description.layers)
    model, own = description.model, [s for s in spliced.layers if _is_entrance(s)]
    if (
        "input_layers" not in model
        and spliced.inputs[1:]
        and {s.name for s in own} <= {*spliced.inputs}
    ):
        model = model.with_values(input_layers=spliced.inputs)
    return Contents(
        replace(description, model=model, layers=tuple(spliced.layers)),
        spliced.weights,
        preprocessing=spliced.preprocessing,
    )


def attach(
    backbone: Contents, head: Contents, *, trainable: bool = False, output_layer: str | None = None
) -> Contents:
    """One model in which `backbone` feeds `head`. It has the head's settings and data."""
    assert backbone.description and head.description
    model, own = head.description.model, head.description.layers
    with _blaming("the backbone", Origin()):
        piece = Piece.cut(
            _network(backbone.description),
            backbone.weights,
            output_layer and output_layer.lower(),
            {section.name for section in own},
            "backbone/",
        )
    entrances = _entrances(head.description)
    if entrances and len(entrances) != len(piece.outputs):
        raise ConfigError(
            f"the backbone gives {len(piece.outputs)} output(s), but the head takes "
            f"{len(entrances)} input(s); cut the backbone with output_layer"
        )
    sections = [
        frozen(s, weights=not trainable, statistics=not trainable) for s in piece.sections.values()
    ]
    ports = dict(zip(entrances, piece.outputs.items()))
    for section in own:
        sections += _fed(section, *ports[section.name]) if section.name in ports else [section]
    order = list(piece.inputs) if len(piece.inputs) > 1 else None
    model = model.without("input_layers").with_values(input_layers=order)
    return Contents(
        replace(head.description, model=model, layers=tuple(sections)),
        {**piece.weights, **head.weights},
        trained=head.trained,
        preprocessing=_joined(backbone.preprocessing, head.preprocessing),
    )


def _is_entrance(section: Section) -> bool:
    kind = section.get("type").lower()
    is_input = kind == "input" or ("input_shape" in section and kind != "weight")
    return is_input and "input_layers" not in section


def _entrances(head: Description) -> list[str]:
    """The inputs of a head, in order."""
    found = [section.name for section in head.layers if _is_entrance(section)]
    return list(_network(head).trace.inputs) if len(found) > 1 else found


def _fed(entrance: Section, source: str, shape: Shape) -> Iterator[Section]:
    """An input of a head, as a reader of the backbone's output."""
    try:
        wanted: Shape = Dimensions.parse(entrance.get("input_shape"))
    except ValueError:
        wanted = shape  # It is `auto`.
    if wanted == (1, 1, math.prod(shape)) != shape:
        yield Section.of(f"{source}/flat", entrance.origin, type="flatten", input_layers=source)
        source = f"{source}/flat"
    elif wanted != shape:
        raise ConfigError(
            f"the backbone's {source!r} gives {show(shape)}, but the head takes {show(wanted)}; "
            f"write 'input_shape = {show(shape)}', or cut the backbone with output_layer",
            entrance.origin_of("input_shape"),
        )
    yield entrance.without("input_shape", "shape").with_values(input_layers=source)


def _network(description: Description) -> Network:
    """The layers alone: how they were once trained is of no account."""
    kept = ("input_layers", "label_layers", "plugins")
    model = description.model.without(*description.model.entries.keys() - set(kept))
    return Network(Description(model, description.layers))


def _joined(
    backbone: Preprocessing | None, head: Preprocessing | None = None
) -> Preprocessing | None:
    """Trained layers need their inputs as they have always had them, but the labels are new."""
    labels = head.label_codings if head else ()
    return (
        replace(backbone or Preprocessing(), label_codings=labels) if backbone or labels else None
    )


class _Splicer:
    def __init__(self, folder: Path | None, profile: str | None) -> None:
        self._folder, self._profile = folder, profile
        self._files: dict[Path, tuple[Section, _Spliced]] = {}

    def expand(self, sections: Sequence[Section]) -> _Spliced:
        result = _Spliced()
        mentioned = {name for section in sections for _, name in references(section)}
        taken = {section.name for section in sections}
        # The first fault ends this: going on would read a faulty file once for each way to it.
        for section in sections:
            if "backbone" in section:
                start = len(result.layers)
                self._insert(section, result, taken, section.name in mentioned)
                check_layer_count(len(result.layers), section.origin)
                taken.update(each.name for each in result.layers[start:])
            else:
                result.layers.append(section)
        result.layers = list(_distinct(result.layers))
        return result

    def _insert(self, section: Section, into: _Spliced, taken: set[str], mentioned: bool) -> None:
        path = self._path(section.entries["backbone"])
        with _entering(path, section):
            keys = replace(bind(Backbone, self._heeded(section, path), "a backbone"), backbone=path)
            if keys.is_plain:
                _, inner = self._ini(path)
                ends = [inner.layers[-1].name]
                mentioned &= all(each.name != section.name for each in inner.layers)
            else:
                inner, ends = self._cut(keys, section.name, taken, into.layers)
        into.layers += _frozen(inner.layers, keys)
        into.weights |= inner.weights
        into.inputs += inner.inputs
        into.preprocessing = into.preprocessing or inner.preprocessing
        if mentioned or keys.flatten or keys.activation is not Activation.NONE:
            end = Section.of(section.name, section.origin, type="identity", input_layers=ends)
            into.layers.append(end.updated(section.entries[k] for k in _ON_OUTPUT if k in section))

    def _path(self, entry: Entry) -> Path:
        """NNTrainer starts every path at the outermost file, so that is tried first."""
        read = properties_of(Backbone)["backbone"].read
        outer = read_entry(read, replace(entry, origin=replace(entry.origin, folder=self._folder)))
        return outer if os.path.exists(outer) else read_entry(read, entry)  # noqa: PTH110

    def _heeded(self, section: Section, path: Path) -> Section:
        """A backbone's section with the weights that its file names, less what has no effect."""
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
            named = {s.name: s for s in read_ini(path, self._profile, needs_profile=False)}
            model = named.get("model", Section("model", origin=Origin(str(path))))
            plugins.load_named(model)
            inner = self.expand([s for name, s in named.items() if name not in RESERVED])
            if not inner.layers:
                raise ConfigError("it has no layers; name another file")
            self._files[path] = model, inner
        return self._files[path]

    def _cut(
        self, keys: Backbone, name: str, taken: Collection[str], before: Sequence[Section]
    ) -> tuple[_Spliced, list[str]]:
        sources = keys.input_layers or [
            Connection(s.name) for s in before[-1:] if not keys.input_shape
        ]
        shapes, turned = keys.input_shape, _is_fed_channels_last(keys, sources, before)
        contents = self._contents(keys, () if turned else shapes)
        assert contents.description
        network = _network(contents.description)
        if keys.weights:
            contents = dispatch.read_weights(keys.weights, network)
        piece = Piece.cut(network, contents.weights, keys.output_layer, taken, f"{name}/")
        if turned:
            piece = piece.channels_last(f"{name}/")
        elif shapes and not dispatch.is_foreign(keys.backbone):
            piece = piece.resized(shapes)
        if sources:
            piece = piece.reading(sources)
        layers, weights = list(piece.sections.values()), dict(piece.weights)
        inputs = [] if sources else list(piece.inputs)
        return _Spliced(layers, weights, _joined(contents.preprocessing), inputs), list(
            piece.outputs
        )

    def _contents(self, keys: Backbone, shapes: Sequence[Dimensions]) -> Contents:
        if keys.is_ini:
            model, inner = self._ini(keys.backbone)
            description = Description(model, tuple(inner.layers))
            return Contents(description, inner.weights, preprocessing=inner.preprocessing)
        if shapes and dispatch.is_foreign(keys.backbone):
            if len(set(shapes)) > 1:
                raise ConfigError("input_shape gives all its inputs one shape; write only that")
            # Its sizes may be free, or baked into its reshapes, so its importer must know.
            return dispatch.read_foreign(keys.backbone, input_shape=tuple(shapes[0]))
        return dispatch.read_model(keys.backbone)


def _is_fed_channels_last(
    keys: Backbone, sources: Sequence[Connection], before: Sequence[Section]
) -> bool:
    """NNTrainer's files give a TFLite backbone its pictures as the file has them, channels last."""
    if keys.backbone.suffix.lower() != ".tflite":
        return False
    shapes = list(keys.input_shape)
    for section in [] if shapes else before:
        if Connection(section.name) in sources and "input_shape" in section:
            with suppress(ValueError):
                shapes.append(Dimensions.parse(section.get("input_shape")))
    if len(shapes) != 1:
        return False
    description = dispatch.read_model(keys.backbone).description
    assert description
    height, width, channel = shapes[0]
    wanted = [x.shape[1:] for x in _network(description).trace.inputs.values()]
    return wanted == [(channel, height, width)] != shapes


@contextmanager
def _entering(path: Path, section: Section) -> Iterator[None]:
    """Refuse a backbone that is missing, or that leads back to itself or too deep."""
    origin = section.origin_of("backbone")
    with _blaming(f"backbone = {section.get('backbone')}", origin):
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


@contextmanager
def _blaming(what: str, origin: Origin) -> Iterator[None]:
    """Say which backbone an error is about, unless it points at a line already."""
    try:
        yield
    except Error as error:
        if error.origin and (error.origin.line or not error.origin.source):
            raise
        raise type(error)(f"{what}: {error}", origin) from None


def _frozen(sections: Iterable[Section], keys: Backbone) -> Iterator[Section]:
    trainable = keys.is_ini if keys.trainable is None else keys.trainable
    statistics = keys.freeze_statistics
    if statistics is None:
        statistics = not (trainable or keys.is_ini)
    for section in sections:
        if keys.is_plain and trainable and "trainable" in section:
            if keys.trainable is None and section.get("trainable").lower() == "false":
                message = "trainable has no effect in a backbone, whose own section decides"
                warn(f"{message}; use --set, or a model file", section.origin_of("trainable"))
            section = section.without("trainable")
        yield frozen(section, weights=not trainable, statistics=statistics)


def _distinct(sections: Sequence[Section]) -> Iterator[Section]:
    """As in NNTrainer, a name that is taken gets a number, and readers reach the first."""
    every, seen, numbers = {s.name for s in sections}, set(), itertools.count()
    for section in sections:
        if section.name in seen:
            names = (f"{section.name}{number}" for number in numbers)
            section = replace(section, name=next(name for name in names if name not in every))
            every.add(section.name)
        seen.add(section.name)
        yield section
