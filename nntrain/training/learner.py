"""A compiled model, which `Model`, `Session` and the commands all work on.

`saving` opens one and restores its state, and `fitting` runs its epochs.
"""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nntrain import files, formats
from nntrain.config import Section, bind
from nntrain.data import Feed, Preprocessing
from nntrain.data.subset import read_inputs
from nntrain.errors import Error, FormatError, Origin, StateError
from nntrain.graph import Array
from nntrain.interop.foreign import FOREIGN
from nntrain.network import Network, Settings
from nntrain.training import state
from nntrain.training.datasets import ModelData, Parts
from nntrain.training.engine import Engine, Mode
from nntrain.training.history import Record
from nntrain.training.loaders import cache_sizes, cached_roles
from nntrain.training.loop import Watcher, evaluate
from nntrain.training.stepper import Stepper


class Learner:
    """A network with its weights, its optimizer's state and its data."""

    def __init__(self, network: Network, parts: Parts) -> None:
        self.engine, self.parts = Engine(network), parts
        self.stepper, self.data = Stepper(self.engine), ModelData(network, parts)
        self.opened = formats.Contents()
        """What its file held besides the weights, which a writer may need again."""
        self.trained = False
        self.last_checkpoint: Path | None = None
        """The last checkpoint that it wrote or resumed from."""

    @property
    def network(self) -> Network:
        return self.engine.network

    @property
    def settings(self) -> Settings:
        return self.engine.network.settings

    def reconfigure(self, section: Section) -> None:
        """Continue with another `[Model]` section."""
        network, settings = copy.copy(self.network), bind(Settings, section, "the model")
        structural = Settings.structural | (
            {"batch_size"} if network.trace.fixes_batch_size else set()
        )
        if fixed := settings.differences(network.settings) & structural:
            raise StateError(f"{min(fixed)} is fixed once the model is compiled; set it before")
        if settings.differences(network.settings) & {"virtual_batch", "accumulate_gradients"}:
            self.end_accumulation()
        network.settings = settings
        network.description = replace(network.description, model=section)
        self.engine.reconfigure(network)

    def end_accumulation(self) -> None:
        """Make the update of a partly filled virtual batch, or drop what the caller accumulated."""
        if self.settings.accumulate_gradients:
            self.stepper.discard()
        elif self.stepper.accumulated.weight:
            with self.engine.running():
                self.stepper.flush()
            self.stepper.average.use_average()

    def memory(self) -> dict[str, int]:
        """Return the bytes needed by part. Without data, the feature cache counts at its limit."""
        if not self.engine.cut(Mode.TRAIN):
            return self.engine.memory()
        with suppress(Error):
            if "train" in (feeds := self.feeds()):
                sizes = cache_sizes(self.engine, feeds)
                return self.engine.memory(sum(sizes[x] for x in cached_roles(self.engine, sizes)))
        return self.engine.memory(max(0, self.engine.cache_room()))

    def feeds(self) -> dict[str, Feed]:
        """Return the prepared data sets, by role."""
        return self.data.prepare().feeds

    @property
    def preprocessing(self) -> Preprocessing:
        return self.data.preprocessing

    def evaluate(self, watch: Watcher | None = None) -> Record:
        return evaluate(self.engine, self.data.evaluation_set()[1], watch=watch)

    def predict(self, x: object) -> list[Array]:
        """Return each output for raw samples, in the labels' original units."""
        learned, signature = self.data.preprocessing, self.network.signature
        if learned.leaves_alone(x, signature):
            return learned.outputs(self.engine.predict([x.reshape(-1, *signature.inputs[0].shape)]))
        return learned.outputs(self.engine.predict(self.inputs(x)))

    def inputs(self, x: object) -> list[Array]:
        """Decode and scale raw samples. An input that only a loss reads is 1 if it is absent."""
        network = self.network
        given, arrays = read_inputs(
            lambda signature, learned: learned.inputs(x, signature),
            network.signature,
            self.preprocessing,
            network.needed_inputs,
        )
        named = {port.name: array for port, array in zip(given.inputs, arrays)}
        return [
            named[port.name] if port.name in named else np.ones((len(arrays[0]), *port.shape))
            for port in network.signature.inputs
        ]

    def snapshot(self, format: str = "safetensors") -> tuple[Network, formats.Contents]:
        """Return what the writer of a format needs. The weights are views, not copies."""
        network = copy.copy(self.network)
        network.description = self.parts.describe(network.description.model)
        contents = replace(
            self.opened,
            weights=self.engine.weights,
            trained=self.trained,
            preprocessing=self.data.learned or self.data.inherited,
            calibration=self.data.calibration,
        )
        if format in ("bin", "ini_with_bin"):
            contents = replace(contents, progress=state.progress_of(self.stepper))
        elif format != "ini" and (self.trained or format != "safetensors"):
            contents = replace(contents, preprocessing=self.preprocessing)
        return network, contents

    def save(
        self,
        path: Path,
        format: str | None = None,
        template: Path | bytes | None = None,
        integer_inputs: bool = False,
        merge: bool = False,
    ) -> None:
        format = files.format_of(path, format)
        if integer_inputs and format not in FOREIGN:
            message = f"integer_inputs (--integer-inputs) is for exports, not for a .{format} file"
            raise FormatError(f"{message}; leave it out", Origin(str(path)))
        network, contents = self.snapshot(format)
        if merge:
            network, contents = files.merged(network, contents)
        contents = replace(contents, integer_inputs=integer_inputs)
        files.write(path, network, contents, format, template=template)
