"""A compiled model: what `Model`, `Session` and the commands all work on."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nntrain import files, formats
from nntrain.config import Section, bind
from nntrain.data import Dataset, Feed, Preprocessing, prepare
from nntrain.errors import DataError, Error, Origin, Problems, StateError, located
from nntrain.formats import native
from nntrain.formats.contents import check_fit
from nntrain.graph import Array
from nntrain.network import Description, Network, Settings
from nntrain.training import state
from nntrain.training.checkpoints import Checkpointer, WeightSaver, check_replaceable
from nntrain.training.engine import Engine, Mode
from nntrain.training.history import History, Record
from nntrain.training.loaders import cache_sizes, cached_roles
from nntrain.training.locks import Claims
from nntrain.training.loop import (
    Listener,
    Loop,
    Watcher,
    evaluate,
    fingerprints,
    plan_schedule,
    record_keys,
    updates_per_epoch,
)
from nntrain.training.run import Run, monitored
from nntrain.training.signals import Postponed
from nntrain.training.stepper import Stepper


class Parts(Protocol):
    """The owner of a model's sections. Its data sets may change after compiling."""

    def open_datasets(self) -> dict[str, Dataset]: ...

    def describe(self, model: Section) -> Description: ...


class Learner:
    """A network with its weights, its data, and what it has learned of that data."""

    def __init__(self, network: Network, contents: formats.Contents, parts: Parts) -> None:
        self.engine, self.parts, self.claims = Engine(network), parts, Claims()
        self.stepper = Stepper(self.engine)
        with located(Origin(network.description.model.origin.source)):
            if contents.weights:
                check_fit(contents.weights, network, complete=contents.complete)
                self.engine.assign(contents.weights)
            self._take_state(contents)
        self.opened = replace(contents, weights={}, metadata={}, arrays={})
        """What else its file brought, which a writer may want back."""
        self.trained = contents.trained
        self.learned = contents.preprocessing if contents.complete else None
        """The preprocessing that the weights were trained with."""
        self.inherited = None if contents.complete else contents.preprocessing
        """A backbone's preprocessing, which the training data completes."""
        self.last_checkpoint: Path | None = None
        """The last that it wrote or went on from."""
        self._prepared: tuple[object, dict[str, Feed], Preprocessing] | None = None

    @property
    def network(self) -> Network:
        return self.engine.network

    @property
    def settings(self) -> Settings:
        return self.engine.network.settings

    def reconfigure(self, section: Section) -> None:
        """Go on under another `[Model]` section."""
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
        """A half-full virtual batch makes its update. Sums that were only kept are dropped."""
        if self.settings.accumulate_gradients:
            self.stepper.discard()
        elif self.stepper.accumulated.weight:
            with self.engine.running():
                self.stepper.flush()

    def memory(self) -> dict[str, int]:
        """As the engine's, with the features of frozen layers: their bound, without the data."""
        if not self.engine.cut(Mode.TRAIN):
            return self.engine.memory()
        with suppress(Error):
            if "train" in (feeds := self.feeds()):
                sizes = cache_sizes(self.engine, feeds)
                return self.engine.memory(sum(sizes[x] for x in cached_roles(self.engine, sizes)))
        return self.engine.memory(max(0, self.engine.cache_room()))

    # Data

    def _prepare(self, only: str | None = None) -> tuple[dict[str, Feed], Preprocessing]:
        datasets, made = self.parts.open_datasets(), self._prepared
        if only and not (made and made[0] == datasets):
            datasets = {only: datasets[only]}
        if not made or made[0] != datasets or (self.learned or made[2]) is not made[2]:
            signature, seed = self.network.signature, self.settings.seed
            feeds, used = prepare(datasets, signature, seed, self.learned, inherited=self.inherited)
            self.learned = self.learned and used
            made = self._prepared = datasets, feeds, used
        return made[1:]

    def feeds(self) -> dict[str, Feed]:
        """By role. The sets are read when they are first asked for."""
        return self._prepare()[0]

    @property
    def preprocessing(self) -> Preprocessing:
        """That of the weights; or else, as a `.bin` file has none, what the training data gives."""
        if self.learned:
            return self.learned
        train = self.parts.open_datasets().get("train")
        # Plain records teach nothing, so they need not be at hand.
        if train is None or (
            train.section.get("type").lower() == "file"
            and not (train.source.standardize or train.source.classes or train.source.scale_labels)
        ):
            return self.inherited or Preprocessing()
        return self._prepare()[1]

    # Running

    def figures(self) -> list[str]:
        """The keys of an epoch's record that `monitor` may name."""
        return record_keys(self.network, self.feeds())

    def updates_per_epoch(self) -> int | None:
        return updates_per_epoch(self.settings, self.feeds()["train"])

    def get_ready(self) -> None:
        """Raise what would keep a run from starting."""
        with Problems() as problems:
            if "train" not in self.parts.open_datasets():
                message = (
                    "the model has no training data; add a [train_set] section, or call set_dataset"
                )
                problems.add(DataError(message, self.network.description.model.origin))
            for path in self.settings.written_paths if self.engine.leads else ():
                with problems.gather():
                    formats.check_writable(path)
            self.engine.program(Mode.TRAIN)
            self.engine.check_room()
            self.stepper.update  # noqa: B018
        monitored(self.network, self.figures())
        plan_schedule(self.stepper, self.feeds())
        if ranks := self.engine.ranks:
            seen = ranks.gather(fingerprints(self.feeds()))
            if odd := [rank for rank, each in enumerate(seen) if each != seen[0]]:
                raise DataError(
                    f"rank {odd[0]} has other data than rank 0; give each the whole set"
                )

    def fit(
        self,
        listeners: Sequence[Listener] = (),
        *,
        resumed: Run | None = None,
        checkpoint: Path | None = None,
        rescue: Callable[[], Path] | None = None,
    ) -> History:
        """Train, validate and test. `[Model] checkpoint` comes before the one given here.

        Without either, `rescue` says where a run that is interrupted saves itself.
        """
        stepper, settings = self.stepper, self.settings
        checkpoint = (settings.checkpoint or checkpoint) if self.engine.leads else None
        paths = [*settings.written_paths, checkpoint] if self.engine.leads else []
        with self.claims.holding(filter(None, paths)):
            if checkpoint and checkpoint != self.last_checkpoint:
                check_replaceable(checkpoint)
            feeds, self.learned = self._prepare()
            if "test" in feeds:
                feeds["test"].verify()  # A broken file must not show only after the training.
            if not (resumed or settings.continue_train):
                stepper.restart()
            if settings.accumulate_gradients:
                stepper.discard()
            plan_schedule(stepper, feeds)
            self.trained |= stepper.epochs < settings.epochs
            run = resumed or Run(monitored(self.network, self.figures()))
            with Postponed() as signals:
                keepers = [WeightSaver(self), Checkpointer(self, run, signals, checkpoint, rescue)]
                history = Loop(stepper, feeds, run, [*keepers, *listeners]).fit()
        if "test" in feeds:
            history.test = evaluate(self.engine, feeds["test"], "test_")
        return history

    def evaluation_feeds(self) -> dict[str, Feed]:
        """Weights that bring their preprocessing are measured without the training set at hand."""
        given = [role for role in ("test", "valid") if role in self.parts.open_datasets()]
        return self._prepare(given[0] if given and self.learned else None)[0]

    def evaluation_role(self) -> str:
        """The set to measure on: the test set, or else the validation or the training set."""
        feeds = self.evaluation_feeds()
        role = next((role for role in ("test", "valid", "train") if role in feeds), None)
        if role is None:
            message = "the model has no data; add a [test_set] section, or call set_dataset"
            raise DataError(message, self.network.description.model.origin)
        return role

    def evaluate(self, watch: Watcher | None = None) -> Record:
        return evaluate(self.engine, self.evaluation_feeds()[self.evaluation_role()], watch=watch)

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
        contents = replace(
            self.opened,
            weights=self.engine.weights,
            trained=self.trained,
            preprocessing=self.learned or self.inherited,
            calibration=self.calibration,
        )
        if format in ("bin", "ini_with_bin"):
            contents = replace(contents, progress=state.progress_of(self.stepper))
        elif format != "ini" and (self.trained or format != "safetensors"):
            contents = replace(contents, preprocessing=self.preprocessing)
        return network, contents

    def calibration(self) -> list[Array]:
        """Raw inputs from all over the training set, if there is one."""
        from nntrain.training.sampling import spread_samples

        return (
            spread_samples(self.feeds()["train"]) if "train" in self.parts.open_datasets() else []
        )

    def save(
        self, path: Path, format: str | None = None, template: Path | bytes | None = None
    ) -> None:
        format = files.format_of(path, format)
        files.write(path, *self.snapshot(format), format, template=template)

    def save_state(self, path: Path, more: state.State | None = None) -> None:
        """Our own model file, with all that it takes to go on to the same bits."""
        own, (network, contents) = state.capture(self.stepper), self.snapshot()
        facts, arrays = more or ({}, {})
        threads, ranks = self.engine.target.threads, self.engine.ranks
        facts = {**own.facts, **facts, "threads": threads, "ranks": ranks.size if ranks else 1}
        whole = state.State(facts, own.arrays | arrays)
        native.write(
            path, network, replace(contents, metadata=whole.metadata(), arrays=whole.arrays)
        )

    def take_weights(self, contents: formats.Contents) -> None:
        if contents.preprocessing:
            contents.preprocessing.check(self.network.signature)
        if not self._take_state(contents) and self.network.optimizer:
            state.take_progress(self.stepper, contents.progress or formats.Progress())
        self.engine.assign(contents.weights)
        infos = self.network.trace.weights
        self.engine.initialize(n for n in infos if infos[n].optional and n not in contents.weights)
        self.trained, self.learned = contents.trained, contents.preprocessing or self.learned

    def _take_state(self, contents: formats.Contents) -> bool:
        """That of another optimizer, or of other trained weights, is passed over."""
        stored = state.stored_state(contents)
        if not (stored and state.fits(self.stepper, stored)):
            return False
        state.restore(self.stepper, stored)
        return True
