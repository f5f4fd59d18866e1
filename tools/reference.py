"""Write docs/reference/keys/ from the registries and their docstrings: python tools/reference.py"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main():
    sys.path.insert(0, str(ROOT))
    from nntrain.report.reference import pages

    folder = ROOT / "docs" / "reference" / "keys"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
        print(f"wrote docs/reference/keys/{name}")


if __name__ == "__main__":
    main()
