"""Writing a file so that its path always holds either the old content or all of the new."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nntrain.errors import FormatError, Origin


@contextmanager
def _temporary_file(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the real path behind `path`, and an empty temporary file on the same file system.

    The file has a folder to itself, so that anything a library writes beside it is removed too.
    """
    target = Path(os.path.realpath(path))
    folder = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
    stack = ExitStack()
    try:
        if target.exists() and not target.is_file():
            raise FormatError(
                "cannot write it: it is not a file; choose another path", Origin(str(path))
            )
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        folder.mkdir()
        stack.enter_context(_claimed(folder))
        (folder / target.name).touch()
        yield target, folder / target.name
    except OSError as error:
        message = f"cannot write it: {error.strerror or error}; choose another path, or make room"
        raise FormatError(message, Origin(str(path))) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        stack.close()


@contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    """Yield whether this got the lock on a temporary folder, which ends if its process dies."""
    with ExitStack() as stack:
        got = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                got = True
        yield got


def _leftovers(target: Path) -> Iterator[Path]:
    return target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.part")


def _remove_abandoned(target: Path) -> None:
    """Remove the leftovers that no save is writing. An empty folder may be about to be claimed."""
    for path in _leftovers(target):
        with suppress(OSError):
            if path.is_file():
                path.unlink()
            elif any(path.iterdir()):
                with _claimed(path) as abandoned:
                    if abandoned:
                        shutil.rmtree(path)


def remove_leftovers(target: Path) -> None:
    """Remove the temporary files of killed saves. No other process may be writing `target`."""
    for folder in _leftovers(target):
        shutil.rmtree(folder, ignore_errors=True)


def check_writable(path: Path) -> None:
    """Raise now if `path` cannot be written, rather than after hours of training."""
    with _temporary_file(path):
        pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, that file durably replaces `path`."""
    with _temporary_file(path) as (target, temporary):
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
        with suppress(OSError):  # Not every system can sync a folder.
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
