"""The line that tells the user of a long run about the native back end."""

import functools
import time

from nntrain.errors import note
from nntrain.network import Network
from nntrain.training.loop import Listener

LONG_SECONDS = 60


class NativeHint(Listener):
    """A user who has stated `backend` knows of it already."""

    def __init__(self, network: Network) -> None:
        self._is_stated = "backend" in network.description.model
        self._start = time.monotonic()

    def at_safe_point(self) -> None:
        if not self._is_stated and time.monotonic() - self._start >= LONG_SECONDS:
            mention_native()


@functools.cache
def mention_native() -> None:
    """Once in a process, however many models it trains."""
    note("'backend = native' in [Model] trains with generated C, which is usually faster")
