"""Pictures of a model and of its runs. Each function draws on a figure that `render` hands it."""

from nntrain.report.canvas import Drawing, drawn, render, save
from nntrain.report.plots.diagnostics import calibration, importance
from nntrain.report.plots.graph import graph
from nntrain.report.plots.lines import curves, rate_curve, residuals, schedule
from nntrain.report.plots.memory import memory
