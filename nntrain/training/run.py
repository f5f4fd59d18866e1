"""How far a run has come: its records, its best epoch, and its place in the current one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from nntrain.data import Feed
from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array
from nntrain.network import Network
from nntrain.optim import is_cost
from nntrain.training.history import History, Record, from_json, to_json
from nntrain.training.metrics import MetricAccumulator, record_keys
from nntrain.training.state import State, prefixed, reading


@dataclass
class Position:
    """A place within an epoch."""

    learning_rate: float
    batches: int = 0
    seconds: float = 0


def monitored(network: Network, feeds: Mapping[str, Feed]) -> str:
    """Return the metric that decides which epoch is best. The run must measure it."""
    keys = record_keys(network, feeds)
    monitor = network.settings.monitor or ("valid_loss" if "valid_loss" in keys else "loss")
    if monitor in keys:
        return monitor
    if monitor.startswith("valid_") and "valid_loss" not in keys:
        hint = "add a [valid_set], or 'validation_split = 0.2' in [train_set]"
    else:
        hint = f"list it in metrics; {suggest(monitor, keys, 'or try one of')}"
    origin = network.description.model.origin_of("monitor")
    raise ConfigError(f"the run does not measure {monitor!r}; {hint}", origin)


def costs(record: Record, keys: Sequence[str]) -> list[float]:
    """Return a key that sorts better epochs first. An undefined metric is the worst."""
    signed = (record.get(key, math.nan) * (1 if is_cost(key) else -1) for key in keys)
    return [math.inf if math.isnan(cost) else cost for cost in signed]


@dataclass
class Run:
    monitor: str
    history: History = field(default_factory=History)
    steps: int = 0
    """The number of batches in all epochs so far."""
    position: Position | None = None
    metrics: MetricAccumulator | None = None
    best: Record | None = None
    best_weights: dict[str, Array] = field(default_factory=dict)
    """The best epoch's copy of the weights that training changes, if the run is to end with it."""
    waited: int = 0
    """The number of epochs since the best one."""

    def add(self, record: Record) -> None:
        """End an epoch."""
        self.history.records.append(record)
        self.position = self.metrics = None
        self.waited += 1
        if costs(record, [self.monitor]) < costs(self.best or {}, [self.monitor]):
            self.best, self.waited = record, 0

    def capture(self) -> State:
        facts = {
            "monitor": self.monitor,
            "records": list(map(to_json, self.history.records)),
            "steps": self.steps,
            "position": self.position and asdict(self.position),
            "best_epoch": self.best and self.best["epoch"],
            "waited": self.waited,
        }
        sums = self.metrics.arrays() if self.metrics else {}
        return State(
            {"run": facts}, prefixed("best/", self.best_weights) | prefixed("tally/", sums)
        )

    def restore(self, state: State, metrics: MetricAccumulator) -> None:
        """If the monitor has changed, the search for the best epoch starts anew."""
        with reading():
            facts = state.facts["run"]
            self.history.records = records = list(map(from_json, facts["records"]))
            self.steps = int(facts["steps"])
            if facts["position"]:
                metrics.restore(state.under("tally/"))
                self.position, self.metrics = Position(**facts["position"]), metrics
            if facts["monitor"] == self.monitor:
                self.best = next((r for r in records if r["epoch"] == facts["best_epoch"]), None)
                self.best_weights, self.waited = state.under("best/"), int(facts["waited"])
