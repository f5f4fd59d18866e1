"""Type names from old NNTrainer files, its C++ plug-ins and other tools, and what replaces each."""

from nntrain.layers.activations import Activation
from nntrain.layers.base import layers

_RENAMED = {
    "input": ["inputlayer"],
    "multiout": ["output"],
    "fully_connected": ["fullyconnectedlayer", "outputlayer", "dense", "linear", "fc"],
    "batch_normalization": ["batchnormalizationlayer", "batchnorm", "batchnorm2d", "batch_norm"],
    "layer_normalization": ["layernorm", "layer_norm"],
    "rms_normalization": ["rmsnorm", "rms_norm"],
    "pooling2d": ["maxpool", "maxpool2d", "maxpooling2d", "avgpool2d"],
    "permute": ["transpose"],
    "weight": ["tensor"],
}
_PLUGINS = {"custom_pow": "pow", "mae_loss": "mae"}

layers.retired |= {
    **{old: f"write 'type = {new}'" for new, olds in _RENAMED.items() for old in olds},
    **{
        old: f"it is a C++ plug-in of NNTrainer; write 'type = {new}', or register your own layer"
        for old, new in _PLUGINS.items()
    },
    **{name: f"write 'type = activation' and 'activation = {name}'" for name in Activation},
    **{
        f"backbone_{runtime}": "write 'backbone = FILE' in place of type and model_path"
        for runtime in ("tflite", "nnstreamer")
    },
    "cross": "write 'loss = cross' in [Model], or 'type = cross_softmax' or cross_sigmoid",
    "swiglu": "use a 'multiply' of two layers, the first with 'activation = swish'",
    "time_dist": "write the inner layer's type, and add 'distribute = true'",
}
