"""A network with its weights, its threads, and the programs that share them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nntrain.backends import Backend, allocate, view
from nntrain.backends.numpy import NumpyBackend
from nntrain.compiler import BudgetError, Graph, Program, Target, compile_graph
from nntrain.compiler.half_weights import with_half_weights
from nntrain.errors import ConfigError
from nntrain.graph import Array, Key, Role, Spec
from nntrain.layers import Trace
from nntrain.network import Network, Settings
from nntrain.ops.precision import STORAGE
from nntrain.optim import ParamGroup, Stages
from nntrain.runtime import Executable, WeightStore, usable_cores
from nntrain.runtime.ranks import Ranks
from nntrain.training import footprint
from nntrain.training.frozen import Cut, cut_frozen
from nntrain.training.graphs import Mode, build_graph
from nntrain.training.runner import Runner


def target_for(settings: Settings, ranks: Ranks | None = None) -> Target:
    target = Target(
        settings.batch_size,
        settings.threads or usable_cores(),
        saved_dtype=settings.kept_type,
        keep_normalization=settings.keep_batchnorm_fp32,
    )
    if not ranks:
        return target
    # All ranks must compile the same program, so the weakest decides.
    threads = settings.threads or max(1, target.threads // ranks.sharing)
    threads, cache = map(min, zip(*ranks.gather((threads, target.cache))))
    return replace(target, batch=-(-target.batch // ranks.size), threads=threads, cache=cache)


def backend_for(settings: Settings, ranks: Ranks | None = None) -> Backend:
    if ranks and len(set(ranks.gather(settings.backend))) > 1:
        raise ConfigError("the ranks have different back ends; give all of them the same 'backend'")
    if settings.backend == "numpy":
        return NumpyBackend()
    from nntrain.backends.c.backend import NativeBackend
    from nntrain.backends.c.machine import this_machine

    # All ranks must compile the same program, and each can run the narrowest of their vectors.
    return NativeBackend(min(ranks.gather(this_machine())) if ranks else None)


def _half_weights(network: Network) -> dict[str, Spec]:
    """The weights that `frozen_type` keeps in 16 bits, and how they are stored."""
    storage = STORAGE.get(network.settings.frozen_type)
    return {
        name: info.value.spec.like(dtype=storage)
        for name, info in network.trace.weights.items()
        if storage and info.value.ndim == 2 and not (info.trained or info.optional)
        if network.layers[info.layer].kind in ("fully_connected", "embedding")
    }


def _lay_out(network: Network, dtype: np.dtype[Any]) -> tuple[WeightStore, Stages]:
    """The weights of a group lie together, the last layer's first: its gradient is ready first."""
    infos, group_of = network.trace.weights, network.param_groups()
    groups: dict[ParamGroup, list[str]] = {}
    for name in reversed(infos):
        if infos[name].trained:
            groups.setdefault(group_of[name], []).append(name)
    specs = {name: info.value.spec.like(dtype=dtype) for name, info in infos.items()}
    trained = [name for names in groups.values() for name in names]
    store = WeightStore(specs, trained, dtype, _half_weights(network))
    spans = {
        group: slice(store.spans[names[0]].start, store.spans[names[-1]].stop)
        for group, names in groups.items()
    }
    return store, Stages(store.trained_size, dtype, spans)


