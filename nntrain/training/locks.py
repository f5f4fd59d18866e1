"""Keeps two runs from writing to one file. The system releases a lock when its process dies."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nntrain.errors import Error, FormatError, Origin
from nntrain.formats.atomic import check_writable, remove_leftovers

_BUSY = "another run is writing it; wait for that one, or choose another path"


@contextmanager
def holding(paths: Iterable[Path]) -> Iterator[None]:
    """Lock the paths. Raise at once if one cannot be written, or if another run holds it."""
    with ExitStack() as stack:
        for target, path in {Path(os.path.realpath(path)): path for path in paths}.items():
            check_writable(path)
            stack.enter_context(locked(target, FormatError(_BUSY, Origin(str(path)))))
            remove_leftovers(target)
        yield


@contextmanager
def locked(path: Path, if_busy: Error) -> Iterator[None]:
    """Lock a hidden file beside `path`, since each save replaces the file at `path` itself."""
    from filelock import FileLock, Timeout

    marker = path.with_name(f".{path.name[:100]}.lock")
    # A soft lock would outlive a killed run, and keep it from resuming.
    lock = FileLock(marker, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise if_busy from None
    except OSError:
        pass  # Some network file systems have no locks, which is no reason not to train.
    try:
        yield
    finally:
        with suppress(OSError):
            marker.unlink()
        lock.release()
