"""More workloads, each written once as a chain of layers and built for both frameworks."""

from pathlib import Path

from workloads import CLASSES, Workload, write_records

EXTRAS = {
    "lenet": Workload((3, 32, 32), 50, 20),
    "gru": Workload((100, 12), 32, 10),
    "mlp_deep": Workload((100,), 256, 50),
}
# The last layer, which gives the classes, is the same for all and is left out here.
LAYERS = {
    "lenet": [*[("conv", 20, 5), ("relu",), ("pool",)] * 2, ("flatten",), ("dense", 100)],
    "gru": [("gru", 96)],
    "mlp_deep": [("dense", 200)] * 6,
}


def _properties(kind, *sizes):
    return {
        "conv": "type = conv2d | filters = {} | kernel_size = {}",
        "relu": "type = activation | activation = relu",
        "pool": "type = pooling2d | pooling = max | pool_size = 2 | stride = 2",
        "flatten": "type = flatten",
        "dense": "type = fully_connected | unit = {} | activation = relu",
        "gru": "type = gru | unit = {}",
    }[kind].format(*sizes) + (
        f" | padding = {sizes[1] // 2} | disable_bias = true" if kind == "conv" else ""
    )


def prepare(name: str, folder: Path) -> Path:
    """Write a workload's records and INI file."""
    workload = EXTRAS[name]
    write_records(folder / f"{name}.dat", workload)
    sections = {
        "Model": f"epochs = 3 | batch_size = {workload.batch} | loss = cross",
        "Optimizer": "type = adam",
        "train_set": f"type = file | path = {name}.dat",
        "x": f"type = input | input_shape = {':'.join(map(str, workload.shape))}",
        **{f"{layer[0]}{n}": _properties(*layer) for n, layer in enumerate(LAYERS[name])},
        "classes": f"type = fully_connected | unit = {CLASSES} | activation = softmax",
    }
    path = folder / f"{name}.ini"
    path.write_text("".join(f"[{section}]\n{text}\n" for section, text in sections.items()))
    return path


def torch_layers(name: str) -> list:
    from torch import nn
    from torch_peer import LastStep

    makers = {
        "conv": lambda n, k: [nn.LazyConv2d(n, k, padding=k // 2, bias=False)],
        "relu": lambda: [nn.ReLU(True)],
        "pool": lambda: [nn.MaxPool2d(2)],
        "flatten": lambda: [nn.Flatten()],
        "dense": lambda n: [nn.LazyLinear(n), nn.ReLU(True)],
        "gru": lambda n: [nn.GRU(EXTRAS[name].shape[-1], n, batch_first=True), LastStep()],
    }
    modules = [module for kind, *sizes in LAYERS[name] for module in makers[kind](*sizes)]
    return [*modules, nn.LazyLinear(CLASSES)]
