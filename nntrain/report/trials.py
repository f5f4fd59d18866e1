"""A sweep's trials as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from nntrain.report.tables import Table, metric_text, printable


def line(result: Mapping[str, Any], monitor: str) -> str:
    settings = " ".join(f"{key}={value}" for key, value in result["settings"].items())
    if result["error"]:
        return printable(f"{settings}  failed: {'; '.join(result['error'].splitlines())}")
    pruned = f", pruned after epoch {result['epochs']}" * (result["state"] == "pruned")
    return printable(f"{settings}  {monitor} {metric_text(monitor, result['score'])}{pruned}")


def table(results: Sequence[Mapping[str, Any]], monitor: str) -> Table:
    rows = [
        [
            str(rank) if result["state"] == "complete" else result["state"],
            "-" if result["score"] is None else metric_text(monitor, result["score"]),
            *result["settings"].values(),
            str(result["epochs"]),
            f"{result['seconds']:.1f}",
            str(result["trial"]),
        ]
        for rank, result in enumerate(results, 1)
    ]
    header = ["rank", monitor, *results[0]["settings"], "epochs", "seconds", "trial"]
    return Table(header, rows, range(1, len(header)))
