"""Shows a run's progress in a notebook, as one line that changes in place. It needs no widgets."""

import sys
import time

from nntrain.report.tables import escape, metrics_text
from nntrain.training import History, Listener
from nntrain.training.history import Record
from nntrain.training.metrics import MetricAccumulator

_SECONDS_BETWEEN_UPDATES = 0.25


class NotebookProgress(Listener):
    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._display = DisplayHandle()
        self._is_shown, self._next_update = False, 0.0
        self._epoch, self._epochs, self._samples = 0, 0, 0
        self._last: Record = {}
        """The last whole epoch's record."""

    def epoch_begins(self, epoch: int, epochs: int, samples: int | None) -> None:
        self._epoch, self._epochs, self._samples = epoch, epochs, samples or 0

    def step_ended(self, metrics: MetricAccumulator) -> None:
        if time.monotonic() >= self._next_update:
            share = metrics.samples / self._samples if self._samples else 0
            self._show(self._epoch - 1 + share, self._last | metrics.preview())

    def epoch_ended(self, record: Record) -> None:
        self._last = record

    def run_ended(self, history: History) -> None:
        if self._last:
            self._show(self._last["epoch"], self._last | history.test)

    def _show(self, epochs_done: float, record: Record) -> None:
        text = f"epoch {self._epoch}/{self._epochs}  {metrics_text(record)}"
        bar = f'<progress value="{epochs_done:.3f}" max="{self._epochs}"></progress>'
        html = f'{bar} <span style="white-space:pre-wrap">{escape(text)}</span>'
        send = self._display.update if self._is_shown else self._display.display
        send({"text/plain": text, "text/html": html}, raw=True)
        self._is_shown, self._next_update = True, time.monotonic() + _SECONDS_BETWEEN_UPDATES


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel, and not a script or IPython in a terminal."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
