"""A model and its runs, for people to read."""

from typing import Any

from nntrain.report import summary
from nntrain.training import Engine


def summarize(engine: Engine) -> dict[str, Any]:
    return summary.summarize(engine, "model").figures


def summary_text(engine: Engine, level: str) -> str:
    return summary.summarize(engine, level).text()
