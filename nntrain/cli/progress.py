"""Shows a run's progress: a line for each epoch, and on a terminal a bar for the current one."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nntrain.report.tables import metrics_text
from nntrain.training import History, Listener
from nntrain.training.history import Record, to_json
from nntrain.training.metrics import MetricAccumulator


def show(record: Record, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    """Print one line of results. `more` goes only into JSON."""
    values = {**to_json(record), **(more or {})}
    print(json.dumps(values, allow_nan=False) if as_json else metrics_text(record), flush=True)


class Lines(Listener):
    def __init__(self, as_json: bool, more: Mapping[str, object] | None = None) -> None:
        self.as_json, self.more, self.epochs = as_json, more, 0

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self.epochs = epochs

    def epoch_ended(self, record: Record) -> None:
        if self.as_json:
            show(record, True, self.more)
        else:
            number = f"{record['epoch']:{len(str(self.epochs))}}/{self.epochs}"
            print(f"epoch {number}  {metrics_text(record)}  {record['seconds']:.2f} s", flush=True)

    def run_ended(self, history: History) -> None:
        if history.test:
            show(history.test, self.as_json, self.more)


class Bar(Listener):
    """A bar for the whole run. It is drawn between steps, as a drawing thread would slow them."""

    def __init__(self) -> None:
        from rich import console, progress

        self.display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[metrics]}"),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self.task = self.display.add_task("", total=None, metrics="")
        self.before, self.next_drawing = 0, 0.0

    def run_begins(self, history: History) -> None:
        self.display.start()

    def run_ended(self, history: History) -> None:
        self.display.stop()

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self.before = (epoch - 1) * (samples or 0)
        self.display.update(
            self.task, description=f"epoch {epoch}/{epochs}", total=samples and samples * epochs
        )

    def step_ended(self, accumulator: MetricAccumulator) -> None:
        if (now := time.monotonic()) >= self.next_drawing:
            self.next_drawing = now + 0.2
            metrics = metrics_text(accumulator.preview())
            self.display.update(
                self.task,
                completed=self.before + accumulator.samples,
                metrics=metrics,
                refresh=True,
            )


@contextmanager
def listeners(as_json: bool, more: Mapping[str, object] | None = None) -> Iterator[list[Listener]]:
    if not sys.stderr.isatty():
        yield [Lines(as_json, more)]
        return
    bar = Bar()
    try:
        yield [bar, Lines(as_json, more)]
    finally:
        if bar.display.live.is_started:
            bar.display.stop()
