"""Opening a checkpoint as layers, weights and preprocessing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from nntrain.config import Section
from nntrain.data.starter.draft import Backbone, path_from
from nntrain.data.tables.layout import Layout
from nntrain.errors import ConfigError, FormatError, Origin, located, note, warn
from nntrain.formats.contents import Contents, abridged
from nntrain.graph import Array, Shape
from nntrain.graph.spec import show
from nntrain.graph.traversal import reachable
from nntrain.interop.foreign import Imported
from nntrain.interop.hub.architecture import Architecture
from nntrain.interop.hub.folder import CONFIG, folder_of, is_checkpoint, is_hub_name, pinned_source
from nntrain.interop.hub.options import options_of
from nntrain.interop.hub.preprocessing import (
    for_generating,
    for_new_data,
    picture_size,
    preprocessing_of,
)
from nntrain.interop.hub.tensors import StoredTensor, stored_tensors
from nntrain.interop.importing.options import ImportOptions
from nntrain.network import Description, Network

CLASSIFICATION = "classification"
"""The task whose last layer has a unit for each of `num_labels`."""
LANGUAGE = "language"
"""The task that gives the logits of each next token."""

_LOSSES = {"regression": "mse", "multi_label_classification": "cross_sigmoid"}
_ON_LOGITS = {"cross": "cross_logits", "cross_sigmoid": "cross_sigmoid_logits", "kld": "kld_logits"}


class Checkpoint:
    def __init__(self, source: Path) -> None:
        self.folder = folder_of(source)
        self.options = options_of(self.folder)
        if size := picture_size(self.folder):
            self.options["picture_size"] = size
        self.architecture = Architecture.find(self.folder, self.options)
        self.architecture.check_options()
        self.tensors = stored_tensors(self.folder)

    def tensor_names(self, network: Network) -> dict[str, str]:
        """For each weight of the network that the checkpoint has, the name of its tensor."""
        stored = {self._normalized(name): name for name in self.tensors}
        found = {}
        for weight in network.trace.weights:
            names = map(self._normalized, self.architecture.tensor_names(weight))
            if name := next(filter(None, map(stored.get, names)), None):
                found[weight] = name
        return found

    def _normalized(self, name: str) -> str:
        """Checkpoints that came from TensorFlow have `gamma` and `beta`."""
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return self.architecture.without_prefix(name)

    def weight(self, name: str, tensor: str, network: Network) -> StoredTensor:
        x, shape = self.tensors[tensor], network.trace.weights[name].value.shape
        if not x.is_float:
            raise FormatError(f"{tensor} has the type {x.stored_type}, which is not supported")
        x = x.transpose() if self.architecture.is_transposed(name, network) else x
        if _squeezed(x.shape) != _squeezed(shape):
            sizes = f"{show(x.shape)} in the file, but {show(shape)} by the configuration"
            raise FormatError(f"{tensor} is {sizes}; use another copy")
        return replace(x, shape=shape)


@contextmanager
def opened(source: Path) -> Iterator[Checkpoint]:
    """Yield a checkpoint, and add its name to the errors of the block."""
    with located(Origin(str(source))):
        try:
            yield Checkpoint(source)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"a setting in its JSON files is missing or invalid ({error!r})"
            raise FormatError(f"{message}; use another copy") from error


def read(source: Path, options: ImportOptions, overrides: Sequence[str] = ()) -> Imported:
    """Open a checkpoint as a model. With `output_size`, it gets a new classifier."""
    with opened(source) as checkpoint:
        architecture, size = checkpoint.architecture, options.output_size
        if options.output_layer:
            raise ConfigError("a checkpoint takes output_size alone, which gives it a classifier")
        if size and CLASSIFICATION not in architecture.tasks:
            raise ConfigError("its architecture has no classifier; use it as a backbone")
        if not (task := CLASSIFICATION if size else architecture.own_task):
            raise architecture.unknown_class()
        description = _resized(architecture.describe(task, num_labels=size), options.input_shapes)
        loss = options.loss
        if task == LANGUAGE and loss and loss.lower() == "cross":
            loss = "cross_tokens"
        if task == CLASSIFICATION and not loss:
            stated = "" if size else checkpoint.options.get("problem_type", "")
            single = not size and checkpoint.options["num_labels"] == "1"
            loss = _LOSSES.get(stated, "mse" if single else "cross")
        model = Section.of(
            "Model",
            Origin(str(source), section="Model"),
            loss=loss and _ON_LOGITS.get(loss.lower(), loss),
            batch_size=options.batch_size,
            model_tensor_type="FP16-FP16" if options.fp16 else None,
        )
        optimizer = Section.of("Optimizer", type="adam") if loss else None
        description = replace(description, model=model, optimizer=optimizer).overridden(overrides)
        network = Network(Description(description.model, description.layers))
        renewed = list(network.trace.outputs) if size else []
        learned = preprocessing_of(checkpoint.folder, network.signature)
        if task == LANGUAGE:
            learned = for_generating(learned, checkpoint.folder)
        return Imported(
            description,
            _weights(checkpoint, network, task, list(network.layers), renewed),
            complete=not size,
            trained=True,
            preprocessing=for_new_data(learned) if size else learned,
            checkpoint=pinned_source(checkpoint.folder),
        )


def read_backbone(source: Path, output_layer: str | None, shapes: Sequence[Shape]) -> Contents:
    """Open a checkpoint for a backbone. The layer may be one of another task's head."""
    options = ImportOptions(input_shape=shapes[0] if shapes else None)
    if not output_layer:
        return read(source, options)
    with opened(source) as checkpoint:
        task = checkpoint.architecture.task_with(output_layer)
        network = Network(_resized(checkpoint.architecture.describe(task), options.input_shapes))
        needed = reachable([output_layer], lambda x: (s.layer for s in network.layers[x].sources))
        return Contents(
            network.description,
            _weights(checkpoint, network, task, list(needed)),
            trained=True,
            preprocessing=preprocessing_of(checkpoint.folder, network.signature),
            checkpoint=pinned_source(checkpoint.folder),
        )


