"""How a run shows itself: a line for each epoch, and on a terminal a bar for the current one."""

import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nntrain.report.tables import figure_text
from nntrain.training import Listener
from nntrain.training.history import Record
from nntrain.training.metrics import MetricAccumulator


def figures_text(figures: Mapping[str, float]) -> str:
    return "  ".join(
        f"{key} {figure_text(key, value)}"
        for key, value in figures.items()
        if key not in ("epoch", "seconds", "learning_rate")
    )


def show(
    figures: Mapping[str, float], as_json: bool, more: Mapping[str, object] | None = None
) -> None:
    """One line of results. `more` goes only into JSON."""
    strict = {key: value if math.isfinite(value) else None for key, value in figures.items()}
    print(
        json.dumps({**strict, **(more or {})}, allow_nan=False)
        if as_json
        else figures_text(figures),
        flush=True,
    )


class Lines(Listener):
    def __init__(self, as_json: bool) -> None:
        self.as_json, self.epochs = as_json, 0

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self.epochs = epochs

    def epoch_ended(self, record: Record) -> None:
        if self.as_json:
            show(record, as_json=True)
        else:
            number = f"{record['epoch']:{len(str(self.epochs))}}/{self.epochs}"
            print(f"epoch {number}  {figures_text(record)}  {record['seconds']:.2f} s", flush=True)


class Bar(Listener):
    """It spans the whole run. It is drawn between steps, as a drawing thread would slow them."""

    def __init__(self) -> None:
        from rich import console, progress

        self.display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[figures]}"),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self.task = self.display.add_task("", total=None, figures="")
        self.before, self.next_drawing = 0, 0.0

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self.before = (epoch - 1) * (samples or 0)
        self.display.update(
            self.task, description=f"epoch {epoch}/{epochs}", total=samples and samples * epochs
        )

    def step_ended(self, tally: MetricAccumulator) -> None:
        if (now := time.monotonic()) >= self.next_drawing:
            self.next_drawing = now + 0.2
            figures = figures_text(tally.preview())
            self.display.update(
                self.task, completed=self.before + tally.samples, figures=figures, refresh=True
            )


@contextmanager
def listeners(as_json: bool) -> Iterator[list[Listener]]:
    if not sys.stderr.isatty():
        yield [Lines(as_json)]
        return
    bar = Bar()
    with bar.display:
        yield [bar, Lines(as_json)]
