"""Handles `plugins` in `[Model]`. A model file may run code only with the user's permission."""

from nntrain.config import Section, plugins
from nntrain.config.binding import read_entry
from nntrain.config.values import reader_for
from nntrain.errors import ConfigError
from nntrain.layers import layers
from nntrain.network.description import Description


def load_named(model: Section) -> None:
    """Import the plug-ins that a model names, if the caller has allowed that."""
    if "plugins" in model and plugins.are_allowed():
        entry = model.entries["plugins"]
        for plugin in read_entry(reader_for(tuple[plugins.Plugin, ...]), entry):
            plugins.load(plugin, entry.origin)


def check_permission(description: Description) -> None:
    """Explain an unknown type in a model whose plug-ins were not imported."""
    model = description.model
    if "plugins" not in model or plugins.are_allowed():
        return
    named = [(registry, s.get("type")) for _, s, registry in description.parts() if registry]
    if model.get("loss", "none").lower() not in ("none", "cross"):
        named.append((layers, model.get("loss")))
    if any(kind and not registry.knows(kind) for registry, kind in named):
        raise ConfigError(
            f"plugins = {model.get('plugins')} is imported only if you allow it to run; if you "
            "trust it, add --allow-plugins, or in Python allow_plugins=True",
            model.origin_of("plugins"),
        )
