"""Autoencoders, which learn to reconstruct normal rows, windows, sounds or pictures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nntrain.data.dataset import prepare
from nntrain.data.folders import FolderSamples, class_of
from nntrain.data.ports import Port, Shape, Signature
from nntrain.data.starter import media
from nntrain.data.starter.columns import Sample
from nntrain.data.starter.draft import Commented, Draft
from nntrain.data.tables.cells import name_key
from nntrain.data.tables.paths import Tables
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.table import FOLDER
from nntrain.errors import DataError, note

_NORMAL_NAMES = ("normal", "ok", "good", "healthy", "nominal", "pass", "false", "no", "0")
_LABEL_NAMES = ("label", "target", "class", "anomaly", "is_anomaly")
_MAX_SIDE = 64
_UNSIZED = Signature((Port("sample", ()),), (Port("score", (), True, task="anomaly"),))


def _choose_normal(draft: Draft, names: Sequence[str], *, guess: bool) -> None:
    """Of the samples' `names`, find the normal class by its name, or `guess` the commonest."""
    normal = draft.goal.normal or [name for name in _NORMAL_NAMES if name in map(str.lower, names)]
    if guess and names and not normal:
        normal = [max(sorted(set(names)), key=names.count)]
    if not normal:
        note("taking all samples as normal; --normal names that class, if there are others")
    elif not draft.goal.normal:
        note(f"taking the class {', '.join(map(repr, normal))} as normal; --normal names another")
    draft.shared["normal"] = list(normal)


def choose_label(
    draft: Draft, reader: TableReader, files: Tables, sample: Sample, stated: Sequence[str]
) -> list[str]:
    """The column that tells anomalies from normal rows. A table need not have one."""
    named = [name for name in reader.names if name_key(name) in _LABEL_NAMES]
    labels = [reader.resolve(name) for name in stated] or named[:1]
    if labels[1:]:
        raise DataError("--anomaly takes one --label, the column that says which rows are normal")
    cells = sample.cells[labels[0]] if labels else files.class_names(FOLDER)
    names = [name_key(cell, case_sensitive=True) for cell in cells if cell.strip()]
    _choose_normal(draft, names, guess=bool(labels))
    draft.shared["label"] = labels
    return labels


def propose_media(draft: Draft) -> None:
    samples = draft.dataset().source.open(replace(_UNSIZED, labels=()), None)
    assert isinstance(samples, FolderSamples)
    folders = [class_of(path, draft.sets["train"]) for path in samples.paths]
    _choose_normal(draft, [name for name in folders if name], guess=False)
    if draft.kind == "audio":
        draft.data = {"duration": media.usual_tenths(samples) / 10, "standardize": "all"}
        _, _, bands = draft.dataset().infer_shapes(_UNSIZED)[0][0]
        draft.layer("sound", type="input", input_shape=Commented("auto", "1:frames:bands"))
        pool = Commented((10, 1), "a tenth of a second; single frames are mostly noise")
        draft.layer("spectra", type="pooling2d", pooling="average", pool_size=pool, stride=(5, 1))
        _dense(draft, 128, 4, Commented(bands, "each spectrum is reconstructed on its own"))
        _finish(draft, "sounds", samples.count, steps=3000, input_layers="copy, spectra")
        return
    channels, *size = draft.dataset().infer_shapes(_UNSIZED)[0][0]
    height, width = (4 * max(1, round(side * min(1, _MAX_SIDE / max(size)) / 4)) for side in size)
    draft.data = {"resize": "stretch", "mean": 0.5, "deviation": 0.25}
    _convolutional(draft, channels, height, width)
    _finish(draft, "pictures", samples.count, steps=1000)


def propose_table(draft: Draft, window: int | None) -> None:
    if window:
        draft.data |= {
            "window": Commented(window, "rows in a sample"),
            "stride": max(1, window // 8),
        }
    dataset = draft.dataset()
    shape: Shape = dataset.infer_shapes(_UNSIZED)[0][0]
    ports = Port("sample", shape), replace(_UNSIZED.labels[0], shape=(1, 1, 1))
    feeds, _ = prepare({"train": dataset}, Signature(ports[:1], ports[1:]), 0)
    draft.layer("sample", type="input", input_shape="auto", flatten=bool(window) or None)
    code = int(np.clip(ports[0].size // 3, 1, 12))
    _dense(draft, 128 if window else 64, code, Commented("auto", "the input's size"))
    _finish(draft, "windows" if window else "rows", feeds["train"].count or 0, steps=3000)


def _dense(draft: Draft, hidden: int, code: int, size: Commented) -> None:
    draft.layer("encoder", type="fully_connected", unit=hidden, activation="relu")
    _bottleneck(draft, code)
    draft.layer("decoder", type="fully_connected", unit=hidden, activation="relu")
    draft.layer("copy", type="fully_connected", unit=size)


def _convolutional(draft: Draft, channels: int, height: int, width: int) -> None:
    draft.layer("picture", type="input", input_shape=f"{channels}:{height}:{width}")
    draft.layer("_conv", type="conv2d", kernel_size=3, padding="same", activation="relu")
    draft.layer("_grow", type="upsample2d", upsample="nearest", kernel_size=2)
    draft.layer("down1:_conv", filters=16, stride=2)
    draft.layer("down2:_conv", filters=16, stride=2, flatten=True)
    _bottleneck(draft, 8)
    draft.layer("decoder", type="fully_connected", unit=height * width, activation="relu")
    draft.layer("planes", type="reshape", target_shape=f"16:{height // 4}:{width // 4}")
    draft.layer("grow2:_grow")
    draft.layer("up2:_conv", filters=16)
    draft.layer("grow1:_grow")
    draft.layer("copy:_conv", filters=channels, activation="none")


def _bottleneck(draft: Draft, size: int) -> None:
    unit = Commented(size, "too wide a code reconstructs anomalies too")
    draft.layer("code", type="fully_connected", unit=unit)


def _finish(draft: Draft, noun: str, count: int, steps: int, **entries: str) -> None:
    draft.title = f"Scores {noun} by how badly it reconstructs them, after learning the normal ones"
    alarms = Commented(0.01, "sets the threshold: the share of normal samples above it")
    draft.layer("anomaly_score", type="reconstruction", **entries, false_alarms=alarms)
    draft.train(count, loss=None, rate=0.003, steps=steps, epochs=(10, 200))
