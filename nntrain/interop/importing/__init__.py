"""What the importers of all foreign formats share, so that each is only a table of operators.

A format's package is an `Importer`. Its `build` hands the file's operators to `ops`, which appends
layers to a `Builder`; all that a user can ask of an import is applied here, once.
"""

from nntrain.interop.importing import ops
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.options import ImportOptions
from nntrain.interop.importing.reading import Importer, read
from nntrain.interop.importing.tensors import Const, Operand, Part, Tensor
from nntrain.interop.importing.writing import Tuned, write_back

__all__ = [
    "Builder",
    "Const",
    "ImportOptions",
    "Importer",
    "Operand",
    "Part",
    "Tensor",
    "Tuned",
    "UnsupportedError",
    "ops",
    "read",
    "write_back",
]
