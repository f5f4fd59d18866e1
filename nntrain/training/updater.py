"""Running the stages of an update on a model's flat arrays."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial

from nntrain.backends import allocate
from nntrain.compiler import Graph
from nntrain.errors import ConfigError
from nntrain.graph import Array, Spec, State
from nntrain.optim import Optimizer
from nntrain.optim.update import (
    ACCUMULATED,
    FINITE,
    GRADIENT,
    WEIGHTS,
    average_name,
    pending_name,
    state_name,
)
from nntrain.runtime import Executable
from nntrain.training.engine import Engine, Mode

_FLUSH_PERIOD = 32
"""Subnormal numbers are flushed once in so many updates."""


class Updater:
    """A stage is compiled, and its arrays are allocated, when it first runs."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._stages = engine, engine.stages
        self._arrays: dict[str, Array] = {}
        self._loaded: dict[Hashable, Executable] = {}
        self._backend = engine.backend, engine.target

    def require_optimizer(self) -> Optimizer:
        network = self._engine.network
        if network.optimizer is None:
            message = "the model has no optimizer; add an [Optimizer] section with 'type = adam'"
            raise ConfigError(message, network.description.model.origin)
        return network.optimizer

    @property
    def state(self) -> dict[str, Array]:
        """The optimizer's arrays, each laid out like the trained weights."""
        return {part: self.array(state_name(part)) for part in self.require_optimizer().state}

    @property
    def accumulated(self) -> Array:
        """The sum of the gradients that no update has used yet."""
        return self.array(ACCUMULATED)

    @property
    def falls_back(self) -> bool:
        """Whether the back end has left a stage to NumPy."""
        return any(executable.loaded.fallbacks for executable in self._loaded.values())

    def clear(self) -> None:
        """Zero the optimizer's state and the accumulated gradient."""
        for array in self._arrays.values():
            array.fill(0)

    def array(self, name: str) -> Array:
        """The flat array that stages know by this name."""
        store = self._engine.weights
        if name in (WEIGHTS, GRADIENT):
            return store.trained if name == WEIGHTS else store.gradient
        if (weight := name.removeprefix(pending_name(""))) != name:
            return store.pending(weight)
        if name not in self._arrays:
            spec = store.specs.get(name.removeprefix(average_name()))
            self._arrays[name] = allocate(spec.size, spec.dtype) if spec else store.like_trained()
        return self._arrays[name]

    def _run(
        self, key: Hashable, build: Callable[[], Graph], scalars: Mapping[str, float]
    ) -> Executable:
        engine = self._engine
        if self._backend != (engine.backend, engine.target):
            self._backend, self._loaded = (engine.backend, engine.target), {}
        if key not in self._loaded:
            program = engine.compile_stage(build())
            names = (node.op.name for node in program.graph.nodes if isinstance(node.op, State))
            state = {name: self.array(name) for name in names}
            # The shared arena still holds the step's outputs, so a stage has its own.
            arena = allocate(program.plan.size)
            self._loaded[key] = Executable(
                program, engine.backend, arena, engine.weights, state=state
            )
        executable = self._loaded[key]
        for (_, name), array in executable.inputs.items():
            array[()] = scalars[name]
        executable.run()
        return executable

    def unscale(self, loss_scale: float) -> bool:
        """Divide the gradient by the loss scale, and say whether it is finite."""
        build, scalars = partial(self._stages.check, loss_scale != 1), {"loss_scale": loss_scale}
        if not self._stages.size:
            return True
        return self._run(("check", loss_scale != 1), build, scalars).outputs[FINITE].item()

    def accumulate(self) -> None:
        if self._stages.size:
            self._run("accumulate", self._stages.accumulate, {})

    def average(self, weight: float) -> None:
        """Make the gradient the accumulated sum over this weight."""
        if self._stages.size:
            self._run("average", self._stages.average, {"weight": weight})

    def move_statistics(self, shares: Mapping[str, float]) -> None:
        """Accept the last step's moving statistics; those with a share go only so far."""
        if self.statistics:
            build = partial(self._stages.move_statistics, self.statistics, shares)
            self._run(("statistics", *shares), build, shares)

    @cached_property
    def statistics(self) -> dict[str, Spec]:
        """The weights that a step changes without a gradient."""
        engine = self._engine
        return {name: engine.store.specs[name] for name in engine.graph(Mode.TRAIN).updates}

    def move_average(self, share: float) -> None:
        build = partial(self._stages.move_average, self.statistics)
        self._run("move average", build, {"share": share})

    def apply(self, step: int, rate: float) -> None:
        """Move the weights by the flat gradient."""
        stages, optimizer = self._stages, self.require_optimizer()
        if not stages.size:
            return
        self._run(
            "update", partial(stages.update, optimizer), stages.numbers(optimizer, step, rate)
        )
        if (step + 1) % _FLUSH_PERIOD == 0:
            self._run("flush", partial(stages.flush_subnormals, optimizer), {})