class Engine:
    """Programs are compiled, and memory is taken, only when they are first needed."""

    def __init__(
        self, network: Network, dtype: DTypeLike = np.float32, target: Target | None = None
    ) -> None:
        self.network, self.dtype = network, np.dtype(dtype)
        self.backend = backend_for(network.settings)
        self.ranks: Ranks | None = None
        """The job that it trains and evaluates with. It always predicts alone."""
        self.store, self.stages = _lay_out(network, self.dtype)
        """The weights' layout and the stages of their update. `weights` has the values too."""
        self.assigned = False
        """Whether any weight came from elsewhere than the seed."""
        self.fixed_version = 0
        """It rises when a weight that is not trained is replaced."""
        self.target = target or target_for(network.settings)
        self._graphs: dict[Mode, Graph] = {}
        self._budgeted = self._budget()
        self._programs: dict[tuple[Mode, int], Program] = {}
        self._runners: dict[tuple[Mode, int], Runner] = {}
        self._cuts: dict[Mode, Cut | None] = {}
        self._arena = allocate(0)

    def reconfigure(self, network: Network) -> None:
        """Go on with the same layers and weights, under other settings."""
        before = self.backend, self.target, self._budgeted
        if network.settings.backend != self.network.settings.backend:
            self.backend = backend_for(network.settings, self.ranks)
        self.network = network
        self.target = target_for(network.settings, self.ranks)
        self._budgeted = self._budget()
        if (self.backend, self.target, self._budgeted) != before:
            self._arena = allocate(0)
            self._programs.clear()
            self._runners.clear()

    def in_float64(self) -> "Engine":
        """A copy with today's weights. The memory budget was for float32, so it has none."""
        network = copy.copy(self.network)
        network.settings = replace(network.settings, memory_budget=None, frozen_type="float32")
        wide = Engine(network, np.float64)
        wide.assign(self.weights)
        return wide

    def join(self, ranks: Ranks | None) -> None:
        """Take a share of each batch from now on; with None, all of it again."""
        if ranks is not self.ranks:
            self.backend, self.ranks = backend_for(self.network.settings, ranks), ranks
            self._programs.clear()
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
        rng = np.random.default_rng([self.network.settings.seed, 0])
        infos, store = self.network.trace.weights, self.store
        for name in names:
            spec, is_half = store.specs[name], name in store.halves
            values = allocate(spec.size, self.dtype) if is_half else store.memory(name)
            infos[name].initializer.fill(values, infos[name].fans, rng)
            if is_half:
                store.put(name, view(values, spec))

    def assign(self, weights: Mapping[str, Array]) -> None:
        missing = [name for name in self.store if name not in weights]
        # Drawing first values for all of a large model would take longer than loading it.
        if not missing or (self.network.settings.lora and "weights" not in vars(self)):
            self.initialize(missing)
            self.weights = self.store
        for name, array in weights.items():
            self.weights.put(name, array)
        self.assigned |= bool(weights)
        self.fixed_version += not weights.keys() <= self.store.spans.keys()

    @cached_property
    def moving(self) -> list[str]:
        """The weights that training changes."""
        return [*self.store.spans, *self.training_trace.updates]

    # Memory

    @property
    def trains(self) -> bool:
        return bool(self.network.optimizer and self.network.trace.losses)

    @property
    def step_mode(self) -> Mode:
        return Mode.TRAIN if self.trains else Mode.PREDICT

    def _fixed_parts(self, training: bool) -> dict[str, int]:
        """The bytes outside the arena, by part."""
        store, stages, settings = self.store, self.stages, self.network.settings
        trained = store.trained_size * self.dtype.itemsize
        weights = trained + store.fixed_size * self.dtype.itemsize
        parts = {"weights": weights, "gradients": 0, "optimizer": 0, "caches": 0}
        if not training:
            return parts
        pending = sum(store.specs[name].nbytes for name in self.training_trace.updates)
        accumulates = settings.virtual_batch > 1 or settings.accumulate_gradients
        parts["gradients"] = trained * (1 + accumulates) + pending
        parts["caches"] = trained * settings.keeps_best
        parts["caches"] += (trained + pending) * bool(settings.average_decay)
        if optimizer := self.network.optimizer:
            graphs = [stages.update, stages.flush_subnormals] if stages.size else []
            scratch = sum(self.compile_stage(build(optimizer)).plan.size for build in graphs)
            parts["optimizer"] = trained * len(optimizer.state) + scratch
        return parts

    def _budget(self) -> int | None:
        """What `memory_budget` leaves for the arena."""
        budget = self.network.settings.memory_budget
        return None if budget is None else budget - sum(self._fixed_parts(self.trains).values())

    def memory(self, features: int = 0) -> dict[str, int]:
        """The bytes that training needs, or else prediction, by part. Nothing is allocated."""
        parts = self._fixed_parts(self.trains)
        arena = self.program(self.step_mode).plan.size
        return parts | {"arena": arena, "caches": parts.pop("caches") + features}

    def cache_room(self) -> int:
        """The bytes that the features of frozen layers may take."""
        settings, taken = self.network.settings, sum(self.memory().values())
        ceilings = (settings.memory_budget, footprint.usable_memory())
        return min([settings.feature_cache, *(c - taken for c in ceilings if c is not None)])

    def check_room(self) -> None:
        footprint.check_room(self.network, self.memory())

    # Programs

    @cached_property
    def training_trace(self) -> Trace:
        return self.network.lower(True, self.dtype)

    def graph(self, mode: Mode) -> Graph:
        if mode not in self._graphs:
            trace = (
                self.training_trace if mode is Mode.TRAIN else self.network.lower(False, self.dtype)
            )
            self._graphs[mode] = build_graph(self.network, trace, mode)
        return self._graphs[mode]

    def compile_stage(self, graph: Graph) -> Program:
        """A stage of the update. Its arena is its own, and counts as the optimizer's memory."""
        return compile_graph(graph, replace(self.target, saved_dtype=None), self.backend)

    def compile(self, graph: Graph, batch: int | None = None) -> Program:
        target = replace(self.target, batch=batch or self.target.batch, budget=self._budget())
        try:
            return compile_graph(with_half_weights(graph, self.store.halves), target, self.backend)
        except BudgetError as error:
            parts = self._fixed_parts(self.trains) | {"arena": error.least}
            raise footprint.over_budget(self.network, parts, error.searched) from None

    def program(self, mode: Mode, batch: int | None = None) -> Program:
        key = mode, batch or self.target.batch
        if key not in self._programs:
            self._programs[key] = self.compile(self.graph(mode), batch)
        return self._programs[key]

    def cut(self, mode: Mode) -> Cut | None:
        """The graph in two, if frozen layers come first and their features may be kept."""
        network, weights = self.network, self.network.trace.weights.values()
        frozen = {w.layer for w in weights} - {w.layer for w in weights if w.trained}
        # A rank gets other samples in each epoch, so it would have to keep the features of all.
        if self.ranks or not (frozen and self.trains and network.settings.feature_cache):
            return None
        if mode not in self._cuts:
            self._cuts[mode] = cut_frozen(self.graph(mode), network.trace, set(self.moving))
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
        ranks = self.ranks if shared else None
        return Runner(Executable(program, self.backend, self._arena, self.weights, ranks=ranks))

    def running(self) -> AbstractContextManager[None]:
        """The settings under which programs run."""
        return self.backend.running()

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        # A few samples get a program of their own, which divides the work differently.
        batch = min(self.target.batch, 1 << max(len(inputs[0]) - 1, 0).bit_length())
        return self._apply(self.runner(Mode.PREDICT, batch), inputs)

    def layer_outputs(self, name: str, inputs: Sequence[Array]) -> list[Array]:
        """The model's own programs fuse and overwrite such values, so this compiles one more."""
        trace = self.network.lower(False, self.dtype)
        wanted = {Key(Role.DATA, key): x for key, x in trace.inputs.items()}
        wanted |= {Key(Role.OUTPUT, f"{name}({n})"): y for n, y in enumerate(trace.values[name])}
        program = self.compile(Graph(wanted), min(self.target.batch, len(inputs[0])))
        return self._apply(self.load(program), inputs)

    def _apply(self, runner: Runner, inputs: Sequence[Array]) -> list[Array]:
        with self.backend.running(runner.executable.loaded):
            return runner.apply(inputs)
