"""ResNet, MobileNet, EfficientNet and BERT in plain `torch.nn`, and their export to ONNX."""

import contextlib
import io
import warnings

import torch
from torch import nn


def conv_unit(inputs, outputs, size, stride=1, groups=1, activation=None):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([activation()] if activation else []))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = conv_unit(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = conv_unit(outputs, outputs, 3)
        self.downsample = conv_unit(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet(nn.Module):
    """By default ResNet-18, with the names that timm's weights have."""

    def __init__(self, widths=(64, 128, 256, 512), depth=2, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = conv_unit(3, widths[0], 7, 2)
        self.maxpool, self.stages = nn.MaxPool2d(3, 2, 1), len(widths)
        for n, (inputs, outputs) in enumerate(zip((widths[0], *widths), widths), 1):
            rest = [BasicBlock(outputs, outputs, 1) for _ in range(depth - 1)]
            self.add_module(
                f"layer{n}", nn.Sequential(BasicBlock(inputs, outputs, min(n, 2)), *rest)
            )
        self.global_pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(widths[-1], classes)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        for n in range(1, self.stages + 1):
            x = getattr(self, f"layer{n}")(x)
        return self.fc(self.global_pool(x).flatten(1))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, size, stride, expansion, activation, gate):
        super().__init__()
        wide = inputs * expansion
        self.expand = conv_unit(inputs, wide, 1, activation=activation)
        self.depthwise = conv_unit(wide, wide, size, stride, wide, activation)
        self.excite = gate and nn.Sequential(
            nn.Conv2d(wide, inputs // 4, 1), activation(), nn.Conv2d(inputs // 4, wide, 1), gate()
        )
        self.project = conv_unit(wide, outputs, 1)

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = self.project(y * self.excite(y.mean((2, 3), keepdim=True)) if self.excite else y)
        return x + y if x.shape[1:] == y.shape[1:] else y


# Each stage's expansion, channels, blocks, stride and kernel size.
MOBILENET_V2 = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)]
MOBILENET_V2 += [(6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)]
EFFICIENTNET_B0 = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
EFFICIENTNET_B0 += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]


class MobileNet(nn.Module):
    """MobileNetV2; with hard swish and gates it is V3's kind, with SiLU and gates EfficientNet."""

    def __init__(self, stages, activation=nn.ReLU6, gate=None, ends=(32, 1280), classes=1000):
        super().__init__()
        inputs, last = ends
        blocks = [conv_unit(3, inputs, 3, 2, activation=activation)]
        for expansion, outputs, count, stride, size in stages:
            for step in (stride, *[1] * (count - 1)):
                blocks += [
                    InvertedResidual(inputs, outputs, size, step, expansion, activation, gate)
                ]
                inputs = outputs
        self.features = nn.Sequential(*blocks, conv_unit(inputs, last, 1, activation=activation))
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(last, classes))

    def forward(self, x):
        x = nn.functional.adaptive_avg_pool2d(self.features(x), 1)
        return self.classifier(x.view(x.size(0), -1))


class EncoderLayer(nn.Module):
    def __init__(self, width, heads, fused):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x, mask):
        q, k, v = (
            part(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        if self.fused:
            y = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None] > 0)
        else:
            hidden = (1.0 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
            y = (q @ k.transpose(2, 3) / q.shape[-1] ** 0.5 + hidden).softmax(-1) @ v
        x = self.norm1(x + self.mix(y.transpose(1, 2).reshape(x.shape)))
        return self.norm2(x + self.down(nn.functional.gelu(self.up(x))))


class Bert(nn.Module):
    """One layer with attention written out, one with PyTorch's own, and a classifier."""

    def __init__(self, words=50, width=16, heads=2, length=12, classes=3):
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(length, width)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width, heads, fused) for fused in (False, True))
        self.pooler, self.classifier = nn.Linear(width, width), nn.Linear(width, classes)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.positions(torch.arange(ids.shape[1])[None]))
        for layer in self.layers:
            x = layer(x, mask)
        return self.classifier(self.pooler(x[:, 0]).tanh())


def calibrated(model, x):
    """In eval mode, with the statistics of `x`, which keep untrained outputs near 1."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.normal_(module.bias, 0.3, 0.3)
    with torch.no_grad():
        model.train()(x)
    return model.eval()


def export(model, inputs, path, dynamo, free=(0,), **options):
    """`inputs` is a dict by name; `free` lists the axes whose sizes the file leaves open."""
    axes = {axis: f"axis{axis}" for axis in free}
    if free and dynamo:
        options["dynamic_shapes"] = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)] * len(inputs)
    elif free:
        options["dynamic_axes"] = dict.fromkeys(inputs, axes)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["output"],
            dynamo=dynamo,
            **options,
        )
    return path
