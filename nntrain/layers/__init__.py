"""The layer types, with a file for each family. The registry imports a family when it is needed."""

from nntrain.layers.activations import Activation
from nntrain.layers.base import Connection, Layer, Weighted, layers
from nntrain.layers.initializers import Initializer
from nntrain.layers.losses import Loss
from nntrain.layers.scope import Scope, Trace, WeightInfo
