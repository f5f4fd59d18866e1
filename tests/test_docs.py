"""The examples of README.md and the manual run, each page from top to bottom.

- A `python` block runs, as does the code in `<!-- setup ... -->`. A page has one set of variables.
- In an `sh` block, each `nntrain` command runs. Its status is 0, or N after `# exits N`.
- A block whose first line is a comment with only a file's name becomes that file.
- `<!-- not run: REASON -->` before a block leaves it out.
"""

import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

from nntrain.cli import main
from nntrain.data import sources
from nntrain.layers import layers
from nntrain.optim import optimizers, schedulers

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*/*.md"))]
BLOCK = re.compile(
    r"^(?P<skipped><!-- not run: .*?-->\s*)?^```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"|^<!-- setup\n(?P<setup>.*?)^-->$",
    re.MULTILINE | re.DOTALL,
)
FILE_NAME = re.compile(r"# ([\w/-]+\.\w+)\n")


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("nntrain "):
            expected = re.search(r"# exits (\d+)", line)
            try:
                status = main(shlex.split(line, comments=True)[1:])
            except SystemExit as end:
                status = end.code
            assert status == (int(expected[1]) if expected else 0), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, monkeypatch):
    for registry in (layers, optimizers, schedulers, sources):  # A page may register types.
        monkeypatch.setattr(registry, "_classes", dict(registry))
    shutil.copytree(ROOT / "models", "models")
    text, module = page.read_text(encoding="utf-8"), types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.syspath_prepend(Path.cwd())
    for block in BLOCK.finditer(text):
        group = "setup" if block["setup"] else "code"
        code = block[group]
        if block["skipped"]:
            continue
        if group == "code" and (named := FILE_NAME.match(code)):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            content = code[named.end() :] if block["language"] == "csv" else code
            Path(named[1]).write_text(content, encoding="utf-8")
        elif group == "setup" or block["language"] == "python":
            above = "\n" * text.count(
                "\n", 0, block.start(group)
            )  # Tracebacks show the page's line.
            exec(compile(above + code, page, "exec"), vars(module))
        elif block["language"] == "sh":
            run_commands(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
