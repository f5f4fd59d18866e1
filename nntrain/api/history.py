"""The history that users get, which can show itself."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from nntrain import training
from nntrain.api.arguments import PathLike, as_path
from nntrain.errors import StateError, require


class History(training.History):
    """What a run measured. Each key of its records is an attribute, such as `history.loss`."""

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each epoch, and a column for each key."""
        return require("pandas", "pandas", "a data frame").DataFrame(self.records)

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the curves, and return matplotlib's figure. `path` is an .svg or .png file."""
        from nntrain.report import plots

        if not self.records:
            raise StateError("the run finished no epoch, so there is nothing to plot")
        draw = partial(plots.curves, runs={"": self.records})
        if path is not None:
            plots.save(draw, as_path(path))
        return plots.drawn(draw)

    def _repr_html_(self) -> str:
        from nntrain.report import page
        from nntrain.report.tables import Table, as_html, metrics_text

        keys = list(dict.fromkeys(key for record in self.records for key in record))
        rows = [[f"{x:.6g}" for x in row] for row in zip(*(getattr(self, key) for key in keys))]
        table = Table(keys, rows, range(len(keys))).html()
        if self.records and find_spec("matplotlib"):
            table = page.curves(self.records) + page.details("Epochs", table)
        return table + as_html([metrics_text(self.test)])
