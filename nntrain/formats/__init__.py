"""Files, to and from a description with named arrays."""

from nntrain.formats.atomic import check_writable, replacing
from nntrain.formats.contents import Contents, Progress
from nntrain.formats.files import (
    format_of,
    is_foreign,
    original_for,
    read_foreign,
    read_model,
    read_weights,
    write,
)

__all__ = [
    "Contents",
    "Progress",
    "check_writable",
    "format_of",
    "is_foreign",
    "original_for",
    "read_foreign",
    "read_model",
    "read_weights",
    "replacing",
    "write",
]
