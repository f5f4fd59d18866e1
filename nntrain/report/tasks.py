"""The tables and pictures of masks, anomaly scores, forecasts and embeddings."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.data import Feed, Port
from nntrain.data.feed import SampleFeed
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.samples import TableSamples
from nntrain.graph import Array
from nntrain.metrics import Neighbours, UndefinedError
from nntrain.metrics.probabilities import class_of
from nntrain.report.canvas import COLORS, Figure
from nntrain.report.tables import Block, Table, shortened

_LISTED = 8
_MAX_POINTS = 2000


class TaskAnalysis:
    """Follows one output through a data set."""

    def __init__(self, feed: Feed, port: Port) -> None:
        self.feed, self.port = feed, port

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        """Add a batch. Outputs and labels have the model's shapes and the labels' units."""
        raise NotImplementedError

    def summary(self) -> str:
        """One sentence for the end of a run, or none."""
        return ""

    def tables(self) -> list[Block]:
        return []

    def draw(self, figure: Figure) -> None:
        raise NotImplementedError

    def _name(self, row: int) -> str:
        return shortened(self.feed.describe(int(row)), 91)


def task_analysis(feed: Feed, index: int) -> TaskAnalysis | None:
    port, decoder = feed.signature.labels[index], feed.learned.decoder
    if port.task:
        return {"anomaly": Anomalies, "similarity": Embeddings}[port.task](feed, port)
    if decoder and decoder.mask_values:
        return Masks(feed, port)
    samples = feed.samples if isinstance(feed, SampleFeed) else None
    if isinstance(decoder, Layout) and decoder.horizon and isinstance(samples, TableSamples):
        names = [column.name for column in decoder.labels[index]]
        if not (port.categorical or feed.learned.classes(index)):
            return Forecasts(feed, port, samples, names, decoder)
    return None


class Masks(TaskAnalysis):
    """Keeps the first pictures, and those with the most wrong pixels."""

    def __init__(self, feed: Feed, port: Port) -> None:
        super().__init__(feed, port)
        self._first: list[tuple[float, Array, Array, Array]] = []
        self._worst: list[tuple[float, Array, Array, Array]] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        ignored = ~labels.any(-1) & (labels.shape[-1] > 1)
        actual, predicted = np.ma.masked_array(class_of(labels), ignored), class_of(outputs)
        errors = (actual != predicted).filled(False).mean((1, 2))
        new = list(zip(errors, inputs.copy(), actual, predicted))
        self._first = (self._first + new)[:4]
        self._worst = sorted(self._worst + new, key=lambda each: -each[0])[:4]

    def draw(self, figure: Figure) -> None:
        shown, scaling = self._first + self._worst, self.feed.learned.input_coding(0).scaling
        figure.set_size_inches(1.25 * len(shown) + 0.3, 4.1)
        grid, classes = figure.subplots(3, len(shown), squeeze=False), max(self.port.shape[-1], 2)
        colors = "tab10" if classes <= 10 else "nipy_spectral"
        for at, ((error, x, *masks), column) in enumerate(zip(shown, grid.T)):
            x = scaling.undo(x) if scaling else x
            pixels = np.moveaxis(x - x.min(), 0, -1) / (np.ptp(x) or 1)
            column[0].imshow(pixels.repeat(3 // len(x), -1))
            column[0].set_title(f"{'first' if at < len(self._first) else 'worst'}: {error:.1%}")
            for axes, mask in zip(column[1:], masks):
                axes.imshow(mask, colors, vmin=0, vmax=max(classes - 1, 9), interpolation="nearest")
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, title in zip(grid[:, 0], ("picture", "mask", "prediction")):
            axes.set_ylabel(title)


class Anomalies(TaskAnalysis):
    def __init__(self, feed: Feed, port: Port) -> None:
        super().__init__(feed, port)
        self._batches: list[Array] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        self._batches.append(np.stack([outputs.ravel(), labels.ravel(), rows], dtype=np.float64))

    def _by_label(self) -> dict[str, Array]:
        """The scores, labels and rows of each kind of sample that there is, highest score first."""
        table = np.hstack(self._batches)
        table = table[:, np.argsort(-table[0], kind="stable")]
        kinds = {"normal samples": table[:, table[1] == 0], "anomalies": table[:, table[1] > 0]}
        return {kind: each for kind, each in kinds.items() if each.size}

    def summary(self) -> str:
        flagged = (
            f"{np.count_nonzero(scores >= 1):,} of {len(scores):,} {kind}"
            for kind, (scores, _, _) in self._by_label().items()
        )
        return f"the threshold flags {' and '.join(flagged)}"

    def tables(self) -> list[Block]:
        headers = "normal samples that score highest", "anomalies that score lowest"
        tables: list[Block] = []
        for kind, (scores, _, rows) in self._by_label().items():
            step = -1 if kind == "anomalies" else 1
            lines = [
                [self._name(r), f"{s:.3g}"] for s, r in zip(scores[::step][:_LISTED], rows[::step])
            ]
            tables.append(Table([headers[kind == "anomalies"], "anomaly_score"], lines, [1]))
        return tables

    def draw(self, figure: Figure) -> None:
        figure.set_size_inches(7, 3.2)
        axes = figure.add_subplot(xlabel="anomaly_score", ylabel="samples", xscale="log")
        kinds = {kind: each[0].clip(1e-3, 1e6) for kind, each in self._by_label().items()}
        every = np.concatenate([[0.5, 2], *kinds.values()])
        bins = np.geomspace(np.nanmin(every), np.nanmax(every), 50)
        for (kind, scores), color in zip(kinds.items(), COLORS):
            axes.hist(scores, bins, color=color, alpha=0.7, label=kind)
        axes.axvline(1, color=COLORS[-1], linewidth=0.8, label="threshold")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.legend()


class Embeddings(TaskAnalysis):
    def __init__(self, feed: Feed, port: Port) -> None:
        super().__init__(feed, port)
        self._neighbours: Neighbours | None = None
        self._rows: list[int] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        self._neighbours = self._neighbours or Neighbours(outputs.shape[-1])
        self._neighbours.add(outputs, labels)
        self._rows += rows.tolist()

    def tables(self) -> list[Block]:
        assert self._neighbours
        try:
            pairs = np.stack(self._neighbours.nearest(), axis=1)
        except UndefinedError:
            return []
        table = self._neighbours.sums
        wrong = pairs[table[pairs[:, 0], -1] != table[pairs[:, 1], -1]]
        cosines = table[wrong, :-1].prod(1).sum(1)
        lines = [
            [*(self._name(self._rows[each]) for each in wrong[at]), f"{cosines[at]:.3f}"]
            for at in np.argsort(-cosines)[:_LISTED]
        ]
        header = ["sample", "its nearest neighbour, of another class", "cosine"]
        return [Table(header, lines, [2])] if lines else []

    def draw(self, figure: Figure) -> None:
        assert self._neighbours
        table = self._neighbours.sums
        table = table[np.isin(table[:, -1], np.unique(table[:, -1])[: 3 * len(COLORS)])]
        table = table[:: len(table) // _MAX_POINTS + 1]
        centred = np.pad(table[:, :-1] - table[:, :-1].mean(0), ((0, 0), (0, 1)))
        points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
        figure.set_size_inches(6, 4.5)
        axes = figure.add_subplot(xticks=[], yticks=[])
        axes.set_title("The embeddings' first two principal components, by class")
        for number, (marker, color) in zip(
            np.unique(table[:, -1]), itertools.product("o^s", COLORS)
        ):
            axes.scatter(*points[table[:, -1] == number].T, 14, color, marker, linewidths=0)


class Forecasts(TaskAnalysis):
    """The error at each step, beside that of repeating the last value or the last season."""

    def __init__(
        self, feed: Feed, port: Port, samples: TableSamples, names: Sequence[str], layout: Layout
    ) -> None:
        super().__init__(feed, port)
        self._past, self._names, self._steps = samples.past(names), names, np.array(layout.steps)
        seasons = np.arange(1, layout.window + 1)[:, np.newaxis]
        self._repeated = layout.window - seasons + (self._steps - 1) % seasons
        """For each length of a season and each step, the row of the window that it repeats."""
        shape = len(self._steps), len(names)
        self._count, self._errors, self._covered = 0, np.zeros(shape), np.zeros(shape)
        self._naive_errors = np.zeros((layout.window, *shape))
        self._examples: list[tuple[Array, Array, Array]] = []

    def add(self, outputs: Array, labels: Array, inputs: Array, rows: Array) -> None:
        past, labels = self._past[rows], labels.reshape(-1, *self._errors.shape)
        bands = outputs.reshape(len(rows), -1, *self._errors.shape)
        self._errors += abs(bands[:, self.port.median] - labels).sum(0)
        self._covered += ((bands[:, 0] <= labels) & (labels <= bands[:, -1])).sum(0)
        for errors, repeated in zip(self._naive_errors, self._repeated):
            errors += abs(past[:, repeated] - labels).sum(0)
        for wanted in np.linspace(0, (self.feed.count or 1) - 1, 3).astype(int) - self._count:
            if 0 <= wanted < len(rows):
                self._examples.append((past[wanted], labels[wanted].copy(), bands[wanted].copy()))
        self._count += len(rows)

    def _curves(self, column: int) -> dict[str, Array]:
        """Each method's mean absolute error by step. The season is the one that does best here."""
        naive = self._naive_errors[..., column]
        curves = {"model": self._errors[:, column], "last value": naive[0]}
        if season := naive.sum(1).argmin():
            curves[f"season of {season + 1}"] = naive[season]
        return {method: errors / self._count for method, errors in curves.items()}

    def summary(self) -> str:
        return "; ".join(
            f"mae of {name!r}: "
            + ", ".join(f"{method} {x.mean():.4g}" for method, x in self._curves(at).items())
            for at, name in enumerate(self._names)
        )

    def tables(self) -> list[Block]:
        tables, quantiles = list[Block](), self.port.quantiles
        for at, name in enumerate(self._names):
            columns = {method: (x, ".4g") for method, x in self._curves(at).items()}
            if quantiles[1:]:
                title = f"between the quantiles {quantiles[0]:g} and {quantiles[-1]:g}"
                columns[title] = self._covered[:, at] / self._count, ".1%"
            lines = [
                [f"+{step}", *(format(x[row], form) for x, form in columns.values())]
                for row, step in enumerate(self._steps)
            ]
            mean = [["mean", *(format(x.mean(), form) for x, form in columns.values())]]
            header = [f"mae of {shortened(name, 41)}", *columns]
            tables.append(Table(header, lines, range(1, len(header)), mean * (len(lines) > 1)))
        return tables

    def draw(self, figure: Figure) -> None:
        names = self._names[:6]
        figure.set_size_inches(11, 2.7 * len(names))
        grid = figure.subplots(len(names), 1 + len(self._examples), squeeze=False)
        for at, (name, (errors, *others)) in enumerate(zip(names, grid)):
            errors.set(title=f"mae of {shortened(name, 25)}", xlabel="step")
            for (method, curve), color in zip(self._curves(at).items(), COLORS):
                errors.plot(self._steps, curve, ".-", color=color, label=method)
            errors.set_ylim(0)
            errors.legend()
            for axes, example in zip(others, self._examples):
                self._draw_example(axes, *(each[..., at] for each in example))

    def _draw_example(self, axes: Any, past: Array, label: Array, bands: Array) -> None:
        axes.set(title="a window and its forecast", xlabel="step")
        axes.plot(np.arange(1 - len(past), 1), past, color=COLORS[-1], linewidth=1)
        axes.plot(self._steps, label, ".-", color=COLORS[-1], linewidth=1, markersize=3)
        axes.plot(self._steps, bands[self.port.median], ".-", color=COLORS[0], markersize=3)
        axes.fill_between(self._steps, bands[0], bands[-1], color=COLORS[0], alpha=0.2, linewidth=0)
