"""The code that the importers of all foreign formats share.

A format's package implements `Importer`: it parses the file, and has a table of operators. Each
entry reads a `ForeignNode` and adds layers to a `Builder` through `ops` and `folding`.
"""

from nntrain.interop.importing import ops
from nntrain.interop.importing.builder import Builder
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.importing.options import ImportOptions
from nntrain.interop.importing.reading import Importer, read
from nntrain.interop.importing.tensors import Const, Operand, Part, Tensor
from nntrain.interop.importing.writing import Tuned, write_back
