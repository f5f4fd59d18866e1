"""LoRA adapters alone, in a folder with the layout of PEFT."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

from nntrain.errors import FormatError, Origin, located, warn
from nntrain.formats import model_file
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents, abridged
from nntrain.graph import Array
from nntrain.graph.spec import show
from nntrain.interop.hub.architecture import Architecture
from nntrain.interop.hub.folder import ADAPTER_CONFIG, is_adapter, name_of, read_json, source_of
from nntrain.interop.hub.preprocessing import with_template, write_template
from nntrain.interop.hub.reading import LANGUAGE, Checkpoint, opened
from nntrain.interop.hub.writing import matching_task
from nntrain.network import Description, Network
from nntrain.network.lora import adapters_of, without_adapters

WEIGHTS = "adapter_model.safetensors"

_TENSOR = "base_model.model.{}.lora_{}.weight"
_UNSUPPORTED = ("use_dora", "use_qalora", "layer_replication", "alora_invocation_tokens")
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
"""The other values of `init_lora_weights` change the base model's weights too."""


class Adapter(NamedTuple):
    down: Array
    up: Array
    alpha: float


def write(
    path: Path, network: Network, contents: Contents, template: Path | None, *, strict: bool
) -> None:
    """Write the adapters under the names that their layers have in the checkpoint `template`.

    If the model is not that checkpoint, they keep their own names, or `strict` makes it an error.
    """
    adapters, infos = adapters_of(network.layers), network.trace.weights
    with located(Origin(str(path))):
        if path.exists() and not (is_adapter(path) or (path.is_dir() and not any(path.iterdir()))):
            raise FormatError("it exists, and is no adapter; choose another")
        if not adapters:
            raise FormatError("the model has no adapters; train it with 'lora = ...' in [Model]")
        if others := [name for name, info in infos.items() if info.trained and not info.optional]:
            raise FormatError(
                f"the model also trains {abridged(others, 4, ', ')}, which an adapter cannot hold; "
                "save the whole model"
            )
    try:
        modules, config = _modules(network, contents.weights, adapters, template)
    except FormatError as error:
        if strict:
            raise
        warn(f"only nntrain can load this adapter, with --load: {error}")
        # With a list, PEFT would find modules by their endings, and leave them without weights.
        modules = {x: x for x in adapters}
        config = {"target_modules": "|".join(map(re.escape, adapters))}
    tensors = {
        _TENSOR.format(module, part): np.ascontiguousarray(contents.weights[f"{name}.{key}"].T)
        for name, module in modules.items()
        for part, key in (("A", "lora_a"), ("B", "lora_b"))
    }
    ranks = {modules[name]: x.lora_rank for name, x in adapters.items()}
    alphas = {modules[name]: x.lora_alpha or x.lora_rank for name, x in adapters.items()}
    for key, pattern, values in (("r", "rank", ranks), ("lora_alpha", "alpha", alphas)):
        usual = config[key] = next(iter(values.values()))
        config[f"{pattern}_pattern"] = {name: x for name, x in values.items() if x != usual}
    with replacing(path / WEIGHTS) as temporary:
        save_file(tensors, temporary, {"format": "pt"})
    write_template(path, contents.preprocessing)
    with replacing(path / ADAPTER_CONFIG) as temporary:
        temporary.write_text(json.dumps({"peft_type": "LORA"} | config, indent=2) + "\n", "utf-8")


