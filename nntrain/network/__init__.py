"""The description of a model, its wiring, and its lowering to a graph. It opens no file."""

from nntrain.network.description import ROLES, Description
from nntrain.network.network import Network
from nntrain.network.settings import Settings

__all__ = ["ROLES", "Description", "Network", "Settings"]
