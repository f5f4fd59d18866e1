"""A stepper's state, as files hold it: NNTrainer's share of it, or all."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nntrain.errors import FormatError
from nntrain.formats import Contents, Progress
from nntrain.graph import Array
from nntrain.optim import Adam
from nntrain.optim.scaling import LossScale
from nntrain.training.stepper import Accumulated, Stepper

VERSION = 1
KEY = "training"
"""Of the state in a model file's metadata."""

LATEST = "latest/"
"""The prefix of the weights that training goes on from, in a file whose weights are an average."""

_COUNTERS = ("epochs", "steps", "skipped", "passes", "samples")
_RATES = ("fixed_rate", "virtual_rate")


class State(NamedTuple):
    facts: dict[str, Any]
    arrays: dict[str, Array]

    def metadata(self) -> dict[str, str]:
        return {KEY: json.dumps({"version": VERSION, **self.facts})}

    def under(self, prefix: str) -> dict[str, Array]:
        return {n.removeprefix(prefix): x for n, x in self.arrays.items() if n.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


@contextmanager
def reading() -> Iterator[None]:
    """For a block that takes a file's state apart."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FormatError(f"its training state is corrupt ({error!r}); use another copy") from None


def stored_state(contents: Contents) -> State | None:
    if KEY not in contents.metadata:
        return None
    with reading():
        facts = json.loads(contents.metadata[KEY])
        if (version := facts.pop("version")) != VERSION:
            raise FormatError(
                f"its training state has version {version}, and this nntrain reads {VERSION}; "
                "upgrade nntrain"
            )
    return State(facts, dict(contents.arrays))


def _views(stepper: Stepper, accumulated: Accumulated) -> dict[str, Array]:
    """Files hold each weight's part in its logical shape, never a flat array."""
    flat = prefixed("optimizer/", stepper.update.state) if stepper.engine.network.optimizer else {}
    flat |= {"gradient": stepper.update.accumulated} if accumulated.weight else {}
    return {
        f"{part}/{name}": view
        for part, array in flat.items()
        for name, view in stepper.engine.store.views(array).items()
    }


def capture(stepper: Stepper) -> State:
    """The arrays are views, not copies. Afterwards the weights are the average, if there is one."""
    scale = stepper.dynamic_scale
    facts = {key: getattr(stepper, key) for key in (*_COUNTERS, *_RATES, "span")} | {
        "schedule": dict(stepper.schedule),
        "gathered": stepper.accumulated._asdict(),
        "loss_scale": scale and scale._asdict(),
    }
    latest = prefixed(LATEST, stepper.average.latest())
    return State({"stepper": facts}, _views(stepper, stepper.accumulated) | latest)


def fits(stepper: Stepper, state: State) -> bool:
    """Whether the state is that of the same trained weights, under such an optimizer."""
    optimizer, trained = stepper.engine.network.optimizer, stepper.engine.store.spans
    wanted = {f"{part}/{name}" for part in optimizer.state for name in trained} if optimizer else ()
    if (latest := state.under(LATEST)) and latest.keys() != set(stepper.engine.moving):
        return False
    summed = state.under("gradient/").keys()
    return state.under("optimizer/").keys() == set(wanted) and summed in (set(), set(trained))


def restore(stepper: Stepper, state: State) -> None:
    with reading():
        facts = state.facts["stepper"]
        stepper.restart()
        stepper.accumulated = Accumulated(**facts["gathered"])
        for name, view in _views(stepper, stepper.accumulated).items():
            view[...] = state.arrays[name]
        stepper.average.restore(state.under(LATEST))
        for key in _COUNTERS:
            setattr(stepper, key, int(facts[key]))
        for key in _RATES:
            setattr(stepper, key, None if facts[key] is None else float(facts[key]))
        stepper.schedule = dict(facts["schedule"])
        stepper.dynamic_scale = facts["loss_scale"] and LossScale(**facts["loss_scale"])
        if facts["span"] is not None:
            stepper.plan(int(facts["span"]))


def progress_of(stepper: Stepper) -> Progress | None:
    """What a `.bin` file holds behind the weights."""
    optimizer = stepper.engine.network.optimizer
    if type(optimizer) is not Adam:  # NNTrainer keeps the state of no other.
        return Progress(stepper.epochs, stepper.steps) if optimizer else None
    first, second = (
        stepper.engine.store.views(array * factor)
        for array, factor in zip(stepper.update.state.values(), optimizer.moment_factors)
    )
    moments = {name: (first[name], second[name]) for name in first}
    return Progress(stepper.epochs, stepper.steps, moments)


def take_progress(stepper: Stepper, progress: Progress) -> None:
    stepper.restart()
    stepper.epochs, stepper.steps = progress.epochs, progress.steps
    optimizer = stepper.engine.network.optimizer
    if isinstance(optimizer, Adam) and progress.moments:
        for index, array in enumerate(stepper.update.state.values()):
            for name, view in stepper.engine.store.views(array).items():
                np.divide(progress.moments[name][index], optimizer.moment_factors[index], view)
