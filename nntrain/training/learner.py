"""A compiled model: what `Model`, `Session` and the commands all work on."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nntrain import formats
from nntrain.config import Section, bind
from nntrain.data import Dataset, Feed, Preprocessing, prepare
from nntrain.errors import DataError, Origin, Problems, StateError, located
from nntrain.formats.contents import check_fit
from nntrain.graph import Array
from nntrain.network import Description, Network, Settings
from nntrain.training.engine import Engine
from nntrain.training.history import History, Record
from nntrain.training.loop import Listener, Watcher, evaluate, fit
from nntrain.training.stepper import Stepper


class Parts(Protocol):
    """The owner of a model's sections. Its data sets may change after compiling."""

    def open_datasets(self) -> dict[str, Dataset]: ...

    def describe(self, model: Section) -> Description: ...


class Learner:
    """A network with its weights, its data, and what it has learned of that data."""

    def __init__(self, network: Network, contents: formats.Contents, parts: Parts) -> None:
        self.engine, self.parts = Engine(network), parts
        self.stepper = Stepper(self.engine)
        if contents.weights:
            with located(Origin(network.description.model.origin.source)):
                check_fit(contents.weights, network, complete=contents.complete)
            self.engine.assign(contents.weights)
        self.opened = replace(contents, weights={}, metadata={}, arrays={})
        """What else its file brought, which a writer may want back."""
        self.trained = contents.complete and contents.trained
        self.learned = contents.preprocessing if contents.complete else None
        """The preprocessing that the weights were trained with."""
        self._prepared: tuple[dict[str, Dataset], dict[str, Feed], Preprocessing] | None = None

    @property
    def network(self) -> Network:
        return self.engine.network

    @property
    def settings(self) -> Settings:
        return self.engine.network.settings

    def reconfigure(self, section: Section) -> None:
        """Go on under another `[Model]` section."""
        network, settings = copy.copy(self.network), bind(Settings, section, "the model")
        for key in Settings.structural:
            if getattr(settings, key) != getattr(network.settings, key):
                raise StateError(f"{key} is fixed once the model is compiled; set it before")
        network.settings = settings
        network.description = replace(network.description, model=section)
        self.engine.reconfigure(network)

    # Data

    def _prepare(self) -> tuple[dict[str, Feed], Preprocessing]:
        datasets = self.parts.open_datasets()
        if not self._prepared or self._prepared[0] != datasets:
            made = prepare(datasets, self.network.signature, self.settings.seed, self.learned)
            self._prepared = (datasets, *made)
        return self._prepared[1:]

    def feeds(self) -> dict[str, Feed]:
        """By role. The sets are read when they are first asked for."""
        return self._prepare()[0]

    @property
    def preprocessing(self) -> Preprocessing:
        """That of the weights; or else, as a `.bin` file has none, what the training data gives."""
        if self.learned:
            return self.learned
        train = self.parts.open_datasets().get("train")
        if train is None:
            return Preprocessing()
        if train.section.get("type").lower() == "file" and not (
            train.source.standardize or train.source.classes or train.source.scale_labels
        ):
            return Preprocessing()  # Plain records teach nothing, so they need not be at hand.
        return self._prepare()[1]

    # Using

    def get_ready(self) -> None:
        """Raise what would keep a run from starting."""
        with Problems() as problems:
            if "train" not in self.parts.open_datasets():
                message = (
                    "the model has no training data; add a [train_set] section, or call set_dataset"
                )
                problems.add(DataError(message, self.network.description.model.origin))
            if self.settings.save_path:
                with problems.gather():
                    formats.check_writable(self.settings.save_path)
            with problems.gather():
                self.stepper.update  # noqa: B018
            self.stepper.runner  # noqa: B018
        self.feeds()

    def fit(self, listeners: Sequence[Listener] = ()) -> History:
        stepper, settings = self.stepper, self.settings
        feeds, self.learned = self._prepare()
        if not settings.continue_train:
            stepper.restart()
        self.trained |= stepper.epochs < settings.epochs
        savers = [_Saver(self, settings.save_path)] if settings.save_path else []
        return fit(stepper, feeds, [*savers, *listeners])

    def evaluation_role(self) -> str:
        """The set to measure on: the test set, or else the validation or the training set."""
        feeds = self.feeds()
        role = next((role for role in ("test", "valid", "train") if role in feeds), None)
        if role is None:
            message = "the model has no data; add a [test_set] section, or call set_dataset"
            raise DataError(message, self.network.description.model.origin)
        return role

    def evaluate(self, watch: Watcher | None = None) -> Record:
        return evaluate(self.engine, self.feeds()[self.evaluation_role()], watch=watch)

    def predict(self, x: object) -> list[Array]:
        """Each output for raw samples, in the labels' original units."""
        preprocessing = self.preprocessing
        inputs = preprocessing.inputs(x, self.network.signature)
        return preprocessing.outputs(self.engine.predict(inputs))

    # Files

    def snapshot(self, format: str = "safetensors") -> tuple[Network, formats.Contents]:
        """What the writer of a format needs. The weights are views, not copies."""
        network = copy.copy(self.network)
        network.description = self.parts.describe(network.description.model)
        contents = replace(self.opened, weights=self.engine.weights, trained=self.trained)
        if format in ("bin", "ini_with_bin"):
            contents = replace(contents, progress=self.stepper.progress())
        elif format != "ini" and self.trained:
            contents = replace(contents, preprocessing=self.preprocessing)
        return network, contents

    def save(self, path: Path, format: str | None = None) -> None:
        format = formats.format_of(path, format)
        formats.write(path, *self.snapshot(format), format)

    def take_weights(self, contents: formats.Contents) -> None:
        if contents.preprocessing:
            contents.preprocessing.check(self.network.signature)
            self.learned, self._prepared = contents.preprocessing, None
        self.engine.assign(contents.weights)
        self.trained = contents.trained
        if self.network.optimizer:
            self.stepper.resume(contents.progress or formats.Progress())


class _Saver(Listener):
    def __init__(self, learner: Learner, path: Path) -> None:
        self.learner, self.path = learner, path

    def epoch_ended(self, record: Record) -> None:
        self.learner.save(self.path, "safetensors" if self.path.suffix == ".safetensors" else "bin")
