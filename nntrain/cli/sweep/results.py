"""Trials, for people and programs to read."""

from collections.abc import Mapping
from typing import Any

from nntrain.cli.sweep.space import Space, value_text
from nntrain.cli.sweep.study import Study
from nntrain.report.tables import Table, figure_text, printable

Result = dict[str, Any]

_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


def result_of(trial: Any, space: Space) -> Result:
    """A line of `sweep --json`."""
    return {
        "trial": trial.number + 1,
        "state": _STATES[trial.state.name],
        "score": trial.value,
        "epochs": len(trial.intermediate_values),
        "seconds": trial.user_attrs["seconds"],
        "settings": {key: value_text(trial.params[key]) for key in space.distributions},
        "error": trial.user_attrs["error"] or None,
    }


def ranked(study: Study) -> list[Any]:
    """Complete trials, best first; then pruned ones, likewise; then failed ones."""
    sign = 1 if study.direction.name == "MINIMIZE" else -1
    order = list(_STATES)
    return sorted(study.trials, key=lambda t: (order.index(t.state.name), sign * (t.value or 0)))


def line(result: Mapping[str, Any], monitor: str) -> str:
    settings = " ".join(f"{key}={value}" for key, value in result["settings"].items())
    if result["error"]:
        return printable(f"{settings}  failed: {'; '.join(result['error'].splitlines())}")
    pruned = f", pruned after epoch {result['epochs']}" * (result["state"] == "pruned")
    return printable(f"{settings}  {monitor} {figure_text(monitor, result['score'])}{pruned}")


def table(results: list[Result], monitor: str) -> Table:
    rows = [
        [
            str(rank) if result["state"] == "complete" else result["state"],
            "-" if result["score"] is None else figure_text(monitor, result["score"]),
            *result["settings"].values(),
            str(result["epochs"]),
            f"{result['seconds']:.1f}",
            str(result["trial"]),
        ]
        for rank, result in enumerate(results, 1)
    ]
    header = ["rank", monitor, *results[0]["settings"], "epochs", "seconds", "trial"]
    return Table(header, rows, range(1, len(header)))
