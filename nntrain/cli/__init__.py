"""The `nntrain` command: a thin layer over `Model`."""

from nntrain.cli.entry import main

__all__ = ["main"]
