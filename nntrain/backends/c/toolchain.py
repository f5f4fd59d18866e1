"""Finding a C compiler, and keeping the libraries that it has built."""

import ctypes
import hashlib
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import platformdirs

from nntrain.backends.c.machine import cpu_features
from nntrain.errors import ConfigError, TrainingError

CACHE_BYTES = 256 << 20
"""Beyond this, the libraries that were used longest ago are removed."""
_ABANDONED_SECONDS = 24 * 3600
"""A folder of a build that is older than this was left by a process that was killed."""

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


class Source(Protocol):
    """C that takes time to write, and so is written only if the cache lacks its library."""

    def fingerprint(self) -> bytes: ...

    def text(self) -> str: ...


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


def load(source: str | Source, flags: Sequence[str] = ()) -> ctypes.CDLL:
    path = build(source, flags)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ConfigError(
            f"cannot load compiled code: {error}; CC must compile for this machine, and programs "
            f"must be allowed to run from {path.parent}, which XDG_CACHE_HOME moves"
        ) from None


def build(source: str | Source, flags: Sequence[str] = ()) -> Path:
    """The shared library of this source. Its name holds a hash of its inputs and of its content."""
    compiler, folder = find_compiler(), cache_folder()
    content = source if isinstance(source, str) else _digest(source.fingerprint())
    inputs = [content, *_identity(compiler), *FLAGS, *flags, *sorted(cpu_features())]
    key = _digest(repr(inputs).encode())
    for path in folder.glob(f"{key}-*"):
        with suppress(OSError):  # Another process may remove it at any time.
            if path.stem == f"{key}-{_digest(path.read_bytes())}":
                os.utime(path)
                return path
            path.unlink()
    text = source if isinstance(source, str) else source.text()
    try:
        with tempfile.TemporaryDirectory(
            ".build", dir=folder, ignore_cleanup_errors=True
        ) as temporary:
            built = compile_c(
                text, [*compiler, *FLAGS, *flags], Path(temporary, f"program{_SUFFIX}")
            )
            path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}{_SUFFIX}")
    except OSError as error:
        raise _unusable(folder, error.strerror) from None
    _prune(folder)
    return path


def compile_c(source: str, command: Sequence[str], output: Path) -> Path:
    (file := output.with_suffix(".c")).write_text(source, encoding="utf-8")
    libraries = [] if os.name == "nt" else ["-lm", "-pthread"]
    try:
        status, messages = _run([*command, file, "-o", output, *libraries], output.parent)
    except OSError as error:
        status, messages = 1, str(error)
    if status or not output.exists():
        raise TrainingError(
            "the C compiler failed; set CC to a recent gcc or clang, or write 'backend = numpy'. "
            f"The command was {shlex.join(command)}, and it said:\n{messages[-2000:]}"
        )
    return output


def _run(command: Sequence[str | Path], scratch: Path) -> tuple[int, str]:
    """Run a compiler so that it leaves neither files nor processes behind."""
    # In a session of its own, it is safe from the Ctrl-C that a run wants to finish its step after.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch.absolute())),
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            messages, _ = process.communicate()
        except BaseException:
            if sys.platform == "win32":
                process.kill()
            else:
                with suppress(ProcessLookupError):  # A compiler's work is done by its children.
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
    return process.returncode, messages


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _prune(folder: Path) -> None:
    with suppress(OSError):
        for path in folder.glob("*.build"):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
    with suppress(OSError):
        statuses = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
        total = 0
        for place, path in enumerate(sorted(statuses, key=lambda path: -statuses[path].st_mtime)):
            total += statuses[path].st_size
            if place and total > CACHE_BYTES:
                path.unlink()
