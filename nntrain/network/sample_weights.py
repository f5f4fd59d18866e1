"""Gives a model's loss a second input, which weights the samples."""

from dataclasses import replace

from nntrain.config import Section
from nntrain.errors import ConfigError
from nntrain.layers import Loss
from nntrain.network.auto import unsized_ports, wire_unsized
from nntrain.network.description import Description


def with_sample_weights(description: Description, name: str) -> Description:
    """Add a last input called `name` to a model with one output."""
    nodes, model = wire_unsized(description), description.model
    ports, sections = unsized_ports(nodes, model), {s.name: s for s in description.layers}
    last, datasets = nodes[ports.labels[0].name], dict(description.datasets)
    section = sections[last.name]
    if isinstance(last.layer, Loss):
        if len(last.sources) > 1:
            message = "this loss has weights already; remove them, or leave sample_weight out"
            raise ConfigError(message, section.origin)
        source = section.get("input_layers", last.sources[0].layer)
        loss = sections.pop(last.name).with_values(input_layers=f"{source}, {name}")
    else:
        kind, activation = model.get("loss").lower(), section.get("activation", "none").lower()
        if kind == "cross" and activation in ("softmax", "sigmoid"):
            kind, sections[last.name] = f"cross_{activation}", section.without("activation")
        elif kind in ("", "none", "cross"):
            message = "sample_weight needs a loss to weight; end the model with a loss layer"
            raise ConfigError(message, section.origin)
        elif activation != "none" and "scale_labels" not in datasets["train"]:
            # The data no longer sees the activation, whose range may not hold scaled labels.
            datasets["train"] = datasets["train"].with_values(scale_labels=False)
        loss = Section.of(f"{last.name}_weighted", type=kind, input_layers=[last.name, name])
    weights = Section.of(name, type="input", input_shape="1:1:1")
    inputs = [*(port.name for port in ports.inputs), name]
    return replace(
        description,
        model=model.without("label_layers").with_values(input_layers=inputs),
        layers=(*sections.values(), weights, loss),
        datasets=datasets,
    )
