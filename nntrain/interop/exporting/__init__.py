"""What all writers of inference files share."""

from nntrain.interop.exporting.listing import list_operators
from nntrain.interop.exporting.operators import Boundary, Listing, Operator, Tensor
from nntrain.interop.exporting.simplify import simplified

__all__ = ["Boundary", "Listing", "Operator", "Tensor", "list_operators", "simplified"]
