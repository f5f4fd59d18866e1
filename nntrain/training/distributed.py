"""How the ranks of an MPI job behave: only the first reports, and a failure ends them all."""

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nntrain.errors import Error, Notice, TrainingError, log
from nntrain.runtime.ranks import Ranks

_GRACE_SECONDS = 2.0
"""How long a rank that has failed waits to hear that all others have too."""


def exit_status(error: BaseException) -> int:
    """Return 2 if the input is at fault, 130 after an interruption, and 1 otherwise."""
    if isinstance(error, KeyboardInterrupt):
        return 130
    return 2 if isinstance(error, Error) and not isinstance(error, TrainingError) else 1


@contextmanager
def together(ranks: Ranks | None) -> Iterator[None]:
    """An error is raised if all ranks meet one. Otherwise the job is aborted, as it would hang."""
    with ExitStack() as stack:
        if ranks and ranks.rank:
            stack.enter_context(warnings.catch_warnings(action="ignore", category=Notice))
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        try:
            yield
        except BaseException as error:
            if ranks and not ranks.all_fail(_GRACE_SECONDS):
                _abort(ranks, error)
            raise


def _abort(ranks: Ranks, error: BaseException) -> None:
    if isinstance(error, Error | KeyboardInterrupt):
        message = str(error) or "interrupted"
    else:
        message = "".join(traceback.format_exception(error)).rstrip()
    print(f"{message}\nrank {ranks.rank} of {ranks.size} ends the job", file=sys.stderr, flush=True)
    time.sleep(0.2)  # A launcher drops the output that it has not yet passed on.
    ranks.abort(exit_status(error))
