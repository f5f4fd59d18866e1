"""Write out a first model, which learns handwritten digits and needs the extra `digits`.

Then train it:

  nntrain example
  nntrain train digits.ini
"""

import argparse
from pathlib import Path

from nntrain import formats
from nntrain.errors import FormatError, Origin, note

_DIGITS = Path(__file__).parents[2] / "examples" / "digits.ini"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, default="digits.ini", metavar="FILE", help="by default, digits.ini"
    )


def run(options: argparse.Namespace) -> None:
    if options.output.exists():
        raise FormatError("it exists; name another file with --output", Origin(str(options.output)))
    with formats.replacing(options.output) as temporary:
        temporary.write_bytes(_DIGITS.read_bytes())
    note(f"wrote {options.output}")
