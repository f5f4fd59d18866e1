"""A sweep from its options to its results. All that can be checked is, before the first trial."""

import argparse
import json
import math
import zlib
from dataclasses import replace
from pathlib import Path

from nntrain.cli.sweep import results
from nntrain.cli.sweep.driver import Driver, with_settings
from nntrain.cli.sweep.search import Search
from nntrain.cli.sweep.space import ORIGIN, Space
from nntrain.cli.sweep.study import Study, open_study
from nntrain.cli.sweep.worker import open_trial
from nntrain.config import render_ini
from nntrain.errors import ConfigError, TrainingError, note
from nntrain.optim import is_cost
from nntrain.report.recipe import repeat_command, write_recipe
from nntrain.runtime import usable_cores
from nntrain.training import Learner

_BEST = "best.ini"

_TRIALS = 20


class Sweep:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.space = options, Space.parse(options.vary)
        self.kind, self.trials = self._plan()
        base = open_trial(options)
        base.get_ready()
        self.space.check(base.network.description)
        self.monitor, self.seed = _monitor(base, options.monitor), base.settings.seed
        threads = base.settings.threads or max(1, usable_cores() // options.workers)
        self.fixed = [f"Model.threads={threads}"]
        self.subject = _subject(base) | {
            "values to vary": self.space.text(),
            "monitor": self.monitor,
        }
        digest = zlib.crc32(json.dumps(self.subject, sort_keys=True).encode())
        self.folder = options.output or Path("runs", f"{options.model.stem}-sweep-{digest:08x}")

    def _plan(self) -> tuple[str, int]:
        """The kind of search, and the number of trials."""
        asked, size = self.options.trials, self.space.size
        kind = self.options.search or ("guided" if asked or math.isinf(size) else "grid")
        if kind == "grid" and math.isinf(size):
            message = "a grid needs lists or steps, as in 0..0.5:0.1; or use --search guided"
            raise ConfigError(message, ORIGIN)
        return kind, int(min(size, asked or (size if kind == "grid" else _TRIALS)))

    def run(self) -> None:
        with open_study(self.folder, self.subject, is_cost(self.monitor)) as study:
            done = len(study.trials)
            note(f"{self.kind} search in {self.folder}: {done} of {self.trials} trials are done")
            search = Search(self.kind, self.space, study, self.seed)
            try:
                for trial in Driver(self.options, search, self.monitor, self.fixed).run(
                    self.trials - done
                ):
                    told = results.line(results.result_of(trial, self.space), self.monitor)
                    note(f"trial {trial.number + 1}/{self.trials}  {told}")
            except KeyboardInterrupt:
                self._conclude(study)
                note("the same command goes on from here")
                raise
            if not self._conclude(study):
                raise TrainingError("no trial came to an end; vary other values")

    def _conclude(self, study: Study) -> bool:
        """Show the ranking, and write the best trial's INI file if there is one."""
        trials = results.ranked(study)
        rows = [results.result_of(trial, self.space) for trial in trials]
        if rows:
            table = results.table(rows, self.monitor)
            print(
                "\n".join(map(json.dumps, rows)) if self.options.json else table.text(), flush=True
            )
        if not rows or rows[0]["state"] != "complete":
            return False
        best = open_trial(with_settings(self.options, trials[0].user_attrs["settings"]), test=True)
        command = repeat_command(self.folder / _BEST, write_recipe(best, self.folder / _BEST))
        note(f"saved {self.folder / _BEST}; train it with: {command}")
        return True


def _monitor(base: Learner, asked: str | None) -> str:
    monitor, validates = asked or base.settings.monitor or "valid_loss", "valid" in base.feeds()
    if monitor.startswith("valid_") and not validates:
        message = (
            "a sweep judges by a validation set; add --set train_set.validation_split=0.2, "
            f"or judge by the training set with --monitor {monitor.removeprefix('valid_')}"
        )
        raise ConfigError(message, base.network.description.model.origin)
    if monitor not in (known := base.figures()):
        hint = f"add it to metrics in [Model], or take one of {', '.join(known)}"
        raise ConfigError(f"a trial does not measure {monitor!r}; {hint}")
    return monitor


def _subject(base: Learner) -> dict[str, object]:
    """What tells whether the trials in a study are this sweep's. The threads may change."""
    description = base.network.description
    description = replace(description, model=description.model.without("threads"))
    digest = 0
    for weight in base.engine.weights.values() if base.engine.assigned else ():
        digest = zlib.crc32(weight.tobytes(), digest)
    return {
        "model": render_ini(description.canonical(None)),
        "first weights": digest,
        "data": {role: feed.fingerprint() for role, feed in base.feeds().items()},
    }
