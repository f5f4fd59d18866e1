"""Keeping two runs from writing to one file. The system ends a claim when its process dies."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nntrain.errors import FormatError, Origin
from nntrain.formats.atomic import check_writable, remove_leftovers


class Claims:
    """One run's. It may claim a path again that it holds already."""

    def __init__(self) -> None:
        self._held: set[Path] = set()

    @contextmanager
    def holding(self, paths: Iterable[Path]) -> Iterator[None]:
        """Raise at once if one of them cannot be written, or is another run's."""
        with ExitStack() as stack:
            for path in paths:
                if (target := Path(os.path.realpath(path))) not in self._held:
                    check_writable(path)
                    stack.enter_context(_locked(target, path))
                    self._held.add(target)
                    stack.callback(self._held.remove, target)
                    remove_leftovers(target)
            yield


@contextmanager
def _locked(target: Path, typed: Path) -> Iterator[None]:
    # The target itself is replaced by each save, so a file beside it bears the lock.
    marker = target.with_name(f".{target.name[:100]}.lock")
    while True:
        with marker.open("ab") as file:
            if not _lock(file.fileno()):
                message = "another run is writing it; wait for that one, or choose another path"
                raise FormatError(message, Origin(str(typed)))
            if os.fstat(file.fileno()).st_nlink:  # Or else its last holder has just removed it.
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        marker.unlink()


def _lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # Some network file systems have no locks, which is no reason not to train.
    return True
