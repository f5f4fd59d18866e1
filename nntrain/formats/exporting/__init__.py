"""What all writers of inference files share."""

from nntrain.formats.exporting.listing import list_operators
from nntrain.formats.exporting.operators import Boundary, Listing, Operator, Tensor
from nntrain.formats.exporting.simplify import simplified

__all__ = ["Boundary", "Listing", "Operator", "Tensor", "list_operators", "simplified"]
