"""A command as one of the ranks of an MPI job: the first speaks, and a failure ends them all."""

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from nntrain.errors import Error, Notice, TrainingError, log
from nntrain.runtime.ranks import Ranks

_GRACE_SECONDS = 2.0
"""How long a rank that has failed waits to hear that all others have too."""


@contextmanager
def together(ranks: Ranks) -> Iterator[None]:
    """What all ranks raise, the first raises alone. What only some do aborts the job."""
    if ranks.rank:
        log.setLevel(logging.ERROR)
        warnings.simplefilter("ignore", Notice)
    try:
        yield
    except BaseException as error:
        if not ranks.all_fail(_GRACE_SECONDS):
            _abort(ranks, error)
        if not ranks.rank:
            raise


def _abort(ranks: Ranks, error: BaseException) -> None:
    if isinstance(error, Error):
        message, status = str(error), 1 if isinstance(error, TrainingError) else 2
    elif isinstance(error, KeyboardInterrupt):
        message, status = "interrupted", 130
    else:
        message, status = "".join(traceback.format_exception(error)).rstrip(), 1
    print(f"{message}\nrank {ranks.rank} of {ranks.size} ends the job", file=sys.stderr, flush=True)
    time.sleep(0.2)  # A launcher drops the output that it has not yet passed on.
    ranks.abort(status)
