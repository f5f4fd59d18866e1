"""A run's report: one HTML file with no script, which refers to nothing outside itself."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec

import numpy as np

from nntrain.errors import DataError, note
from nntrain.graph import Array
from nntrain.network import ROLES
from nntrain.report import plots
from nntrain.report.error_analysis import (
    MAX_LISTED,
    Classification,
    ErrorAnalysis,
    Output,
    Regression,
)
from nntrain.report.importance import columns_of, permutation_importance
from nntrain.report.summary import summarize
from nntrain.report.tables import Table, as_html, escape, metric_text, shortened
from nntrain.report.tasks import Masks, TaskAnalysis
from nntrain.training import History, Learner
from nntrain.training.history import Record

_MATRIX_CLASSES = 30
_IMPORTANCE_COLUMNS, _IMPORTANCE_SAMPLES = 100, 1000
"""These bound the time that every run spends on the importance of columns."""

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { max-width: 100% }
td img { height: 56px; image-rendering: pixelated; display: block }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums;
        margin: 0 0 1rem }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #eee; text-align: left }
summary { cursor: pointer; margin: .6rem 0 }
pre { background: #f6f6f6; padding: .8rem; overflow-x: auto; font-size: 13px }
.metrics, .beside { display: flex; flex-wrap: wrap; gap: .6rem 2.5rem; align-items: start }
.metrics b { display: block; font-size: 1.5rem }
.beside, details { overflow-x: auto }
.matrix td { text-align: center; padding: .2rem; min-width: 1.7rem; border: 1px solid #eee }
.matrix thead th { vertical-align: bottom; text-align: center; padding: .2rem }
.matrix thead span { writing-mode: vertical-rl; rotate: 180deg }
</style>"""


def page(title: str, learner: Learner, history: History, facts: Mapping[str, str], ini: str) -> str:
    parts = [_HEAD, f"<title>{escape(title)}</title>", f"<h1>{escape(title)}</h1>"]
    parts += _training(history)
    analysis = ErrorAnalysis(learner)
    for index in sorted({*analysis.outputs, *analysis.tasks}):
        name = analysis.feed.signature.labels[index].name
        heading = f"[{name}] on {analysis.samples:,} samples of {ROLES[analysis.role]}"
        parts += [f"<h2>{escape(heading)}</h2>"]
        if task := analysis.tasks.get(index):
            parts += _task(task, analysis.role)
        if output := analysis.outputs.get(index):
            parts += _results(output)
            parts += () if isinstance(task, Masks) else _mistakes(output, analysis)
    parts += _importance(learner, analysis)
    layers, weights, totals = summarize(learner.engine, "tensor", learner.memory()).blocks()
    parts += [
        "<h2>Model</h2>",
        as_html([totals]),
        details("Layers", as_html([layers]), shown=len(learner.network.layers) <= 30),
        details("Weights", as_html([weights])),
        "<h2>Run</h2>",
        Table(["", ""], list(facts.items())).html(),
        details("model.ini", "<pre>{}</pre>".format("\n".join(map(escape, ini.split("\n"))))),
    ]
    return "\n".join([*parts, "</html>\n"])


def details(title: str, content: str, shown: bool = False) -> str:
    return f"<details{' open' * shown}><summary>{title}</summary>{content}</details>"


def _image(content: bytes, kind: str, text: str) -> str:
    return f'<img alt="{text}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'


def _plot(draw: plots.Drawing, text: str) -> str:
    if not find_spec("matplotlib"):
        return f"<p>{text}: this plot needs nntrain's extra <code>plot</code>.</p>"
    return _image(plots.render(draw, "svg"), "svg+xml", text)


def _training(history: History) -> Iterator[str]:
    metrics = {**history.kept, **history.test}
    cards = (
        f"<div>{escape(key)}<b>{metric_text(key, value)}</b></div>"
        for key, value in metrics.items()
        if key not in ("seconds", "learning_rate")
    )
    yield f'<div class="metrics">{"".join(cards)}</div>'
    if history.records:
        yield "<h2>Curves</h2>"
        yield curves(history.records)


def curves(records: Sequence[Record]) -> str:
    return _plot(partial(plots.curves, runs={"": records}), "The metrics of each epoch")


