"""Writing a file so that its path always holds either the old content or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nntrain.errors import FormatError, Origin


@contextmanager
def _beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """The file that `path` stands for, and an empty one beside it, until the block ends."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        if target.exists() and not target.is_file():
            raise FormatError(
                "cannot write it: it is not a file; choose another path", Origin(str(path))
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(exist_ok=False)
        yield target, temporary
    except OSError as error:
        message = f"cannot write it: {error.strerror or error}; choose another path, or make room"
        raise FormatError(message, Origin(str(path))) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: Path) -> None:
    """Fail now, not after hours of training."""
    with _beside(path):
        pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to. If the block ends well, it durably replaces `path`."""
    with _beside(path) as (target, temporary):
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
