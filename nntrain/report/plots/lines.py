"""Plots of numbers: the learning rate, a run's curves, and a regression's errors."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nntrain.graph import Array
from nntrain.report.canvas import COLORS, Figure
from nntrain.report.tables import shortened
from nntrain.training.history import NOT_METRICS, Record
from nntrain.training.rate_search import RateCurve

_SETS = {"": "training", "valid_": "validation"}


def schedule(
    figure: Figure, rate: Callable[[int], float], updates: int, per_epoch: int | None
) -> None:
    figure.set_size_inches(7, 3.6)
    steps = np.unique(np.linspace(0, updates - 1, 2000).round().astype(int)).tolist()
    rates = [rate(step) for step in steps]
    axes = figure.add_subplot(xlabel="update", ylabel="learning rate", xlim=(0, updates))
    axes.plot([*steps, updates], [*rates, rates[-1]], color=COLORS[0], drawstyle="steps-post")
    axes.set_title(f"Learning rate: {rates[0]:.3g} at first, {rates[-1]:.3g} at last")
    axes.set_ylim(0, max(rates) * 1.05 or 1)
    axes.grid()
    if per_epoch:
        epochs = axes.secondary_xaxis("top", (lambda x: x / per_epoch, lambda x: x * per_epoch))
        epochs.set_xlabel("epochs done")
        epochs.xaxis.get_major_locator().set_params(integer=True)


def rate_curve(figure: Figure, curve: RateCurve) -> None:
    figure.set_size_inches(7, 3.6)
    axes = figure.add_subplot(xlabel="learning rate", ylabel="loss", xscale="log")
    axes.plot(curve.rates, curve.losses, color=COLORS[0], alpha=0.3, label="each update")
    axes.plot(curve.rates, curve.smoothed, color=COLORS[0], label="smoothed")
    if rate := curve.suggestion:
        axes.axvline(rate, color=COLORS[1], label=f"suggested: {rate:g}")
        # The last losses are huge, and would flatten the rest.
        least, first = curve.losses.min(), curve.smoothed[0]
        axes.set_ylim(least - (first - least) / 10, first + abs(first - least) / 2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_title("Loss as the learning rate rises")
    axes.legend(loc="lower left")
    axes.grid()


def curves(figure: Figure, runs: Mapping[str, Sequence[Record]]) -> None:
    """Draw a panel for each metric. Colours tell the runs apart, or the data sets of one run."""
    keys = [key for records in runs.values() for record in records for key in record]
    names = dict.fromkeys(key.removeprefix("valid_") for key in keys)
    metrics = [name for name in names if name not in NOT_METRICS]
    across = 2 if len(metrics) == 4 else min(len(metrics), 3)
    down = math.ceil(len(metrics) / across)
    width, legend = max(4.4 * across, 6.5), dict[str, Any]()
    for index, metric in enumerate(metrics):
        axes = figure.add_subplot(down, across, index + 1, title=metric, xlabel="epoch")
        legend |= _panel(axes, metric, runs)
    beside = max(1, int(width / (0.075 * max(map(len, legend)) + 0.6)))
    figure.set_size_inches(width, 3.1 * down + 0.25 * math.ceil(len(legend) / beside))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=beside)


def _panel(axes: Any, metric: str, runs: Mapping[str, Sequence[Record]]) -> dict[str, Any]:
    lines, drawn = {}, list[float]()
    for (run, records), color in zip(runs.items(), itertools.cycle(COLORS)):
        for (prefix, label), own in zip(_SETS.items(), COLORS):
            points = {r["epoch"]: r[prefix + metric] for r in records if prefix + metric in r}
            if not points:
                continue
            style = {"color": own, "marker": "." if len(points) <= 40 else ""}
            if len(runs) > 1:
                label = f"{shortened(run, 41)}, {label}"
                style |= {"color": color, "linestyle": "-" if prefix else ":"}
            (lines[label],) = axes.plot(list(points), list(points.values()), **style)
            drawn += filter(math.isfinite, points.values())
    if metric == "loss" and drawn and 0 < 100 * min(drawn) < max(drawn):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelleft=False)
    if metric.endswith("accuracy"):
        axes.yaxis.set_major_formatter(lambda x, _: f"{100 * x:.4g}%")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.grid()
    return lines


def residuals(figure: Figure, labels: Array, predictions: Array) -> None:
    figure.set_size_inches(10, 3.2)
    fit, spread, histogram = figure.subplots(1, 3)
    errors, dots = predictions - labels, {"s": 12, "alpha": 0.5, "linewidths": 0, "c": COLORS[0]}
    guide = {"color": COLORS[-1], "linewidth": 0.8}
    fit.scatter(labels, predictions, **dots)
    fit.axline((labels.mean(), labels.mean()), slope=1, **guide)
    fit.set(xlabel="label", ylabel="prediction")
    spread.scatter(predictions, errors, **dots)
    spread.axhline(0, **guide)
    spread.set(xlabel="prediction", ylabel="prediction − label")
    histogram.hist(errors, bins=min(40, math.isqrt(len(errors)) + 2), color=COLORS[0])
    histogram.set(xlabel="prediction − label", ylabel="values")
