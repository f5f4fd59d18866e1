"""Pictures with masks, from `new` to the masks that `predict` writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score

import nntrain
from nntrain.data import Port

COLORS = np.array([[0, 0, 0], [0, 255, 0], [255, 0, 0]], np.uint8)
LABEL = [Port("out", (8, 16, 3), True)]
KEYS = {"type": "segmentation", "path": "photos", "masks": "masks"}


def palette(classes):
    image = Image.fromarray(classes)
    image.putpalette(COLORS.tobytes())
    return image


FORMS = {
    "grey": lambda classes: Image.fromarray(classes * 100),
    "16 bits": lambda classes: Image.fromarray(classes.astype(np.uint16) * 1000),
    "palette": palette,
    "colour": lambda classes: Image.fromarray(COLORS[classes]),
    "colour and alpha": lambda classes: Image.fromarray(COLORS[classes]).convert("RGBA"),
}


def write(count=6, form=Image.fromarray, scale=1):
    """Blocks of three classes, each in its own colour."""
    masks = np.random.default_rng(0).integers(3, size=(count, 2, 4), dtype=np.uint8)
    masks = masks.repeat(4 * scale, 1).repeat(4 * scale, 2)
    for folder in ("photos", "masks"):
        Path(folder).mkdir(exist_ok=True)
    for number, mask in enumerate(masks):
        Image.fromarray(COLORS[mask]).save(f"photos/{number}.bmp")
        form(mask).save(f"masks/{number}.png")
    return masks


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_is_read_and_written_in_its_own_form(form, bench, tmp_path):
    from nntrain.data.masks import save_mask

    masks = write(form=FORMS[form], scale=3)
    data = bench((3, 8, 16), LABEL, **KEYS)
    labels = data.read().labels[0]
    np.testing.assert_array_equal(labels.argmax(-1), masks[:, ::3, ::3])
    save_mask(tmp_path / "out.png", data.learned.decoder, Path("photos/0.bmp"), labels[0])
    ours, theirs = Image.open(tmp_path / "out.png"), Image.open("masks/0.png")
    assert (ours.size, ours.mode) == (theirs.size, theirs.mode.removesuffix("A"))
    assert np.mean(np.asarray(ours) == np.asarray(theirs.convert(ours.mode))) > 0.98


def test_masks_move_with_their_pictures(bench):
    write()
    epoch = bench((3, 8, 16), LABEL, **KEYS, flip=True, shift=3, crop=0.5).read()
    red, marked = epoch.inputs[0][:, 0], epoch.labels[0][..., 2]
    assert marked[red > 0.99].all() and not marked[red < 0.01].any()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: Path("masks/3.png").unlink(), "photos/3.bmp has no mask; add masks/3.png"),
        (lambda: Image.new("L", (8, 16)).save("masks/3.png"), "masks/3.png is 8 × 16 pixels"),
        (lambda: Path("masks/3.png").write_text("?"), "cannot read the picture masks/3.png"),
    ],
)
def test_a_bad_mask_is_named(damage, words, run):
    write()
    damage()
    assert words in run("new photos --masks masks", 2).err


def test_training_scores_as_scikit_learn_does_and_predicts_masks(run):
    masks = write(12)
    masks[:, :, 0] = 255
    for number, mask in enumerate(masks):
        Path(f"masks/{number}.png").unlink()
        Image.fromarray(mask).save(f"masks/{number}_mask.png")
    assert "ignoring the masks' value 255" in run("new photos --masks masks").err
    run("train photos.ini --output run --set Model.epochs=2")
    assert 'alt="Masks"' in Path("run/report.html").read_text()

    test = " ".join(f"--set test_set.{key}={value}" for key, value in KEYS.items())
    ours = json.loads(run(f"eval run --json {test}").out)
    predicted = nntrain.Model("run").predict("photos").argmax(-1)[masks < 255]
    for name, score in (("iou", jaccard_score), ("dice", f1_score)):
        assert ours[name] == pytest.approx(score(masks[masks < 255], predicted, average="macro"))

    Path("new/inner").mkdir(parents=True)
    Image.new("RGB", (37, 21)).save("new/inner/a.jpg")
    for _ in range(2):
        run("predict run new --output answers")
    assert Image.open("answers/inner/a.png").size == (37, 21)
    assert run("predict run new").out.startswith("file,share_0,share_1,share_2\n")
    Image.new("L", (1, 1)).save("answers/inner/a.png")
    assert "would replace answers/inner/a.png" in run("predict run new --output answers", 2).err
