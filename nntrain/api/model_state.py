"""The state behind a `Model`, which sessions and commands work on too."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nntrain import files, forks, formats
from nntrain.api.parts import Parts
from nntrain.api.properties import Properties
from nntrain.config import Section, bind
from nntrain.errors import Error, Problems, StateError
from nntrain.network import Network, Settings
from nntrain.network.auto import KEYS, is_auto, resolve_auto
from nntrain.network.balancing import resolve_balanced
from nntrain.training import Learner
from nntrain.training.saving import PackedLearner, load_weights, open_learner

if TYPE_CHECKING:
    from nntrain.report.summary import Summary

_CHANGEABLE_IN_A_RUN = {"epochs", "patience", "virtual_batch", "virtual_batch_momentum"}


class Guard:
    """A thread waits for another thread's call to end. If that call is a run, it is refused."""

    def __init__(self) -> None:
        self._lock = forks.Lock()
        self.running = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Guard, ()  # Nobody is using a copy yet.

    def __enter__(self) -> None:
        if self.running and self._lock.orphaned:
            raise StateError(
                "this process was forked while another thread was training the model; "
                "fork before or after the run"
            )
        while not self._lock.acquire(timeout=0.02):
            if self.running:
                raise StateError("another thread is training the model; wait until its run ends")

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def check_idle(self, action: str) -> None:
        """Refuse an action during a run, when only a callback could be asking for it."""
        if self.running:
            raise StateError(f"cannot {action} during a run; stop the run first")

    @contextmanager
    def run(self) -> Iterator[None]:
        """Mark the model as training. The caller holds the lock."""
        self.running, self._lock.orphaned = True, False
        try:
            yield
        finally:
            self.running = False


class ModelState(Properties):
    """A model's `[Model]` section, its parts and, once it is compiled, its learner."""

    noun = "model"
    lock: Guard

    def __init__(self) -> None:
        super().__init__(Section.of("Model"))
        self.parts, self.lock = Parts(), Guard()
        self.name = "model"
        """The stem of the file that it was opened from."""
        self.learner: Learner | None = None
        self.opened = formats.Contents()
        """What its file held, until it is compiled."""
        self.loads_save_path = False
        """Whether compiling reads the weights at `save_path`."""

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return vars(self) | {"learner": self.learner and PackedLearner.of(self.learner)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.learner = state["learner"] and state["learner"].unpack(self.parts)

    def schema_of(self, section: Section) -> tuple[type, str]:
        return Settings, "the model"

    def differences(self, section: Section) -> set[str]:
        """Return the keys in which a section differs from the compiled model's settings."""
        assert self.learner
        return bind(Settings, section, "the model").differences(self.learner.settings)

    def accept(self, section: Section) -> None:
        if self.learner:
            for key in self.differences(section) - _CHANGEABLE_IN_A_RUN:
                self.lock.check_idle(f"change {key}")
            self.learner.reconfigure(section)
        self.section = section

    def adopt(self, contents: formats.Contents, source: Path | bytes | None = None) -> None:
        """Become the model that a file holds. Properties that were set before stay set."""
        assert contents.description
        model = contents.description.model.updated(self.section.entries.values())
        description = replace(contents.description, model=model)
        learner = self._build(Network(description), contents) if contents.complete else None
        self.section, self.opened = model, contents
        self.name = source.stem if isinstance(source, Path) else self.name
        self.parts.adopt(description)
        if learner:
            self.set_learner(learner)

    @contextmanager
    def exclusive(self, action: str | None = None) -> Iterator[None]:
        """Hold the open model for this thread. Name an `action` that a callback must not take."""
        with self.lock:
            self.check_open()
            if action:
                self.lock.check_idle(action)
            yield

    @contextmanager
    def describing(self, change: str) -> Iterator[Parts]:
        """Like `exclusive`, for a change that is only possible before compiling."""
        with self.exclusive():
            if self.learner:
                raise StateError(f"cannot {change}: the model is already compiled")
            yield self.parts

    @contextmanager
    def using(self, action: str | None = None) -> Iterator[Learner]:
        """Like `exclusive`, for what needs a compiled model."""
        with self.exclusive(action):
            yield self.compiled

    @property
    def compiled(self) -> Learner:
        self.check_open()
        if not self.learner:
            raise StateError("the model is not compiled; call compile() first")
        return self.learner

    def compile(self, section: Section, check_room: bool = True) -> Learner:
        learner = self._build(self._network(section), self.opened)
        if check_room:
            learner.engine.check_room()
        self.set_learner(learner)
        return learner

    def _network(self, section: Section) -> Network:
        with Problems() as problems:
            datasets = {}
            with problems.gather():
                datasets = self.parts.open_datasets()
            description = self.parts.describe(section)
            if problems.errors and any(is_auto(s, k) for s in description.layers for k in KEYS):
                raise problems.errors.pop()  # Sizes that are `auto` need a valid data set.
            train = datasets.get("train")
            description = resolve_auto(description, train)
            return Network(resolve_balanced(description, train, self.opened.preprocessing))

    def _build(self, network: Network, contents: formats.Contents) -> Learner:
        learner, settings = open_learner(network, contents, self.parts), network.settings
        if settings.weights:
            load_weights(learner, files.read_weights(settings.weights, network, partial=True))
        if self.loads_save_path and settings.save_path:
            load_weights(learner, files.read_weights(settings.save_path, network))
        return learner

    def set_learner(self, learner: Learner) -> None:
        description = learner.network.description
        self.learner, self.opened, self.section = learner, formats.Contents(), description.model
        self.parts.freeze(description)

    def contents(self) -> formats.Contents:
        """Return the model as a file would hold it, whether or not it is compiled."""
        with self.exclusive():
            if not self.learner:
                return replace(self.opened, description=self.parts.describe(self.section))
            network, contents = self.learner.snapshot()
            return replace(contents, description=network.description)

    def summary(self, level: str) -> "Summary":
        """Summarize the model as far as it is valid. An uncompiled model stays uncompiled."""
        from nntrain.report.summary import outline, summarize

        with self.exclusive():
            if self.learner:
                return summarize(self.learner.engine, level, self.learner.memory())
            try:
                weightless = replace(self.opened, weights={})
                learner = open_learner(self._network(self.section), weightless, self.parts)
            except Error as problem:
                return outline(self.parts.describe(self.section), level, problem)
            return summarize(learner.engine, level, learner.memory(), self.opened.weights)

    def close(self) -> None:
        with self.lock:
            self.lock.check_idle("close the model")
            if self.learner:
                self.learner.engine.backend.close()
            self.parts.close()
            self.learner = None
            super().close()
