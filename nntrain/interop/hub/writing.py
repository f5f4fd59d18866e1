"""Saving a tuned model as a folder that the checkpoint's own library loads."""

import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from nntrain.config import unbind
from nntrain.errors import FormatError, Origin, note
from nntrain.formats.atomic import replacing
from nntrain.formats.contents import Contents
from nntrain.graph import Array
from nntrain.interop.hub.architecture import OWN_FILE
from nntrain.interop.hub.folder import (
    COMPANIONS,
    CONFIG,
    SENTENCE_FILES,
    WEIGHTS,
    is_checkpoint,
    read_json,
)
from nntrain.interop.hub.preprocessing import write_template
from nntrain.interop.hub.reading import CLASSIFICATION, Checkpoint, opened
from nntrain.layers import Activation, Connection, Loss
from nntrain.network import Network
from nntrain.network.wiring import Wired
from nntrain.ops.activation import Sigmoid

_TRAINING_KEYS = (
    "input_layers", "input_shape", "shared_from", "trainable", "freeze_statistics", "momentum",
    "dropout_rate", "learning_rate_scale", "clip_grad_by_norm", "_decay", "_initializer",
    "weight_regularizer", "weight_regularizer_constant", "lora_rank", "lora_alpha",
)  # fmt: skip
"""The keys, or their endings, in which two layers can differ and still predict the same."""


class _MismatchError(Exception):
    """The model's layers are not those of a task."""


def write(path: Path, network: Network, contents: Contents, template: Path) -> None:
    """Write the model as a tuned copy of `template`, in whichever class has the model's layers."""
    if path.exists() and not (is_checkpoint(path) or (path.is_dir() and not any(path.iterdir()))):
        raise FormatError("it exists, and is no checkpoint; choose another", Origin(str(path)))
    learned = contents.preprocessing
    if learned and any(coding.scaling for coding in learned.label_codings):
        message = "its labels are scaled, which a checkpoint cannot say; set scale_labels = false"
        raise FormatError(message, Origin(str(path)))
    with opened(template) as checkpoint:
        task, theirs, layers = matching_task(checkpoint, network)
        tensors = _tensors(checkpoint, task, theirs, layers, contents)
        config = _config(checkpoint, task, network, learned.classes() if learned else None)
    is_own_task = task == checkpoint.architecture.own_task
    patterns = (*COMPANIONS, OWN_FILE, *(SENTENCE_FILES if is_own_task else ()))
    companions = [file for pattern in patterns for file in checkpoint.folder.glob(pattern)]
    with replacing(path / WEIGHTS) as temporary:
        save_file(tensors, temporary, {"format": "pt"})
    if not path.samefile(checkpoint.folder):
        # Files of an earlier checkpoint here would change what this one means.
        for pattern in (*COMPANIONS, *SENTENCE_FILES, OWN_FILE):
            for file in list(path.glob(pattern)):
                file.unlink()
        for file in companions:
            with replacing(path / file.relative_to(checkpoint.folder)) as temporary:
                shutil.copyfile(file, temporary)
    write_template(path, learned)
    with replacing(path / CONFIG) as temporary:
        temporary.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    if not is_own_task and "architectures" in config:
        note(f"{path} holds a {config['architectures'][0]}")


def matching_task(checkpoint: Checkpoint, ours: Network) -> tuple[str, Network, dict[str, str]]:
    """Find the task, its network, and for each of its layers the model's that is the same."""
    architecture, mismatches = checkpoint.architecture, []
    (output, y), *others = ours.trace.outputs.items()
    if others:
        raise FormatError("the model has several outputs, and a checkpoint's classes have one")
    for task in dict.fromkeys(filter(None, [architecture.own_task, *architecture.tasks])):
        theirs = Network(architecture.describe(task, num_labels=y.shape[-1]))
        pairs: dict[str, str] = {}
        try:
            _pair(ours, output, theirs, pairs)
        except _MismatchError as mismatch:
            mismatches.append((len(pairs), str(mismatch)))
        else:
            return task, theirs, pairs
    raise FormatError(
        f"none of its classes has the model's layers ({max(mismatches)[1]}); for a classifier, "
        "put one fully connected layer behind a backbone with 'output_layer = features'"
    )


