"""A small U-Net for pictures with masks."""

from pathlib import Path

from nntrain.data.masks import MaskedImages
from nntrain.data.ports import format_list
from nntrain.data.starter.draft import Commented, Draft, unsized_signature
from nntrain.errors import note

_MAX_SIDE = 96
_FILTERS = (16, 32, 64)
_USUAL_IGNORED = 255


def propose(draft: Draft, masks: Path) -> None:
    for role, path in draft.sets.items():
        draft.paths[role] = {"masks": masks / path.name if (masks / path.name).is_dir() else masks}
    draft.kind, unsized = "segmentation", unsized_signature(classes=True)
    samples = draft.dataset().source.open(unsized, None)
    assert isinstance(samples, MaskedImages)
    rows = range(samples.count)
    classes, (*others, last) = samples.classes_of(rows), samples.values
    # Beside class numbers that count from 0, the value 255 marks borders and unlabelled pixels.
    if last == _USUAL_IGNORED and others[1:] and others[-1] < 2 * len(others):
        note(f"ignoring the masks' value {last}; remove ignore_value if it is a class")
        draft.data["ignore_value"], classes = last, classes[:-1]
    if samples.count < 2:
        draft.validation_share = None
    draft.title = f"Gives each pixel one of {len(classes)} classes: {format_list(classes, 6)}"
    draft.metrics = "iou, dice"
    channels, *size = samples.infer_shapes(rows, unsized)[0][0]
    shrink, unit = min(1, _MAX_SIDE / max(size)), 2 ** len(_FILTERS)
    height, width = (unit * max(1, round(side * shrink / unit)) for side in size)
    draft.data |= {
        "shift": Commented(min(height, width) // 14, "moves pictures and masks at random"),
        "flip": Commented(False, "true helps where a mirror image has the same classes"),
        "mean": 0.5,
        "deviation": 0.25,
    }
    shape = Commented(f"{channels}:{height}:{width}", f"stretched to this; multiples of {unit}")
    draft.layer("picture", type="input", input_shape=shape)
    _u_net(draft)
    draft.train(samples.count, loss=None, rate=0.01, steps=400, epochs=(10, 150))


def _u_net(draft: Draft) -> None:
    draft.layer("_conv", type="conv2d", kernel_size=3, padding="same", disable_bias=True)
    draft.layer("_norm", type="batch_normalization", momentum=0.9, activation="relu")
    draft.layer("_pool", type="pooling2d", pooling="max", pool_size=2, stride=2)
    draft.layer("_grow", type="upsample2d", upsample="nearest", kernel_size=2)

    def convolve(name: str, filters: int) -> None:
        draft.layer(f"{name}_conv:_conv", filters=filters)
        draft.layer(f"{name}:_norm")

    levels = list(enumerate(_FILTERS, 1))
    for level, filters in levels:
        convolve(f"down{level}", filters)
        draft.layer(f"pool{level}:_pool")
    convolve("bottom", _FILTERS[-1])
    for level, filters in reversed(levels):
        draft.layer(f"grow{level}:_grow")
        draft.layer(f"skip{level}", type="concat", input_layers=f"grow{level}, down{level}", axis=1)
        convolve(f"up{level}", max(filters // 2, _FILTERS[0]))
    draft.layer("pixels", type="permute", direction=Commented("2,3,1", "height:width:channels"))
    draft.layer("logits", type="fully_connected", unit=Commented("auto", "one for each class"))
    draft.layer("mask", type="cross_dice")
