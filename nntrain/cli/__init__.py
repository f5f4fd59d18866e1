"""The `nntrain` command, which parses its arguments, calls the API and prints."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status. All is imported here, where Ctrl-C can be caught."""
    try:
        from nntrain.cli.entry import run

        return run(sys.argv[1:] if arguments is None else arguments)
    except BaseException as error:
        # An import or a class definition that is interrupted may raise an error of its own.
        if not any(isinstance(each, KeyboardInterrupt) for each in (error, error.__context__)):
            raise
        print("interrupted", file=sys.stderr)
        return 130
