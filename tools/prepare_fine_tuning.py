"""Make the files of docs/tutorials/fine-tuning.md: resnet18.onnx, and Fashion-MNIST as PNG files.

    python tools/prepare_fine_tuning.py FOLDER [FASHION_MNIST_FOLDER]

It downloads timm/resnet18.a1_in1k, and needs the `dev` extra and huggingface_hub. The pictures are
Zalando Research's, by default from Debian's package dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from check_onnx import models, resnet18
from PIL import Image

CLASSES = ("top", "trouser", "pullover", "dress", "coat")
CLASSES += ("sandal", "shirt", "sneaker", "bag", "boot")


def write_pictures(source: Path, part: str, count: int, folder: Path) -> None:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=header)

    pictures = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    for number, label in enumerate(read(f"{part}-labels-idx1-ubyte.gz", 8)[:count]):
        (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[number]).save(folder / CLASSES[label] / f"{number}.png")


def main(folder: Path, source: Path = Path("/usr/share/datasets/fashion-mnist")) -> None:
    write_pictures(source, "train", 2000, folder / "pictures" / "train")
    write_pictures(source, "t10k", 1000, folder / "pictures" / "test")
    inputs = {"image": torch.zeros(2, 3, 224, 224)}
    models.export(resnet18(), inputs, folder / "resnet18.onnx", dynamo=False)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
