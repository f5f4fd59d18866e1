"""The workloads in PyTorch, tuned as its users would: channels last, and a fused optimizer."""

import time
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import nn
from workloads import CLASSES, VOCABULARY, Workload, read_records


def conv_bn(inputs: int, filters: int, size: int, stride: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        stride = 1 if inputs == filters else 2
        self.main = nn.Sequential(
            conv_bn(inputs, filters, 3, stride), nn.ReLU(True), conv_bn(filters, filters, 3, 1)
        )
        self.short = nn.Identity() if stride == 1 else conv_bn(inputs, filters, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x).add_(self.short(x)).relu_()


class LastStep(nn.Module):
    def forward(self, result: tuple) -> torch.Tensor:
        return result[0][:, -1]


def dense(*sizes: int) -> list[nn.Module]:
    return [m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.ReLU(True))][:-1]


def layers(name: str) -> list[nn.Module]:
    match name:
        case "mlp_small":
            return dense(784, 128, CLASSES)
        case "mlp_wide":
            return dense(784, 512, 512, CLASSES)
        case "convnet":
            stages = [
                m
                for a, b in ((1, 32), (32, 64))
                for m in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2))
            ]
            return [*stages, nn.Flatten(), *dense(3136, 128, CLASSES)]
        case "resnet18":
            widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
            blocks = [Block(a, b) for a, b in pairwise(widths)]
            head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dense(512, CLASSES)]
            return [conv_bn(3, 64, 3, 1), nn.ReLU(True), *blocks, *head]
        case "lstm":
            return [nn.LSTM(64, 256, batch_first=True), LastStep(), *dense(256, CLASSES)]
        case "transformer":
            blocks = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in "12"]
            return [nn.Linear(128, 128), *blocks, nn.Flatten(), *dense(64 * 128, CLASSES)]
        case "mobile":
            convs = [conv_bn(3, 32, 3, 2)]
            for (a, b), stride in zip(pairwise([32, 64, 128, 128, 256, 256]), [1, 2, 1, 2, 1]):
                convs += [conv_bn(a, a, 3, stride, a), conv_bn(a, b, 1, 1)]
            head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dense(256, CLASSES)]
            return [*(m for conv in convs for m in (conv, nn.ReLU(True))), *head]
        case "embedding":
            return [nn.Embedding(VOCABULARY, 64), nn.Flatten(), *dense(32 * 64, 128, CLASSES)]
    raise SystemExit(f"no workload {name}")


def epochs(
    model: nn.Sequential, workload: Workload, path: str, compiled: bool = False
) -> Iterator[float]:
    """Train on a file of records, and yield the seconds that each epoch took."""
    shape, batch, steps = workload
    torch.set_flush_denormal(True)  # As the other contestants do.
    inputs, labels = map(torch.from_numpy, read_records(path, workload))
    if isinstance(model[0], nn.Embedding):
        inputs = inputs.long()
    images = len(shape) == 3
    if images:
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss) if compiled else loss
    while True:
        start = time.perf_counter()
        for rows in torch.randperm(len(inputs)).view(steps, batch):
            x = inputs[rows]
            if images:
                x = x.to(memory_format=torch.channels_last)
            optimizer.zero_grad()
            forward(x, labels[rows]).backward()
            optimizer.step()
        yield time.perf_counter() - start
