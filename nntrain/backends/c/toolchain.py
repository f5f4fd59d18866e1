"""Finding a C compiler, and keeping the libraries that it has built."""

import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from nntrain.backends.c.machine import cpu_features
from nntrain.errors import ConfigError, TrainingError

CACHE_BYTES = 256 << 20
"""Beyond this, the libraries that were used longest ago are removed."""

# No -ffast-math: NaN must reach the check for finite gradients.
FLAGS = (
    "-O2",
    "-g0",
    "-fPIC",
    "-shared",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-w",
)
_SUFFIX = ".dll" if os.name == "nt" else ".so"


def find_compiler() -> list[str]:
    """The command of `CC`, or else of the extra `native`, or else the system's."""
    if stated := shlex.split(os.environ.get("CC", ""), posix=os.name != "nt"):
        if program := shutil.which(stated[0]):
            return [program, *stated[1:]]
        raise ConfigError(
            f"CC names the compiler {stated[0]!r}, which is not there; correct or unset CC"
        )
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        return [sys.executable, "-m", "ziglang", "cc"]
    if program := shutil.which("cc"):
        return [program]
    raise ConfigError(
        "backend = native needs a C compiler; in nntrain's folder, run: pip install '.[native]'; "
        "or install gcc or clang; or write 'backend = numpy'"
    )


def _identity(compiler: Sequence[str]) -> list[object]:
    """What changes when the compiler does. Asking for its version would take too long."""
    zig = importlib.util.find_spec("ziglang") if "ziglang" in compiler else None
    status = Path((zig and zig.origin) or compiler[0]).stat()
    return [*compiler, status.st_size, status.st_mtime_ns]


def cache_folder() -> Path:
    """Whoever can write there can run code as the user, so nobody else may."""
    folder = platformdirs.user_cache_path("nntrain", appauthor=False) / "native"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        raise _unusable(folder, error.strerror) from None
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise _unusable(folder, "another user can write to it")
    return folder


def _unusable(folder: Path, reason: str | None) -> ConfigError:
    return ConfigError(
        f"cannot keep compiled code in {folder}: {reason}; "
        "make that folder your own, or set XDG_CACHE_HOME to another"
    )


def build(source: str, flags: Sequence[str] = ()) -> Path:
    """The shared library of this source. Its name holds a hash of its inputs and of its content."""
    compiler, folder = find_compiler(), cache_folder()
    inputs = [source, *_identity(compiler), *FLAGS, *flags, *sorted(cpu_features())]
    key = _digest(repr(inputs).encode())
    for path in folder.glob(f"{key}-*"):
        with suppress(OSError):  # Another process may remove it at any time.
            if path.stem == f"{key}-{_digest(path.read_bytes())}":
                os.utime(path)
                return path
            path.unlink()
    try:
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            built = compile_c(
                source, [*compiler, *FLAGS, *flags], Path(temporary, f"program{_SUFFIX}")
            )
            path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}{_SUFFIX}")
    except OSError as error:
        raise _unusable(folder, error.strerror) from None
    _prune(folder)
    return path


def compile_c(source: str, command: Sequence[str], output: Path) -> Path:
    (file := output.with_suffix(".c")).write_text(source, encoding="utf-8")
    libraries = [] if os.name == "nt" else ["-lm", "-pthread"]
    # In a session of its own, it is safe from the Ctrl-C that a run wants to finish its step after.
    result = subprocess.run(
        [*command, file, "-o", output, *libraries],
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    if result.returncode or not output.exists():
        raise TrainingError(
            "the C compiler failed; set CC to a recent gcc or clang, or write 'backend = numpy'. "
            f"The command was {shlex.join(command)}, and it said:\n{result.stderr[-2000:]}"
        )
    return output


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _prune(folder: Path) -> None:
    with suppress(OSError):
        statuses = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
        total = 0
        for place, path in enumerate(sorted(statuses, key=lambda path: -statuses[path].st_mtime)):
            total += statuses[path].st_size
            if place and total > CACHE_BYTES:
                path.unlink()
