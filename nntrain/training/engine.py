"""A network with its weights, its threads, and the programs that share them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nntrain.compiler import BudgetError, Graph, Program, Target, compile_graph
from nntrain.data import Batch
from nntrain.graph import Array
from nntrain.network import Network, Settings
from nntrain.runtime import (
    Executable,
    Lanes,
    WeightStore,
    allocate,
    single_threaded_blas,
    usable_cores,
)
from nntrain.runtime.lanes import kernel_settings
from nntrain.runtime.ranks import Ranks
from nntrain.training import footprint
from nntrain.training.graphs import Mode, build_graph

if TYPE_CHECKING:
    from nntrain.training.frozen import Cut

__all__ = ["Engine", "Mode", "Runner", "paired", "target_for"]

T = TypeVar("T")


def target_for(settings: Settings, ranks: Ranks | None = None) -> Target:
    target = Target(
        settings.batch_size,
        settings.threads or usable_cores(),
        kept=settings.kept_type,
        keep_normalization=settings.keep_batchnorm_fp32,
    )
    if not ranks:
        return target
    # All ranks must compile the same program, so the weakest decides.
    threads = settings.threads or max(1, target.threads // ranks.sharing)
    threads, cache = map(min, zip(*ranks.gather((threads, target.cache))))
    return replace(target, batch=-(-target.batch // ranks.size), threads=threads, cache=cache)


def paired(outputs: Mapping[str, T], labels: Collection[str]) -> list[T]:
    """For each label, the output that it is about: its own layer's, or else the next free one."""
    free = (y for name, y in outputs.items() if name not in labels)
    found = (outputs[name] if name in outputs else next(free, None) for name in labels)
    return [y for y in found if y is not None]


