"""A network with its weights, its threads, and the programs that share them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from nntrain.compiler import Program, Target, compile_graph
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
from nntrain.training.graphs import Mode, build_graph

__all__ = ["Engine", "Mode", "Runner", "target_for"]


def target_for(settings: Settings) -> Target:
    return Target(settings.batch_size, settings.threads or usable_cores())


class Runner:
    """An executable, with its buffers in the order of a record."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.inputs, self.labels, self.outputs = (
            [array for name, array in executable.outputs.items() if name.startswith(prefix)]
            for prefix in ("input ", "label ", "output ")
        )
        self.batch_size = executable.program.target.batch
        self._rows = np.arange(self.batch_size)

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
        if "place" in given:
            np.add(self._rows, place + batch.offset, given["place"])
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
        self.target = target or target_for(network.settings)
        self.lanes = Lanes()
        infos = network.trace.weights
        self.store = WeightStore(
            {name: info.value.spec.like(dtype=dtype) for name, info in infos.items()},
            {name for name, info in infos.items() if info.trained},
            dtype,
        )
        """The weights' layout. `weights` is the same, with their first values."""
        self._programs: dict[tuple[Mode, int], Program] = {}
        self._runners: dict[tuple[Mode, int], Runner] = {}
        self._arena = allocate(0)

    def reconfigure(self, network: Network) -> None:
        """Go on with the same layers and weights, under other settings."""
        self.network, target = network, target_for(network.settings)
        if target != self.target:
            self.target, self._arena = target, allocate(0)
            self._programs.clear()
            self._runners.clear()

    @cached_property
    def weights(self) -> WeightStore:
        rng = np.random.default_rng([self.network.settings.seed, 0])
        for name, info in self.network.trace.weights.items():
            info.initializer.fill(self.store.memory(name), info.fans, rng)
        return self.store

    def assign(self, weights: Mapping[str, Array]) -> None:
        if weights.keys() == self.store.keys():
            self.weights = self.store  # No first values are needed.
        for name, array in weights.items():
            self.weights[name][...] = array

    def program(self, mode: Mode, batch: int | None = None) -> Program:
        key = mode, batch or self.target.batch
        if key not in self._programs:
            graph = build_graph(self.network, mode, self.dtype)
            self._programs[key] = compile_graph(graph, replace(self.target, batch=key[1]))
        return self._programs[key]

    def memory(self) -> dict[str, int]:
        """The bytes that training needs, or else prediction, by part. Nothing is allocated."""
        network, store = self.network, self.store
        optimizer = network.optimizer if network.trace.losses else None
        trained = store.trained_size * store.dtype.itemsize
        return {
            "weights": trained + store.fixed_size * store.dtype.itemsize,
            "gradients": trained if optimizer else 0,
            "optimizer": trained * len(optimizer.state) if optimizer else 0,
            "arena": self.program(Mode.TRAIN if optimizer else Mode.PREDICT).plan.size,
            "caches": 0,
        }

    def runner(self, mode: Mode, batch: int | None = None) -> Runner:
        key = mode, batch or self.target.batch
        if key not in self._runners:
            self._runners[key] = self.load(self.program(*key))
        return self._runners[key]

    def load(self, program: Program) -> Runner:
        """Bind a program to the weights, and to the arena that all programs share."""
        if program.plan.size > self._arena.size:
            # The training program may be in use, by a loop whose callback predicts.
            self._runners = {key: r for key, r in self._runners.items() if key[0] is Mode.TRAIN}
            self._arena = allocate(program.plan.size)
        return Runner(Executable(program, self._arena, self.weights, self.lanes))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The settings under which programs run."""
        with single_threaded_blas(), kernel_settings():
            yield

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        # A few samples get a program of their own, which divides the work differently.
        runner = self.runner(
            Mode.PREDICT, min(self.target.batch, 1 << max(count - 1, 0).bit_length())
        )
        return self.apply(runner, inputs)

    def apply(self, runner: Runner, inputs: Sequence[Array]) -> list[Array]:
        """A runner's outputs for any number of samples."""
        count = len(inputs[0])
        results = [np.empty((count, *y.shape[1:]), y.dtype) for y in runner.outputs]
        with self.running():
            for batch in runner.fill(inputs):
                runner.run(batch)
                for result, y in zip(results, runner.outputs):
                    result[batch.rows[0] :][: batch.count] = y[: batch.count]
        return results
