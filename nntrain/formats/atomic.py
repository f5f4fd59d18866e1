"""Writing a file so that its path always holds either the old content or all of the new."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nntrain.errors import FormatError, Origin


@contextmanager
def _temporary_file(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the real path behind `path`, and an empty temporary file on the same file system.

    The file has a folder to itself, so that anything a library writes beside it is removed too.
    """
    target = Path(os.path.realpath(path))
    folder = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        if target.exists() and not target.is_file():
            raise FormatError(
                "cannot write it: it is not a file; choose another path", Origin(str(path))
            )
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir()
        (folder / target.name).touch()
        yield target, folder / target.name
    except OSError as error:
        message = f"cannot write it: {error.strerror or error}; choose another path, or make room"
        raise FormatError(message, Origin(str(path))) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(target: Path) -> None:
    """Remove the temporary files of killed saves. No other process may be writing `target`."""
    for folder in target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.part"):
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
