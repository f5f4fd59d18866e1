"""How far a run has come: its records, its best epoch, and its place in the current one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field

from nntrain.errors import ConfigError, suggest
from nntrain.graph import Array
from nntrain.network import Network
from nntrain.optim import is_cost
from nntrain.training.history import History, Record
from nntrain.training.metrics import MetricAccumulator
from nntrain.training.state import State, prefixed, reading


@dataclass
class Position:
    """Within an epoch."""

    learning_rate: float
    batches: int = 0
    seconds: float = 0


def monitored(network: Network, keys: Collection[str]) -> str:
    """The figure that tells the best epoch, of those that the records have."""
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
    """What sorts better epochs first. An undefined figure is the worst."""
    signed = (record.get(key, math.nan) * (1 if is_cost(key) else -1) for key in keys)
    return [math.inf if math.isnan(cost) else cost for cost in signed]


@dataclass
class Run:
    monitor: str
    history: History = field(default_factory=History)
    steps: int = 0
    """Batches, over all epochs."""
    position: Position | None = None
    tally: MetricAccumulator | None = None
    best: Record | None = None
    best_weights: dict[str, Array] = field(default_factory=dict)
    """Those that training changes, if the run is to end with them."""
    waited: int = 0
    """The epochs since the best."""

    def add(self, record: Record) -> None:
        """End an epoch."""
        self.history.records.append(record)
        self.position = self.tally = None
        self.waited += 1
        if costs(record, [self.monitor]) < costs(self.best or {}, [self.monitor]):
            self.best, self.waited = record, 0

    def capture(self) -> State:
        facts = {
            "monitor": self.monitor,
            # JSON has no NaN.
            "records": [
                {key: x if math.isfinite(x) else None for key, x in record.items()}
                for record in self.history.records
            ],
            "steps": self.steps,
            "position": self.position and asdict(self.position),
            "best_epoch": self.best and self.best["epoch"],
            "waited": self.waited,
        }
        sums = self.tally.arrays() if self.tally else {}
        return State(
            {"run": facts}, prefixed("best/", self.best_weights) | prefixed("tally/", sums)
        )

    def restore(self, state: State, tally: MetricAccumulator) -> None:
        """Under another monitor, the search for the best epoch starts anew."""
        with reading():
            facts = state.facts["run"]
            self.history.records = records = [
                {key: math.nan if x is None else x for key, x in record.items()}
                for record in facts["records"]
            ]
            self.steps = int(facts["steps"])
            if facts["position"]:
                tally.restore(state.under("tally/"))
                self.position, self.tally = Position(**facts["position"]), tally
            if facts["monitor"] == self.monitor:
                self.best = next((r for r in records if r["epoch"] == facts["best_epoch"]), None)
                self.best_weights, self.waited = state.under("best/"), int(facts["waited"])
