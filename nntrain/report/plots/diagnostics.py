"""Plots of what a model relies on, and of how far its probabilities hold."""

from nntrain.report.canvas import COLORS, Figure
from nntrain.report.error_analysis import Classification
from nntrain.report.importance import Importance
from nntrain.report.tables import shortened

_MAX_BARS = 20


def importance(figure: Figure, found: Importance) -> None:
    names, means, deviations = zip(*found.columns[:_MAX_BARS])
    figure.set_size_inches(6, 0.9 + 0.24 * len(names))
    axes = figure.add_subplot(xlabel=f"drop in {found.metric} when shuffled")
    labels = [shortened(name, 31) for name in names]
    axes.barh(range(len(names)), means, xerr=deviations, tick_label=labels, color=COLORS[0])
    axes.axvline(0, color=COLORS[-1], linewidth=0.8)
    axes.invert_yaxis()


def calibration(figure: Figure, output: Classification) -> None:
    figure.set_size_inches(4.4, 4.8)
    curve, histogram = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    samples, predicted, observed = zip(*output.calibration.bins())
    curve.plot((0, 1), (0, 1), color=COLORS[-1], linewidth=0.8, linestyle=":")
    curve.plot(predicted, observed, color=COLORS[0], marker="o")
    curve.set(title="Calibration", ylabel="observed frequency")
    curve.grid()
    histogram.vlines(predicted, 0, samples, color=COLORS[0], linewidth=4)
    histogram.set(xlabel=f"probability of {output.calibrated_class}", ylabel="samples")
    histogram.set_ylim(bottom=0)
