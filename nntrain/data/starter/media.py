"""Small convolutional networks for a folder of pictures or of sounds."""

import math

import numpy as np

from nntrain.data import audio
from nntrain.data.folders import FolderSamples
from nntrain.data.ports import format_list
from nntrain.data.starter import pretrained
from nntrain.data.starter.draft import Commented, Draft, unsized_signature
from nntrain.data.starter.groups import suggest_group
from nntrain.errors import DataError

_MAX_SIDE = 64
_FILTERS = (16, 32, 64, 128)


def propose_images(draft: Draft) -> None:
    samples = _open(draft, "pictures")
    if draft.backbone:
        pretrained.propose_images(draft, samples.count)
        return
    channels, *size = draft.dataset().infer_shapes(unsized_signature(classes=True))[0][0]
    height, width = (max(4, round(side * min(1, _MAX_SIDE / max(size)))) for side in size)
    draft.data |= {
        "shift": Commented(min(height, width) // 14, "moves pictures at random, by pixels"),
        "flip": Commented(False, "true helps where a mirror image has the same class"),
        "mean": 0.5,
        "deviation": 0.25,
    }
    shape = Commented(f"{channels}:{height}:{width}", "pictures are resized and cropped to this")
    draft.layer("picture", type="input", input_shape=shape)
    _stages(draft, height, width)
    draft.layer("features", type="flatten")
    draft.head(classes=True, dropout=0.25)
    draft.train(samples.count, loss="cross", rate=0.002, steps=1500, epochs=(6, 60))


def propose_audio(draft: Draft) -> None:
    samples = _open(draft, "sounds")
    tenths = usual_tenths(samples)
    draft.data |= {
        "duration": Commented(tenths / 10, "seconds; longer files are cut, shorter ones padded"),
        "standardize": "all",
        "shift": Commented((min(tenths, 10), 1), "moves sounds at random in time and pitch"),
    }
    draft.layer("sound", type="input", input_shape=Commented("auto", "1:frames:bands"))
    frames, _ = _stages(draft, tenths * 10, 40, limit=3)
    draft.layer(
        "loudest",
        type="pooling2d",
        pooling="max",
        pool_size=Commented((frames, 1), "over all frames"),
        flatten=True,
    )
    draft.head(classes=True, dropout=0.25)
    draft.train(samples.count, loss="cross", rate=0.002, steps=800, epochs=(8, 60))


def usual_tenths(samples: FolderSamples) -> int:
    """The tenths of a second that few sounds exceed."""
    waves = map(audio.read_wav, samples.paths[:: samples.count // 200 + 1])
    seconds = np.quantile([len(wave) / rate for wave, rate in waves], 0.95)
    return min(max(math.ceil(seconds * 10), 2), 100)


def _open(draft: Draft, noun: str) -> FolderSamples:
    samples = draft.dataset().source.open(unsized_signature(classes=True), None)
    assert isinstance(samples, FolderSamples)
    classes = samples.classes_of(range(samples.count)) or ()
    if len(classes) < 2:
        raise DataError(
            f"{draft.sets['train']} has only the class {classes[0]!r}; give the folder that holds "
            "a folder for each class"
        )
    if samples.count < 2 * len(classes):
        draft.validation_share = None
    suggest_group(draft, samples)
    draft.title = f"Sorts {noun} into {len(classes)} classes: {format_list(classes, 6)}"
    return samples


def _stages(draft: Draft, height: int, width: int, limit: int = 4) -> tuple[int, int]:
    """Add convolution blocks that each halve the height and width, and return the final size."""
    draft.layer("_conv", type="conv2d", kernel_size=3, padding="same", disable_bias=True)
    draft.layer("_norm", type="batch_normalization", momentum=0.9, activation="relu")
    draft.layer("_pool", type="pooling2d", pooling="max", pool_size=2, stride=2)
    stages = min(max(1, int(math.log2(min(height, width) / 3))), limit)
    for number, filters in enumerate(_FILTERS[stages == 1 :][:stages], 1):
        draft.layer(f"conv{number}:_conv", filters=filters)
        draft.layer(f"norm{number}:_norm")
        draft.layer(f"pool{number}:_pool")
    return height >> stages, width >> stages
