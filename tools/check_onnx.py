"""Compare full-sized imported networks with ONNX Runtime, before and after a step of training.

    python tools/check_onnx.py [resnet18] [mobilenet_v2] [mobilenet_v3] [efficientnet_b0] [minilm]

The convolutional ones go through both of PyTorch's exporters. It downloads timm/resnet18.a1_in1k
and Xenova/all-MiniLM-L6-v2, and needs the `dev` extra and huggingface_hub.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

import nntrain

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import torch_models as models
from onnx_graphs import run

TOLERANCE = 1e-4
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A man is playing a guitar on the stairs of the old town hall.", "Rain again."]


def resnet18() -> nn.Module:
    network = models.ResNet()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network


def seeded(*arguments: object) -> nn.Module:
    return models.calibrated(models.MobileNet(*arguments), torch.randn(4, 3, 224, 224))


CLASSIFIERS = {
    "resnet18": resnet18,
    "mobilenet_v2": lambda: seeded(models.MOBILENET_V2),
    "mobilenet_v3": lambda: seeded(models.MOBILENET_V2, nn.Hardswish, nn.Hardsigmoid),
    "efficientnet_b0": lambda: seeded(models.EFFICIENTNET_B0, nn.SiLU, nn.Sigmoid),
}


def compare(title: str, path: Path, inputs: tuple[np.ndarray, ...], folder: Path) -> bool:
    model = nntrain.import_model(
        path,
        loss="mse",
        batch_size=len(inputs[0]),
        input_shape=inputs[0].shape[1:],
        overrides=["Optimizer.learning_rate=1e-5"],
    )

    def difference(file: Path) -> tuple[np.ndarray, float]:
        theirs = run(file, *inputs)
        return theirs, float(np.abs(model.predict(inputs).reshape(theirs.shape) - theirs).max())

    before, imported = difference(path)
    nntrain.Session(model, train_mode=True).step(inputs, np.zeros_like(before))
    model.save(folder / "tuned.onnx")
    after, written = difference(folder / "tuned.onnx")
    print(
        f"{title:32} outputs up to {np.abs(before).max():5.2f}  imported {imported:.1e}  "
        f"written back {written:.1e}  (the step moved them by {np.abs(after - before).max():.1e})",
        flush=True,
    )
    return max(imported, written) <= TOLERANCE


def check(name: str, folder: Path) -> list[bool]:
    if name == "minilm":
        tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
        ids = np.array([[*tokenizer.encode(text).ids, *[0] * 128][:128] for text in SENTENCES])
        inputs = ids, np.sign(ids), np.zeros_like(ids)  # Padding has the number 0.
        return [compare(name, Path(hf_hub_download(MINILM, "onnx/model.onnx")), inputs, folder)]
    torch.manual_seed(0)
    network, x, results = CLASSIFIERS[name](), torch.randn(2, 3, 224, 224), []
    for exporter in ("torchscript", "dynamo"):
        path = models.export(network, {"x": x}, folder / f"{exporter}.onnx", exporter == "dynamo")
        results.append(compare(f"{name}, {exporter}", path, (x.numpy(),), folder))
    return results


def main(names: list[str]) -> int:
    if not set(names) <= {*CLASSIFIERS, "minilm"}:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        results = [
            ok for name in names or [*CLASSIFIERS, "minilm"] for ok in check(name, Path(folder))
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
