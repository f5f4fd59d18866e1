"""Checks a model's description, connects its layers and lowers them to a graph. No file I/O."""

from nntrain.network.description import ROLES, Description
from nntrain.network.network import Network
from nntrain.network.settings import Settings