class Runner:
    """An executable, with its buffers in the order of a record."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        inputs, labels, outputs = map(self.named, ("input", "label", "output"))
        self.inputs, self.labels = list(inputs.values()), list(labels.values())
        self.outputs, self.scored = list(outputs.values()), paired(outputs, labels)
        self.batch_size = executable.program.target.batch
        self._rows = np.arange(self.batch_size)

    def named(self, kind: str) -> dict[str, Array]:
        """By layer, the buffers of one kind, such as `output`."""
        prefix, buffers = f"{kind} ", self.executable.outputs
        return {n.removeprefix(prefix): x for n, x in buffers.items() if n.startswith(prefix)}

    def fill(self, inputs: Sequence[Array], labels: Sequence[Array] = ()) -> Iterator[Batch]:
        """Copy samples into the buffers, a batch at a time."""
        for start in range(0, len(inputs[0]), self.batch_size):
            count = min(self.batch_size, len(inputs[0]) - start)
            for buffer, array in zip(self.inputs + self.labels, (*inputs, *labels)):
                buffer[:count] = array[start : start + count]
            yield Batch(count, count, 0, self._rows[:count] + start)

    def run(self, batch: Batch, place: int = 0, seed: float = 1) -> None:
        """`place` is the number of samples that training has seen, which decides random numbers."""
        given = self.executable.inputs
        if "count" in given:
            given["count"][()] = batch.total
        if "seed" in given:
            given["seed"][()] = seed
        for name, first in (("place", place), ("row", 0)):
            if name in given:
                np.add(self._rows, first + batch.offset, given[name])
        self.executable.run(batch.count)

    @property
    def loss(self) -> float:
        return self.executable.outputs["loss"].item()


class Engine:
    """Programs are compiled, and memory is taken, only when they are first needed."""

    def __init__(
        self, network: Network, dtype: DTypeLike = np.float32, target: Target | None = None
    ) -> None:
        self.network, self.dtype = network, np.dtype(dtype)
        self.lanes = Lanes()
        self.ranks: Ranks | None = None
        """The job that it trains and evaluates with. It always predicts alone."""
        infos = network.trace.weights
        self.store = WeightStore(
            {name: info.value.spec.like(dtype=dtype) for name, info in infos.items()},
            {name for name, info in infos.items() if info.trained},
            dtype,
        )
        """The weights' layout. `weights` is the same, with their first values."""
        self.assigned = False
        """Whether any weight came from elsewhere than the seed."""
        self.edition = 0
        """It rises when a weight that is not trained is replaced."""
        self.target = target or target_for(network.settings)
        self._budgeted = self._budget()
        self._programs: dict[tuple[Mode, int], Program] = {}
        self._runners: dict[tuple[Mode, int], Runner] = {}
        self._cuts: dict[Mode, Cut | None] = {}
        self._arena = allocate(0)

    def reconfigure(self, network: Network) -> None:
        """Go on with the same layers and weights, under other settings."""
        self.network, before = network, (self.target, self._budgeted)
        self.target = target_for(network.settings, self.ranks)
        self._budgeted = self._budget()
        if (self.target, self._budgeted) != before:
            self._arena = allocate(0)
            self._programs.clear()
            self._runners.clear()

    def close(self) -> None:
        """End its threads."""
        self.lanes.close()

    def join(self, ranks: Ranks | None) -> None:
        """Take a share of each batch from now on; with None, all of it again."""
        if ranks is not self.ranks:
            self.ranks = ranks
            self._runners.clear()
            self.reconfigure(self.network)

    @property
    def leads(self) -> bool:
        """Whether this process is the one that reads and writes a run's files."""
        return not (self.ranks and self.ranks.rank)

    # Weights

    @cached_property
    def weights(self) -> WeightStore:
        footprint.check_room(self.network, self._fixed_parts(training=False))
        self.initialize(self.store)
        return self.store

    def initialize(self, names: Iterable[str]) -> None:
        """Give these weights first values."""
        rng, infos = (
            np.random.default_rng([self.network.settings.seed, 0]),
            self.network.trace.weights,
        )
        for name in names:
            infos[name].initializer.fill(self.store.memory(name), infos[name].fans, rng)

    def assign(self, weights: Mapping[str, Array]) -> None:
        if weights.keys() == self.store.keys():
            self.weights = self.store  # No first values are needed.
        for name, array in weights.items():
            self.weights[name][...] = array
        self.assigned |= bool(weights)
        self.edition += not weights.keys() <= self.store.spans.keys()

    @cached_property
    def moving(self) -> list[str]:
        """The weights that training changes."""
        return [*self.store.spans, *self.program(Mode.TRAIN).graph.updates]

    # Memory

    @property
    def trains(self) -> bool:
        return bool(self.network.optimizer and self.network.trace.losses)

    def _fixed_parts(self, training: bool) -> dict[str, int]:
        return footprint.fixed_parts(
            self.network, self.store, self.target.threads if training else 0
        )

    def _budget(self) -> int | None:
        """What `memory_budget` leaves for the arena."""
        budget = self.network.settings.memory_budget
        return None if budget is None else budget - sum(self._fixed_parts(self.trains).values())

    def memory(self, features: int = 0) -> dict[str, int]:
        """The bytes that training needs, or else prediction, by part. Nothing is allocated."""
        parts = self._fixed_parts(self.trains)
        arena = self.program(Mode.TRAIN if self.trains else Mode.PREDICT).plan.size
        return parts | {"arena": arena, "caches": parts.pop("caches") + features}

    def cache_room(self) -> int:
        """The bytes that the features of frozen layers may take."""
        settings, taken = self.network.settings, sum(self.memory().values())
        ceilings = (settings.memory_budget, footprint.usable_memory())
        return min([settings.feature_cache, *(c - taken for c in ceilings if c is not None)])

    def check_room(self) -> None:
        footprint.check_room(self.network, self.memory())

    # Programs

    def compile(self, graph: Graph, batch: int | None = None) -> Program:
        target = replace(self.target, batch=batch or self.target.batch, budget=self._budget())
        try:
            return compile_graph(graph, target)
        except BudgetError as error:
            parts = self._fixed_parts(self.trains) | {"arena": error.least}
            raise footprint.over_budget(self.network, parts) from None

    def program(self, mode: Mode, batch: int | None = None) -> Program:
        key = mode, batch or self.target.batch
        if key not in self._programs:
            self._programs[key] = self.compile(build_graph(self.network, mode, self.dtype), batch)
        return self._programs[key]

    def cut(self, mode: Mode) -> "Cut | None":
        """The graph in two, if frozen layers come first and their features may be kept."""
        network, weights = self.network, self.network.trace.weights.values()
        frozen = {w.layer for w in weights} - {w.layer for w in weights if w.trained}
        # A rank gets other samples in each epoch, so it would have to keep the features of all.
        if self.ranks or not (frozen and self.trains and network.settings.feature_cache):
            return None
        if mode not in self._cuts:
            from nntrain.training.frozen import cut_frozen

            graph = build_graph(network, mode, self.dtype)
            self._cuts[mode] = cut_frozen(graph, network.trace, set(self.moving))
        return self._cuts[mode]

    def runner(self, mode: Mode, batch: int | None = None) -> Runner:
        key = mode, batch or self.target.batch
        if key not in self._runners:
            self._runners[key] = self.load(self.program(*key), mode is not Mode.PREDICT)
        return self._runners[key]

    def load(self, program: Program, shared: bool = False) -> Runner:
        """Bind a program to the weights, and to the arena that all programs share."""
        if program.plan.size > self._arena.size:
            parts = self._fixed_parts(training=bool(program.graph.gradients))
            footprint.check_room(self.network, parts | {"arena": program.plan.size})
            # The training program may be in use, by a loop whose callback predicts.
            self._runners = {key: r for key, r in self._runners.items() if key[0] is Mode.TRAIN}
            self._arena = allocate(program.plan.size)
        return Runner(
            Executable(
                program, self._arena, self.weights, self.lanes, self.ranks if shared else None
            )
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """The settings under which programs run."""
        with single_threaded_blas(), kernel_settings():
            yield

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        # A few samples get a program of their own, which divides the work differently.
        batch = min(self.target.batch, 1 << max(len(inputs[0]) - 1, 0).bit_length())
        return self.apply(self.runner(Mode.PREDICT, batch), inputs)

    def apply(self, runner: Runner, inputs: Sequence[Array]) -> list[Array]:
        """A runner's outputs for any number of samples."""
        results = [np.empty((len(inputs[0]), *y.shape[1:]), y.dtype) for y in runner.outputs]
        with self.running():
            for batch in runner.fill(inputs):
                runner.run(batch)
                for result, y in zip(results, runner.outputs):
                    result[batch.rows[0] :][: batch.count] = y[: batch.count]
        return results
