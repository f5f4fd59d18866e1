"""A sweep, from its options to its results. It checks all that it can before the first trial."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from nntrain.config import render_ini
from nntrain.errors import ConfigError, TrainingError, note
from nntrain.optim import is_cost
from nntrain.runtime import usable_cores
from nntrain.training.fitting import check_ready
from nntrain.training.learner import Learner
from nntrain.training.metrics import record_keys
from nntrain.training.repeating import repeat_command, write_inputs
from nntrain.training.sweep.driver import Driver, Trial
from nntrain.training.sweep.search import Search
from nntrain.training.sweep.space import ORIGIN, Space, value_text
from nntrain.training.sweep.study import Study, open_study
from nntrain.training.sweep.worker import Opener

Result = dict[str, Any]
"""A finished trial, as a line of `sweep --json` gives it."""

_BEST = "best.ini"
_DEFAULT_TRIALS = 20
_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


class Display(Protocol):
    def trial_ended(self, result: Result, count: int, monitor: str) -> None: ...

    def ranking(self, results: Sequence[Result], monitor: str) -> None: ...


@dataclass(frozen=True)
class SweepOptions:
    """The options of `nntrain sweep`, and the model's name, after which the folder is named."""

    name: str
    vary: Sequence[str]
    search: str | None
    trials: int | None
    monitor: str | None
    prune: bool
    workers: int
    output: Path | None


class Sweep:
    def __init__(self, open_model: Opener, options: SweepOptions) -> None:
        self.open_model, self.options, self.space = open_model, options, Space.parse(options.vary)
        self.kind, self.trials = self._plan()
        base = open_model([], False)
        check_ready(base)
        self.space.check(base.network.description)
        self.monitor, self.seed = _monitor(base, options.monitor), base.settings.seed
        threads = base.settings.threads or max(1, usable_cores() // options.workers)
        self.fixed = [f"Model.threads={threads}"]
        searched = {"values to vary": self.space.text(), "monitor": self.monitor}
        self.subject = _subject(base) | searched
        digest = zlib.crc32(json.dumps(self.subject, sort_keys=True).encode())
        self.folder = options.output or Path("runs", f"{options.name}-sweep-{digest:08x}")

    def _plan(self) -> tuple[str, int]:
        """Return the kind of search and the number of trials."""
        asked, size = self.options.trials, self.space.size
        kind = self.options.search or ("guided" if asked or math.isinf(size) else "grid")
        if kind == "grid" and math.isinf(size):
            message = "a grid needs lists or steps, as in 0..0.5:0.1; or use --search guided"
            raise ConfigError(message, ORIGIN)
        return kind, int(min(size, asked or (size if kind == "grid" else _DEFAULT_TRIALS)))

    def run(self, display: Display) -> None:
        with open_study(self.folder, self.subject, is_cost(self.monitor)) as study:
            done, workers, prune = len(study.trials), self.options.workers, self.options.prune
            note(f"{self.kind} search in {self.folder}: {done} of {self.trials} trials are done")
            search = Search(self.kind, self.space, study, self.seed)
            driver = Driver(self.open_model, search, self.monitor, self.fixed, workers, prune)
            try:
                for trial in driver.run(self.trials - done):
                    display.trial_ended(self._result(trial), self.trials, self.monitor)
            except KeyboardInterrupt:
                self._conclude(study, display)
                note("the same command goes on from here")
                raise
            if not self._conclude(study, display):
                raise TrainingError("no trial came to an end; vary other values")

    def _result(self, trial: Trial) -> Result:
        return {
            "trial": trial.number + 1,
            "state": _STATES[trial.state.name],
            "score": trial.value,
            "epochs": len(trial.intermediate_values),
            "seconds": trial.user_attrs["seconds"],
            "settings": {key: value_text(trial.params[key]) for key in self.space.distributions},
            "error": trial.user_attrs["error"] or None,
        }

    def _conclude(self, study: Study, display: Display) -> bool:
        """Show the ranking, write the best trial's INI file, and return whether there is one."""
        sign, order = 1 if is_cost(self.monitor) else -1, list(_STATES)
        trials = sorted(
            study.trials, key=lambda t: (order.index(t.state.name), sign * (t.value or 0))
        )
        if trials:
            display.ranking(list(map(self._result, trials)), self.monitor)
        if not trials or trials[0].state.name != "COMPLETE":
            return False
        best, path = self.open_model(trials[0].user_attrs["settings"], True), self.folder / _BEST
        note(f"saved {path}; train it with: {repeat_command(path, write_inputs(best, path))}")
        return True


def _monitor(base: Learner, asked: str | None) -> str:
    monitor, validates = asked or base.settings.monitor or "valid_loss", "valid" in base.feeds()
    if monitor.startswith("valid_") and not validates:
        message = (
            "a sweep judges by a validation set; add --set train_set.validation_split=0.2, "
            f"or judge by the training set with --monitor {monitor.removeprefix('valid_')}"
        )
        raise ConfigError(message, base.network.description.model.origin)
    if monitor not in (known := record_keys(base.network, base.feeds())):
        hint = f"add it to metrics in [Model], or take one of {', '.join(known)}"
        raise ConfigError(f"a trial does not measure {monitor!r}; {hint}")
    return monitor


def _subject(base: Learner) -> dict[str, object]:
    """Return what a study's trials must share with this sweep. The machine may differ."""
    description = base.network.description
    description = replace(description, model=description.model.without("backend", "threads"))
    digest = 0
    for weight in base.engine.weights.values() if base.engine.assigned else ():
        digest = zlib.crc32(weight.tobytes(), digest)
    return {
        "model": render_ini(description.canonical(None)),
        "first weights": digest,
        "data": {role: feed.fingerprint() for role, feed in base.feeds().items()},
    }
