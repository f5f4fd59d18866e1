"""Run the native kernels' tests with each compiler, vector width, sanitizer and system.

The targets are those of tests/backends/targets.py. They need x86-64 Linux with gcc, the extra
`native`, and Debian's qemu-user and gcc-aarch64-linux-gnu. Zig's first build for a system takes
minutes. Tests of code that cannot run here compile it, and then count as skipped. Other arguments
go to pytest, such as `-k conv`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from backends.targets import TARGETS  # noqa: E402

FILES = [f"tests/backends/test_native_{name}.py" for name in ("targets", "maths", "kernels")]


def passes(name: str, thorough: bool, arguments: list[str]) -> bool:
    print(f"\n{name}", flush=True)
    if missing := TARGETS[name].missing():
        print(f"{missing} is not installed")
        return False
    variables = {"NNTRAIN_TARGET": name, "NNTRAIN_THOROUGH": "1" * thorough}
    line = [sys.executable, "-m", "pytest", "-q", "--tb=short", *FILES, *arguments]
    return not subprocess.run(line, cwd=ROOT, env=os.environ | variables).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--thorough", action="store_true", help="all samples, and many more shapes")
    options, arguments = parser.parse_known_args()
    if failed := [x for x in options.targets if not passes(x, options.thorough, arguments)]:
        raise SystemExit(f"\nFailed: {', '.join(failed)}")
    print("\nAll targets passed")


if __name__ == "__main__":
    main()
