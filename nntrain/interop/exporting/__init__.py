"""What the exporters of all formats share: a model lowered to a list of plain operators."""

from nntrain.interop.exporting.listing import list_operators
from nntrain.interop.exporting.operators import Listing, Operator, Tensor
from nntrain.interop.exporting.simplify import simplified
