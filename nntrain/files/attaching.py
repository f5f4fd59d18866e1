"""Attaching a head to a backbone, and the helpers that all uses of a backbone share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nntrain.config import Dimensions, Section
from nntrain.data import Preprocessing
from nntrain.data.subset import of_inputs
from nntrain.errors import ConfigError, Error, Origin
from nntrain.formats.contents import Contents
from nntrain.graph import Shape
from nntrain.graph.spec import show
from nntrain.network import Description, Network
from nntrain.network.patterns import frozen, is_pattern
from nntrain.network.surgery import Piece


def attach(
    backbone: Contents, head: Contents, *, trainable: bool = False, output_layer: str | None = None
) -> Contents:
    """Build one model in which `backbone` feeds `head`. It has the head's settings and data."""
    assert backbone.description and head.description
    model, own = head.description.model, head.description.layers
    with naming_backbone("the backbone", Origin()):
        piece = Piece.cut(
            network_of(backbone.description),
            backbone.weights,
            output_layer and output_layer.lower(),
            {section.name for section in own},
            "backbone/",
        )
    inputs = _input_names(head.description)
    if inputs and len(inputs) != len(piece.outputs):
        raise ConfigError(
            f"the backbone gives {len(piece.outputs)} output(s), but the head takes "
            f"{len(inputs)} input(s); cut the backbone with output_layer"
        )
    sections = [
        frozen(s, weights=not trainable, statistics=not trainable) for s in piece.sections.values()
    ]
    ports = dict(zip(inputs, piece.outputs.items()))
    for section in own:
        sections += (
            _connected(section, *ports[section.name]) if section.name in ports else [section]
        )
    order = list(piece.inputs) if len(piece.inputs) > 1 else None
    model = model.without("input_layers").with_values(input_layers=order)
    return Contents(
        replace(head.description, model=model, layers=tuple(sections)),
        {**piece.weights, **head.weights},
        trained=head.trained,
        preprocessing=merged_preprocessing(preprocessing_of(piece, backbone), head.preprocessing),
        checkpoint=backbone.checkpoint,
    )


def is_input(section: Section) -> bool:
    """Whether the section is an input of its model."""
    kind = section.get("type").lower()
    takes_data = kind == "input" or ("input_shape" in section and kind != "weight")
    return takes_data and "input_layers" not in section


def _input_names(head: Description) -> list[str]:
    """The names of a head's input layers, in order."""
    found = [section.name for section in head.layers if is_input(section)]
    return list(network_of(head).trace.inputs) if len(found) > 1 else found


def _connected(section: Section, source: str, shape: Shape) -> Iterator[Section]:
    """Rewrite a head's input to read the backbone's output, flattened if it needs that."""
    try:
        wanted: Shape = Dimensions.parse(section.get("input_shape"))
    except ValueError:
        wanted = shape  # It is `auto`.
    if wanted == (1, 1, math.prod(shape)) != shape:
        yield Section.of(f"{source}/flat", section.origin, type="flatten", input_layers=source)
        source = f"{source}/flat"
    elif wanted != shape:
        raise ConfigError(
            f"the backbone's {source!r} gives {show(shape)}, but the head takes {show(wanted)}; "
            f"write 'input_shape = {show(shape)}', or cut the backbone with output_layer",
            section.origin_of("input_shape"),
        )
    yield section.without("input_shape", "shape").with_values(input_layers=source)


def network_of(description: Description) -> Network:
    """Wire a description's layers, ignoring the settings that they were trained with."""
    kept = ("input_layers", "label_layers", "plugins", "lora", "lora_rank", "lora_alpha")
    model = description.model.without(*description.model.entries.keys() - set(kept))
    layers, rounding = description.layers, description.model.entries.get("quantize")
    if rounding and rounding.value.lower() != "false":  # It is part of what they compute.
        layers = tuple(
            x if "quantize" in x or is_pattern(x.name) else x.updated([rounding]) for x in layers
        )
    return Network(Description(model, layers))


def preprocessing_of(piece: Piece, whole: Contents) -> Preprocessing | None:
    """The preprocessing of the inputs that a piece has kept of its model's."""
    return whole.preprocessing and of_inputs(whole.preprocessing, piece.kept_inputs)


def merged_preprocessing(
    backbone: Preprocessing | None, head: Preprocessing | None = None
) -> Preprocessing | None:
    """Keep the backbone's input preprocessing, but take the labels' from the head."""
    labels = head.label_codings if head else ()
    return (
        replace(backbone or Preprocessing(), label_codings=labels) if backbone or labels else None
    )


@contextmanager
def naming_backbone(what: str, origin: Origin) -> Iterator[None]:
    """Add the backbone's name to an error, unless the error already points at a line."""
    try:
        yield
    except Error as error:
        if error.origin and (error.origin.line or not error.origin.source):
            raise
        raise type(error)(f"{what}: {error}", origin) from None
