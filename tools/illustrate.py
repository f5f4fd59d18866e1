"""Make the summary and the plot that the README and the docs show, by running nntrain.

python tools/illustrate.py

The summary goes into the fenced block after each line `<!-- summary -->`.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODEL = ["models/fashion_mnist.ini", "--set", "Model.threads=2"]
PAGES = ["README.md", "docs/how-to/inspecting.md"]
PLOT = "docs/internals/memory.svg"


def nntrain(*arguments: str) -> str:
    command = [sys.executable, "-m", "nntrain", *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def main() -> None:
    nntrain("plot", "memory", *MODEL, "--output", PLOT)
    summary = nntrain("summary", *MODEL)
    for page in PAGES:
        before = (ROOT / page).read_text(encoding="utf-8")
        block = r"(?s)(<!-- summary -->\n```text\n).*?(?=```)"
        after, count = re.subn(block, lambda match: match[1] + summary, before)
        (ROOT / page).write_text(after, encoding="utf-8")
        print(f"{page}: {count} summary block(s)")


if __name__ == "__main__":
    main()
