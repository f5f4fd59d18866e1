"""Users' names as C: identifiers that are checked or respelled, and strings that are escaped."""

import re
from collections.abc import Container

from nntrain.errors import FormatError

_STANDARD_HEADERS = """assert complex ctype errno features fenv float inttypes limits locale math
setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings time wchar""".split()  # noqa: SIM905


def prefix_of(stem: str) -> str:
    """What all names of the file `stem.c` start with."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", stem):
        better = identifier(stem)
        raise FormatError(
            "its name starts the names of the C functions, so it takes an ASCII letter and then "
            f"letters, digits or _; try {better if better[0].isalpha() else 'model_' + better}.c"
        )
    if stem.lower() in _STANDARD_HEADERS:
        raise FormatError(f"its header would hide C's own <{stem.lower()}.h>; try {stem}_model.c")
    return stem


def identifier(name: str, taken: Container[str] = ()) -> str:
    """In lower case, with `_` for each run of other characters. One that is taken gets a number."""
    word = stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") or "x"
    number = 1
    while word in taken:
        number += 1
        word = f"{stem}_{number}"
    return word


def utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def string_literal(text: str) -> str:
    """Octal escapes end after three digits, and keep out trigraphs and the marks of comments."""
    plain = re.compile(r"[\w .,:+\-()]", re.ASCII).match
    return '"' + "".join(chr(n) if plain(chr(n)) else f"\\{n:03o}" for n in utf8(text)) + '"'
