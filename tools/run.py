"""Run nntrain or its checks from a fresh clone, setting up a virtual environment on first use.

python3 tools/run.py nntrain train models/digits.ini
python3 tools/run.py test [PYTEST ARGUMENTS]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def python(*arguments: str, cwd: Path | None = None) -> None:
    if status := subprocess.call([PYTHON, *arguments], cwd=cwd):
        raise SystemExit(status)


def install(extra: str) -> None:
    """Install the project with an extra, unless that was done for today's setup.cfg."""
    stamp, wanted = ENVIRONMENT / f"{extra}.installed", (ROOT / "setup.cfg").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing nntrain[{extra}] into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = "-m", "pip", "install", "-qq", "--no-compile"
    python(*pip, "--upgrade", "pip")  # The pip of Python 3.11 takes half as long again.
    python(*pip, "--editable", f".[{extra}]", cwd=ROOT)
    stamp.write_bytes(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("nntrain needs Python 3.11 or later")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Modules are compiled at their first use.
    command, *arguments = sys.argv[1:] or [""]
    if command == "nntrain":
        install("digits")
        python("-m", "nntrain", *arguments)
    elif command == "test":
        install("dev")
        python("-m", "ruff", "check", cwd=ROOT)
        python("-m", "ruff", "format", "--check", cwd=ROOT)
        python("-m", "mypy", cwd=ROOT)
        python(
            "-m", "pytest", "-q", "--numprocesses=auto", "--dist=worksteal", *arguments, cwd=ROOT
        )
    else:
        raise SystemExit(__doc__)


if __name__ == "__main__":
    main()
