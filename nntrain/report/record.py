"""What a run leaves in its folder, besides the model. A fault here never ends the run."""

import json
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nntrain.errors import Error, note, warn
from nntrain.report.log import METRICS, log_line
from nntrain.training import History, Learner, Listener
from nntrain.training.history import Record
from nntrain.training.repeating import repeat_command, write_inputs, write_text
from nntrain.version import VERSION

FORMAT = 1
"""The version of `run.json`, and of the folder's layout."""

INI, FACTS, REPORT = "model.ini", "run.json", "report.html"

_LIBRARIES = ("numpy", "scipy", "safetensors")


class RunRecord(Listener):
    """Pass it to `fit` as a listener, and call `finish` once the trained model is saved."""

    def __init__(self, folder: Path, learner: Learner, resumed: bool) -> None:
        self.folder, self.learner, self.resumed = folder, learner, resumed
        self._facts: dict[str, Any] = {}

    def run_begins(self, history: History) -> None:
        learner = self.learner
        with _or_warn(f"the record in {self.folder} is incomplete"):
            (self.folder / REPORT).unlink(missing_ok=True)
            write_text(self.folder / METRICS, "".join(map(log_line, history.records)))
            loads = write_inputs(learner, self.folder / INI, self.resumed)
            self._facts = {
                "format": FORMAT,
                "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
                "command": _command_line(),
                "repeat": repeat_command(Path(INI), loads),
                "seed": learner.settings.seed,
                "threads": learner.engine.target.threads,
                "versions": _versions(),
            }
            self._write_facts()

    def epoch_ended(self, record: Record) -> None:
        self._log(record)

    def finish(self, history: History) -> None:
        if history.test:
            self._log(history.test)
        with _or_warn(f"the record in {self.folder} is incomplete"):
            import platform

            self._facts |= {
                "finished": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
                "system": f"{platform.system()} {platform.release()} {platform.machine()}",
                "versions": _versions(),  # Some libraries are imported only during the run.
                "data": {role: feed.fingerprint() for role, feed in self.learner.feeds().items()},
            }
            self._write_facts()
        self._report(history)

    def _report(self, history: History) -> None:
        from nntrain.report.page import page

        with _or_warn("the report was skipped"):
            facts = {key: _plain(value) for key, value in self._facts.items() if key != "format"}
            ini = (self.folder / INI).read_text(encoding="utf-8")
            text = page(self.folder.resolve().name, self.learner, history, facts, ini)
            write_text(self.folder / REPORT, text)
            note(f"saved {self.folder / REPORT}")

    def _write_facts(self) -> None:
        write_text(self.folder / FACTS, json.dumps(self._facts, indent=2) + "\n")

    def _log(self, record: Record) -> None:
        path = self.folder / METRICS
        with _or_warn(f"{path} is incomplete"), path.open("a", encoding="utf-8") as file:
            file.write(log_line(record))


@contextmanager
def _or_warn(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {error if isinstance(error, Error | OSError) else repr(error)}")


def _command_line() -> str:
    """Return the `nntrain` command of this process, or else the Python command."""
    is_ours = Path(sys.argv[0]).stem == "nntrain" or Path(sys.argv[0]).match("nntrain/__main__.py")
    return shlex.join(["nntrain", *sys.argv[1:]] if is_ours else sys.orig_argv)


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if sys.modules.get(name)}
    return {"nntrain": VERSION, "python": sys.version.split()[0], **loaded}


def _plain(value: object) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    return ", ".join(
        f"{key} ({_plain(x)})" if isinstance(x, Mapping) else f"{key} {x}"
        for key, x in value.items()
    )