def starter_backbone(source: Path, folder: Path) -> Backbone:
    """What `nntrain new` needs of a checkpoint, for an INI file that will lie in `folder`."""
    if not is_checkpoint(source):
        message = f"it is no checkpoint; name a folder with a {CONFIG}, or hf:OWNER/NAME"
        raise FormatError(message, Origin(str(source)))
    name = source.as_posix() if is_hub_name(source) else path_from(folder, source)
    with opened(source) as checkpoint:
        if CLASSIFICATION not in checkpoint.architecture.tasks:
            raise FormatError("its architecture has no classifier; choose an encoder such as BERT")
        signature = Network(checkpoint.architecture.describe(CLASSIFICATION)).signature
        decoder = preprocessing_of(checkpoint.folder, signature).decoder
        if not decoder:
            raise FormatError("it does not say how to read texts or pictures; use another copy")
    if isinstance(decoder, Layout):
        return Backbone(name, decoder.tokenizer, signature.inputs[0].size)
    return Backbone(name)


def _resized(description: Description, shapes: Mapping[str | None, Shape]) -> Description:
    first = description.layers[0].name
    return description.overridden(
        (f"{name or first}.input_shape={':'.join(map(str, x))}" for name, x in shapes.items()),
        "input_shape",
    )


def _weights(
    checkpoint: Checkpoint,
    network: Network,
    task: str,
    layers: Sequence[str],
    renewed: Sequence[str] = (),
) -> dict[str, Array]:
    """The weights of these layers. Only the head of another task than its own may be missing."""
    architecture, infos = checkpoint.architecture, network.trace.weights
    names = checkpoint.tensor_names(network)
    wanted = [name for name, info in infos.items() if info.layer in {*layers} - {*renewed}]
    missing = [name for name in wanted if name not in names and not infos[name].optional]
    required, family = missing, architecture.family
    if task != architecture.own_task:
        base = {s.name for s in architecture.describe(next(iter(architecture.tasks))).layers}
        required = [name for name in missing if infos[name].layer in base]
    elif unused := [
        name
        for name in sorted(checkpoint.tensors.keys() - set(names.values()))
        if not architecture.is_among(name, family.ignore + family.keep)
    ]:
        warn(f"no layer uses {abridged(unused, 4, ', ')}", Origin(str(checkpoint.folder)))
    if required:
        tensors = [architecture.tensor_names(name)[0] for name in required]
        raise FormatError(f"it lacks {abridged(tensors, 4, ', ')}; use another copy")
    if missing:
        new = ", ".join(dict.fromkeys(infos[name].layer for name in missing))
        note(f"the checkpoint has no weights for {new}, which starts anew and should be trained")
    weights = {n: checkpoint.weight(n, names[n], network) for n in wanted if n in names}
    return cast(dict[str, Array], weights)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
