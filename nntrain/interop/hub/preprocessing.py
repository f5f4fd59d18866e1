"""The tokenizer, the picture settings and the class names that come with a checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.data import Port, Preprocessing, Signature
from nntrain.data.images import ImageDecoder
from nntrain.data.preprocessing import Coding
from nntrain.data.scaling import Scaling
from nntrain.data.tables.features import Column
from nntrain.data.tables.layout import Layout
from nntrain.data.tokens import TextDecoder, read_template
from nntrain.errors import note
from nntrain.formats.atomic import replacing
from nntrain.interop.hub.folder import CONFIG, TEMPLATE, read_json
from nntrain.interop.hub.tokenizer import tokenizer_of

_BICUBIC = 3  # Pillow's number for the filter.
_UNCROPPED_FROM = 384  # From this size on, transformers ignores `crop_pct`.


def preprocessing_of(folder: Path, signature: Signature) -> Preprocessing:
    """A text model reads a table's columns `text` and `label`."""
    config, port = read_json(folder / CONFIG), signature.inputs[0]
    classes = _classes(config, signature.labels[0]) if signature.labels else None
    labels = (Coding(classes=classes),) if classes else ()
    if not port.categorical:
        settings = _picture_settings(folder, config)
        if not settings:
            note(f"{folder} has no picture settings, so its input is taken as it is given")
            return Preprocessing(label_codings=labels)
        return Preprocessing((Coding(_scaling(settings, port)),), labels, _decoder(settings))
    if not (description := tokenizer_of(folder)):
        note(f"{folder} has no tokenizer.json, so it takes token numbers and no text")
        return Preprocessing(label_codings=labels)
    tokenizer = json.dumps(description, ensure_ascii=False, separators=(",", ":"))
    text = Column(name="text", kind="text", form="tokens", length=port.size)
    label = Column(name="label", kind="category" if classes else "number")
    layout = Layout(
        inputs=((text,),), labels=((label,),) * len(signature.labels), tokenizer=tokenizer
    )
    return Preprocessing(label_codings=labels, decoder=layout)


def for_generating(learned: Preprocessing, folder: Path) -> Preprocessing:
    """Add the tokens that end a language model's texts, and its template."""
    if not isinstance(layout := learned.decoder, Layout):
        return learned
    stated = (read_json(folder / x).get("eos_token_id") for x in ("generation_config.json", CONFIG))
    ends = np.array(next((x for x in stated if x is not None), []), int).ravel().tolist()
    decoder = TextDecoder(inputs=layout.inputs, tokenizer=layout.tokenizer, ends=tuple(ends))
    return with_template(Preprocessing(decoder=decoder), folder)


def with_template(learned: Preprocessing, folder: Path) -> Preprocessing:
    """Take the prompts' template from a checkpoint's or an adapter's folder, if it has one."""
    if not (isinstance(learned.decoder, TextDecoder) and (folder / TEMPLATE).exists()):
        return learned
    return replace(
        learned, decoder=replace(learned.decoder, template=read_template(folder / TEMPLATE))
    )


def write_template(folder: Path, learned: Preprocessing | None) -> None:
    if learned and isinstance(learned.decoder, TextDecoder) and learned.decoder.template:
        with replacing(folder / TEMPLATE) as temporary:
            temporary.write_text(learned.decoder.template, "utf-8")
    else:
        (folder / TEMPLATE).unlink(missing_ok=True)


def for_new_data(learned: Preprocessing) -> Preprocessing:
    """Leave the classes, and the names of a table's columns, to the training data."""
    if isinstance(learned.decoder, Layout) and not isinstance(learned.decoder, TextDecoder):
        return Preprocessing(decoder=Layout(tokenizer=learned.decoder.tokenizer))
    return learned.for_new_labels()


def _classes(config: Mapping[str, Any], label: Port) -> tuple[str, ...] | None:
    names = config.get("id2label") or config.get("label_names") or ()
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    if config.get("problem_type") == "multi_label_classification":
        return None
    return tuple(map(str, names)) if label.categorical and len(names) == label.size > 1 else None


def picture_size(folder: Path) -> str | None:
    """The `height:width` that a checkpoint's pictures are brought to, if it says."""
    settings = _picture_settings(folder, read_json(folder / CONFIG))
    size = settings.get("crop_size" if settings.get("do_center_crop") else "size")
    return size and "{}:{}".format(*_sides(size))


def _picture_settings(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in the words of `transformers`, into which timm's are translated."""
    if not (timm := config.get("pretrained_cfg")):
        return read_json(folder / "preprocessor_config.json")
    return {
        "size": timm["input_size"][1:],
        "image_mean": timm["mean"],
        "image_std": timm["std"],
        "resample": _BICUBIC if timm.get("interpolation") == "bicubic" else None,
        "central": timm.get("crop_pct", 0.875),
        "library": "timm",
        "stretch": timm.get("crop_mode") == "squash",
    }


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _scaling(settings: Mapping[str, Any], port: Port) -> Scaling:
    scale = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    mean, deviation = settings.get("image_mean", 0.5), settings.get("image_std", 0.5)
    given = (mean, deviation) if settings.get("do_normalize", True) else (0, 1)
    return Scaling(*(np.broadcast_to(x, port.shape[0]).reshape(-1, 1, 1) / scale for x in given))


def _decoder(settings: Mapping[str, Any]) -> ImageDecoder:
    size, central = settings.get("size", 224), settings.get("central")
    if settings.get("do_center_crop"):
        central = _sides(settings["crop_size"])[0] / _sides(size)[0]
    elif settings.get("crop_pct") and _sides(size)[0] < _UNCROPPED_FROM:
        central = settings["crop_pct"]
    return ImageDecoder(
        resize="crop" if central and not settings.get("stretch") else "stretch",
        central=min(float(central or 1), 1.0),
        bicubic=settings.get("resample") == _BICUBIC,
        library=settings.get("library", "transformers"),
    )
