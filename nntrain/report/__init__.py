"""A model and its runs, for people to read."""

from nntrain.report.summary import summarize, summary_text

__all__ = ["summarize", "summary_text"]