def _pair(ours: Network, output: str, theirs: Network, pairs: dict[str, str]) -> None:
    """Walk both networks back from their outputs, and record which layers correspond."""
    pending = [(Connection(output), Connection(next(iter(theirs.trace.outputs))))]
    while pending:
        a, b = pending.pop()
        a, b = _computing(ours, a, is_last=not pairs), _computing(theirs, b, is_last=not pairs)
        mine, other = ours.layers[a.layer], theirs.layers[b.layer]
        if (pairs.get(b.layer, a.layer), a.output) != (a.layer, b.output):
            raise _MismatchError(f"{mine.name!r} is connected otherwise than {other.name!r}")
        if b.layer not in pairs:
            keys, wanted = (_keys(node, is_last=not pairs) for node in (mine, other))
            if differing := [key for key in wanted | keys if keys.get(key) != wanted.get(key)]:
                raise _MismatchError(f"{mine.name!r} differs from {other.name!r} in {differing[0]}")
            pairs[b.layer] = a.layer
            pending += zip(mine.sources, other.sources)


def _computing(network: Network, output: Connection, *, is_last: bool) -> Connection:
    """Go back over the layers that pass their input on, or that turn logits into probabilities."""
    while True:
        node = network.layers[output.layer]
        passes = node.kind in ("identity", "dropout", "activation") or isinstance(node.layer, Loss)
        if not passes or node.layer.flatten or _activation(node, is_last=is_last) != "none":
            return output
        output = node.sources[output.output]


def _activation(node: Wired, *, is_last: bool) -> Activation:
    """The library's classes output logits, so a last softmax or sigmoid does not count."""
    is_link = is_last and node.layer.activation in (Activation.SOFTMAX, Activation.SIGMOID)
    return Activation.NONE if is_link else node.layer.activation


def _keys(node: Wired, *, is_last: bool) -> dict[str, object]:
    stated = {k: v for k, v in unbind(node.layer).items() if not k.endswith(_TRAINING_KEYS)}
    wiring = {"type": node.kind, "input_layers": len(node.sources)}
    wiring["shared_from"] = bool(node.layer.shared_from)
    return wiring | stated | {"activation": _activation(node, is_last=is_last)}


def _tensors(
    checkpoint: Checkpoint, task: str, theirs: Network, layers: dict[str, str], contents: Contents
) -> dict[str, Array]:
    architecture, stored = checkpoint.architecture, checkpoint.tensor_names(theirs)

    def named() -> Iterator[tuple[str, Array]]:
        for weight in theirs.trace.weights:
            layer, _, key = weight.rpartition(".")
            x = np.asarray(contents.weights[f"{layers[layer]}.{key}"])
            x = x.T if architecture.is_transposed(weight, theirs) else x
            if theirs.layers[layer].kind == "weight" and weight in stored:
                x = x.reshape(checkpoint.tensors[stored[weight]].shape)
            yield architecture.tensor_names(weight)[0], x

    kept = (
        (name, np.asarray(x, np.float32 if x.is_float else None))
        for name, x in checkpoint.tensors.items()
        if task == architecture.own_task and architecture.is_among(name, architecture.family.keep)
    )
    has_head = architecture.has_head(task)
    return {
        name if has_head else architecture.without_prefix(name): np.asarray(x, order="C")
        for name, x in itertools.chain(kept, named())
    }


def _config(
    checkpoint: Checkpoint, task: str, network: Network, classes: tuple[str, ...] | None
) -> dict[str, Any]:
    config = read_json(checkpoint.folder / CONFIG)
    is_timm = "model_type" not in config
    config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    if task != checkpoint.architecture.own_task:
        config["architectures"] = checkpoint.architecture.tasks[task][:1]
    if task != CLASSIFICATION:
        return config
    ((output, y),) = network.trace.outputs.items()
    count, label = y.shape[-1], network.trace.labels.get(output)
    if label and not is_timm:
        losses = f"{network.settings.loss} {network.layers[output].kind}"
        each_alone = count > 1 and (isinstance(y.node.op, Sigmoid) or "sigmoid" in losses)
        kind = "multi_label_classification" if each_alone else None
        config["problem_type"] = kind if label.categorical else "regression"
    if not classes and count == int(checkpoint.options["num_labels"]):
        return config
    names = list(classes[-count:]) if classes else [f"LABEL_{number}" for number in range(count)]
    for key in ("num_labels", "_num_labels", "label_descriptions"):
        config.pop(key, None)
    if is_timm:
        return config | {"num_classes": count, "label_names": names}
    return config | {
        "id2label": dict(enumerate(names)),
        "label2id": {name: number for number, name in enumerate(names)},
    }
