"""LoRA for a whole model: adding adapters to the layers that match, and merging them again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from nntrain.config import Section
from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array
from nntrain.layers.dense import FullyConnected
from nntrain.network.description import Description
from nntrain.network.patterns import frozen
from nntrain.network.settings import Settings
from nntrain.network.wiring import Wired

_LAYER_KEYS = ("lora_rank", "lora_alpha")


def adapted_layers(description: Description, settings: Settings) -> Sequence[Section]:
    """The layers as `[Model] lora` makes them. A layer's own keys have the last word."""
    model = description.model
    if not settings.lora:
        for key in filter(model.__contains__, _LAYER_KEYS):
            message = f"{key} needs the layers to adapt; add a line such as 'lora = q_proj, v_proj'"
            raise ConfigError(message, model.origin_of(key))
        return description.layers
    chosen = {name for pattern in settings.lora for name in _matching(pattern, description)}

    def adapted(section: Section) -> Section:
        if section.name in chosen:
            unstated = {key: getattr(settings, key) for key in _LAYER_KEYS if key not in section}
            return section.without("trainable").with_values(**unstated)
        trains = section.get("trainable", "false").lower() != "false" or "lora_rank" in section
        return section if trains else frozen(section, weights=True, statistics=True)

    return [adapted(section) for section in description.layers]


def _matching(pattern: str, description: Description) -> list[str]:
    """As in PEFT, the end of a name is enough: `q_proj` stands for `*.q_proj` too."""
    names = [s.name for s in description.layers if s.get("type").lower() == "fully_connected"]
    if found := [name for name in names if fnmatchcase(f".{name}", f"*.{pattern.lower()}")]:
        return found
    hint = suggest(pattern, {name.rpartition(".")[2] for name in names}, "their names end in")
    message = f"{pattern!r} matches no fully_connected layer; {hint}"
    raise ConfigError(message, description.model.origin_of("lora"))


def adapter_scale(node: Wired) -> float:
    """The factor of a layer's adapter, or 0 if it has none."""
    layer = node.layer
    return layer.lora_scale if isinstance(layer, FullyConnected) else 0


def adapters_of(layers: Mapping[str, Wired]) -> dict[str, FullyConnected]:
    """The layers that own an adapter."""
    return {
        name: layer
        for name, node in layers.items()
        if isinstance(layer := node.layer, FullyConnected)
        and layer.lora_rank
        and (layer.shared_from or name) == name
    }


def without_adapters(
    description: Description, weights: Mapping[str, Array]
) -> tuple[Description, dict[str, Array]]:
    model = description.model.without("lora", *_LAYER_KEYS)
    sections = tuple(section.without(*_LAYER_KEYS) for section in description.layers)
    kept = {name: weights[name] for name in weights if not name.endswith((".lora_a", ".lora_b"))}
    return replace(description, model=model, layers=sections), kept


def merged_weight(name: str, layer: FullyConnected, weights: Mapping[str, Array]) -> Array:
    """The matrix that does the work of a layer's weight and of its adapter."""
    change = weights[f"{name}.lora_a"] @ weights[f"{name}.lora_b"]
    return np.asarray(weights[f"{name}.weight"], np.float32) + layer.lora_scale * change


def merged(
    description: Description, layers: Mapping[str, Wired], weights: Mapping[str, Array]
) -> tuple[Description, dict[str, Array]]:
    """A model without adapters that computes the same, and its weights."""
    adapters = adapters_of(layers)
    for name, node in layers.items():
        owner = node.layer.shared_from
        scales = {adapter_scale(layers[x]) for x in (name, owner or name)}
        if len(scales) > 1:
            message = f"it shares the weight of {owner!r} but not its adapter, so none can merge"
            raise ConfigError(message, node.section.origin_of("shared_from"))
    description, kept = without_adapters(description, weights)
    kept |= {f"{name}.weight": merged_weight(name, x, weights) for name, x in adapters.items()}
    # Sixteen bits would round much of the change away.
    return replace(description, model=description.model.without("frozen_type")), kept