def _modules(
    network: Network, weights: Mapping[str, Array], layers: Collection[str], template: Path | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each layer's module in PEFT, and the settings that say where those modules are."""
    if not template:
        raise FormatError("PEFT needs the model's checkpoint; name that as the template")
    with opened(template) as checkpoint:
        task, base, pairs = matching_task(checkpoint, network)
        _check_unchanged(checkpoint, base, pairs, weights)
    architecture, theirs = checkpoint.architecture, {ours: name for name, ours in pairs.items()}
    modules = {name: _module(architecture, theirs[name]) for name in layers}
    if not architecture.has_head(task):
        modules = {name: architecture.without_prefix(x) for name, x in modules.items()}
    return modules, {
        "base_model_name_or_path": name_of(checkpoint.folder),
        "task_type": "CAUSAL_LM" if task == LANGUAGE else None,
        "fan_in_fan_out": architecture.family.matrices == "inputs_first",
        "target_modules": list(modules.values()),
    }


def _check_unchanged(
    checkpoint: Checkpoint, base: Network, layers: Mapping[str, str], weights: Mapping[str, Array]
) -> None:
    """Adapters suit only the weights that they were trained on, which may be rounded to 16 bits."""
    tensors = checkpoint.tensor_names(base)
    for weight in base.trace.weights:
        layer, _, key = weight.rpartition(".")
        ours = f"{layers[layer]}.{key}"
        if weight not in tensors or not np.allclose(
            weights[ours], np.asarray(checkpoint.weight(weight, tensors[weight], base)), 2**-8, 1e-7
        ):
            raise FormatError(f"the model's {ours} is not this checkpoint's; save the whole model")


def _module(architecture: Architecture, layer: str) -> str:
    return architecture.tensor_names(f"{layer}.weight")[0].removesuffix(".weight")


def base_of(folder: Path) -> Path:
    """The checkpoint that an adapter was trained on."""
    with located(Origin(str(folder))):
        if not (name := read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path")):
            raise FormatError("the adapter names no base model; open that, and --load this one")
    return source_of(str(name))


def with_adapters(base: Contents, folder: Path) -> Contents:
    """The model with the adapters in a folder, in place of any that it has."""
    assert base.description
    description, weights = without_adapters(base.description, base.weights)
    network = Network(Description(description.model, description.layers))
    sections, chosen = {section.name: section for section in description.layers}, []
    with located(Origin(str(folder))):
        layers = dict(_layers_by_module(network))
        for module, (down, up, alpha) in _read(folder).items():
            if not (name := layers.get(module)):
                raise FormatError(f"the model has no layer for {module}; use the adapter's base")
            shape, adapted = (
                network.trace.weights[f"{name}.weight"].value.shape,
                (len(down), up.shape[1]),
            )
            if shape != adapted:
                sizes = f"{show(adapted)} in the adapter, but {show(shape)} in the model"
                raise FormatError(f"{module} is {sizes}; use the adapter's base")
            sections[name] = sections[name].with_values(lora_rank=len(up), lora_alpha=alpha)
            weights |= {f"{name}.lora_a": down, f"{name}.lora_b": up}
            chosen.append(name)
        learned = base.preprocessing and with_template(base.preprocessing, folder)
    model = description.model.with_values(lora=chosen)
    description = replace(description, model=model, layers=tuple(sections.values()))
    return replace(base, description=description, weights=weights, preprocessing=learned)


def _layers_by_module(network: Network) -> Iterator[tuple[str, str]]:
    """The model does not say which architecture it is, so the names of each are tried."""
    layers = [name for name, node in network.layers.items() if node.kind == "fully_connected"]
    layers = [name for name in layers if f"{name}.weight" in network.trace.weights]
    for architecture in Architecture.packaged({}):
        for name in layers:
            module = _module(architecture, name)
            yield from ((module, name), (architecture.without_prefix(module), name))
    yield from ((name, name) for name in layers)


def _read(folder: Path) -> dict[str, Adapter]:
    config = read_json(folder / ADAPTER_CONFIG)
    unsupported = [key for key in _UNSUPPORTED if config.get(key)]
    unsupported += ["peft_type"] * (config.get("peft_type") != "LORA")
    unsupported += ["init_lora_weights"] * (
        config.get("init_lora_weights", True) not in _PLAIN_STARTS
    )
    for key in unsupported:
        raise FormatError(f"its option {key} = {config.get(key)} is not supported, only plain LoRA")
    if not (folder / WEIGHTS).exists():
        raise FormatError(f"it has no {WEIGHTS}, and weights in a pickle are never read")
    tensors, adapters = dict(model_file.read(folder / WEIGHTS, Origin()).weights), {}
    try:
        for match in filter(
            None, map(re.compile(_TENSOR.format("(.*)", "A")).fullmatch, [*tensors])
        ):
            down, up = (tensors.pop(_TENSOR.format(match[1], part)).T for part in "AB")
            (_, rank), (rows, _) = down.shape, up.shape
            if rank != rows:
                raise ValueError(f"{match[1]} has two ranks")
            adapters[match[1]] = Adapter(down, up, _alpha(config, match[1], rank))
    except (LookupError, TypeError, ValueError, AttributeError, re.error) as error:
        raise FormatError(f"it is corrupt ({error!r}); use another copy") from None
    if tensors or not adapters:
        held = abridged(list(tensors), 4, ", ") or "nothing"
        raise FormatError(f"it holds {held}; only adapters of linear layers are supported")
    return adapters


def _alpha(config: dict[str, Any], module: str, rank: int) -> float:
    """The `lora_alpha` that gives a module's adapter the scale that it has in PEFT."""
    patterns = (config.get("alpha_pattern") or {}).items()
    own = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = float(next(own, config.get("lora_alpha", 8)))
    return alpha * math.sqrt(rank) if config.get("use_rslora") else alpha
