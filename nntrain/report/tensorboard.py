"""Logs each epoch's metrics as TensorBoard scalars."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nntrain.errors import require
from nntrain.formats import check_writable
from nntrain.training import Listener
from nntrain.training.history import Record


class _Scalars(Listener):
    def __init__(self, writer: Any) -> None:
        self.writer = writer

    def epoch_ended(self, record: Record) -> None:
        for key, value in record.items():
            if key != "epoch":
                role = "valid" if key.startswith("valid_") else "train"
                tag = f"{key.removeprefix('valid_')}/{role}"
                self.writer.add_scalar(tag, value, int(record["epoch"]))


@contextmanager
def tensorboard(folder: Path | None) -> Iterator[list[Listener]]:
    """Yield the listeners that log into the folder, if any, with tags like `loss/valid`."""
    if folder is None:
        yield []
        return
    library = require("tensorboardX", "tensorboard", "the key tensorboard")
    check_writable(folder / "events")
    # Files are named by the time in seconds, so two quick runs need a suffix to differ.
    options = {"flush_secs": 5, "filename_suffix": f".{os.urandom(4).hex()}"}
    with library.SummaryWriter(str(folder.absolute()), **options) as writer:
        yield [_Scalars(writer)]