def _importance(learner: Learner, analysis: ErrorAnalysis) -> Iterator[str]:
    feed = analysis.feed
    count = len(columns_of(feed, learner.network.needed_inputs)) if feed.learned.decoder else 0
    if count < 2:
        return
    yield "<h2>Which columns matter</h2>"
    if count > _IMPORTANCE_COLUMNS:
        yield as_html([f"For as many as {count:,} columns, run nntrain eval --importance."])
        return
    try:
        found = permutation_importance(learner, _IMPORTANCE_SAMPLES)
    except DataError as error:
        yield as_html([error.message])
        return
    plot = _plot(partial(plots.importance, found=found), "Permutation importance")
    yield f'<div class="beside">{plot}<div>{as_html(found.table())}</div></div>'


def _task(task: TaskAnalysis, role: str) -> Iterator[str]:
    if summary := task.summary():
        note(f"on {ROLES[role]}, {summary}")
        yield as_html([f"On {ROLES[role]}, {summary}."])
    yield _plot(task.draw, type(task).__name__)
    yield f'<div class="beside">{as_html(task.tables())}</div>'


def _results(output: Output) -> Iterator[str]:
    if isinstance(output, Regression) and output.pairs.size:
        labels, predictions = output.pairs
        yield _plot(partial(plots.residuals, labels=labels, predictions=predictions), "Residuals")
    if isinstance(output, Classification):
        yield '<div class="beside">'
        if not output.multi_label:
            yield (
                _confusion_matrix(output)
                if len(output.classes) <= _MATRIX_CLASSES
                else _common_confusions(output)
            )
        yield f"<div>{as_html(output.table())}</div>"
        if output.calibrated_class:
            yield _plot(partial(plots.calibration, output=output), "Calibration")
        yield "</div>"


def _confusion_matrix(output: Classification) -> str:
    """Shade each cell by the square root of its share of the row, so that rare mistakes show."""
    names, lines = [shortened(name, 25) for name in output.classes], []
    for actual, name in enumerate(names):
        counts = [output.confusion.cells[actual, predicted] for predicted in range(len(names))]
        cells = []
        for predicted, count in enumerate(counts):
            color = "0,114,178" if predicted == actual else "213,94,0"
            shade = count / (sum(counts) or 1)
            cells.append(
                f'<td style="background:rgba({color},{0.6 * shade**0.5:.2f})">{count or ""}</td>'
            )
        lines.append(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>\n")
    wrap = "<span>{}</span>" if max(map(len, names)) > 3 else "{}"
    head = "".join(f"<th>{wrap.format(escape(name))}</th>" for name in names)
    return (
        f'<table class="matrix"><thead><tr><th>label ↓ prediction →</th>{head}</tr></thead>'
        f"<tbody>{''.join(lines)}</tbody></table>"
    )


def _common_confusions(output: Classification) -> str:
    """List the largest cells off the diagonal, for a matrix that is too large to read."""
    lines = [
        [*(shortened(output.classes[n], 61) for n in pair), f"{count:,}"]
        for pair, count in output.confusion.cells.most_common()
        if pair[0] != pair[1]
    ]
    return Table(["label", "mistaken for", "samples"], lines[:MAX_LISTED], [2]).html()


def _mistakes(output: Output, analysis: ErrorAnalysis) -> Iterator[str]:
    if not output.worst:
        return
    head = "".join(f"<th>{name}</th>" for name in ("", "label", "prediction", "sample"))
    yield f'<h3>The worst mistakes</h3><div class="beside"><table class="mistakes"><tr>{head}</tr>'
    for mistake in output.worst:
        texts = mistake.label, mistake.prediction, analysis.feed.describe(mistake.row)
        line = "".join(f"<td>{escape(shortened(text, 121))}</td>" for text in texts)
        yield f"<tr><td>{_thumbnail(mistake.input, analysis)}</td>{line}</tr>"
    yield "</table></div>"


def _thumbnail(x: Array, analysis: ErrorAnalysis) -> str:
    """Show an input that has the shape of a picture, at full contrast."""
    if x.ndim != 3 or len(x) not in (1, 3) or min(x.shape[1:]) < 4 or not find_spec("matplotlib"):
        return ""
    from matplotlib.image import imsave

    if scaling := analysis.feed.learned.input_coding(0).scaling:
        x = scaling.undo(x)
    step = -(-max(x.shape) // 112)
    pixels = np.moveaxis(x[:, ::step, ::step] - x.min(), 0, -1) / (np.ptp(x) or 1)
    content = io.BytesIO()
    imsave(content, pixels.repeat(3 // len(x), -1), format="png")
    return _image(content.getvalue(), "png", "The sample")
