"""What tells that the source of some kernels is unchanged, in far less time than writing it."""

import functools
import io
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.graph import Function, Value


def fingerprint(*things: object) -> bytes:
    """It differs if any field of these does, however deep, or if the generator has changed."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.fast = True  # Otherwise, equal objects would differ from identical ones.
    pickler.dump((_installation(), things))
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def persistent_id(self, thing: Any) -> object:
        """Ufuncs go by name, as their C forms do. A function goes without its layers' names."""
        if isinstance(thing, np.ufunc | np.dtype):
            return str(thing)
        if not isinstance(thing, Function):
            return None
        values = [*thing.arguments, *(y for node in thing.nodes for y in node.outputs)]
        numbers: dict[Value, int] = {x: n for n, x in enumerate(values)}
        nodes = [(node.op, [numbers[x] for x in node.inputs]) for node in thing.nodes]
        return [x.spec for x in values], nodes, [numbers[y] for y in thing.results]


@functools.cache
def _installation() -> list[object]:
    """The files that decide how a kernel is written. A version number would miss an edit."""
    root = Path(__file__).parents[2]
    patterns = "backends/*.py", "backends/c/*.py", "graph/*.py", "ops/*.py"
    paths = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return [np.__version__, *(zlib.crc32(path.read_bytes()) for path in paths)]
