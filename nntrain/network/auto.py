"""`input_shape = auto` and `unit = auto`: sizes that the training data gives."""

from collections.abc import Sequence
from dataclasses import replace

from nntrain.config import Dimensions, Section
from nntrain.data import Dataset
from nntrain.errors import ConfigError
from nntrain.network.description import Description

KEYS = ("input_shape", "unit")


def is_auto(section: Section, key: str) -> bool:
    return section.get(key).lower() == "auto"


def resolve_auto(description: Description, data: Dataset | None) -> Description:
    asking = [
        (section, key) for section in description.layers for key in KEYS if is_auto(section, key)
    ]
    if not asking:
        return description
    if data is None:
        section, key = asking[0]
        message = f"{key} = auto needs training data; add a [train_set], or write the size"
        raise ConfigError(message, section.origin_of(key))
    losses = {
        description.model.get("loss"),
        *(section.get("type") for section in description.layers),
    }
    shapes, widths = data.natural_shapes(any(loss.lower().startswith("cross") for loss in losses))
    inputs = [s for s in description.layers if "input_shape" in s and "input_layers" not in s]
    heads = [s for s in description.layers if is_auto(s, "unit")]
    sizes = {
        "input_shape": _assign(
            inputs, description.model.get("input_layers"), [Dimensions(*s) for s in shapes]
        ),
        "unit": _assign(heads, description.model.get("label_layers"), widths),
    }
    resolved = {section.name: section for section in description.layers}
    for section, key in asking:
        if section.name not in sizes[key]:
            message = f"{key} = auto is only for the data's inputs and labels; write the size"
            raise ConfigError(message, section.origin_of(key))
        resolved[section.name] = resolved[section.name].with_values(
            **{key: sizes[key][section.name]}
        )
    return replace(description, layers=tuple(resolved.values()))


def _assign(
    sections: list[Section], stated_order: str, sizes: Sequence[object]
) -> dict[str, object]:
    """Pair sections with the data's sizes, in the stated order or else NNTrainer's."""
    names = [section.name for section in reversed(sections)]
    stated = [name.strip() for name in stated_order.lower().strip("[]").split(",")]
    order = stated if set(names) <= set(stated) else names
    return dict(zip(order, sizes)) if len(order) == len(sizes) else {}
