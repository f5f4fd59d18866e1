"""The errors that importing raises about a file."""

from nntrain.errors import FormatError


class UnsupportedError(FormatError):
    """A node uses a form of its operator that no layer implements, such as 3-D convolution.

    The message names only that form. `Builder.node` makes a whole sentence of it.
    """


class AcrossSamplesError(UnsupportedError):
    """A node combines different samples, if the batch is the axis that the importer took it for."""

    def __init__(self, message: str = "an operation across the samples of a batch") -> None:
        super().__init__(message)


def corrupt(problem: str) -> FormatError:
    return FormatError(f"it is cut short or corrupt: {problem}; use another copy")
