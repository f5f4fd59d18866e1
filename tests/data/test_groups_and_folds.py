import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit

import nntrain
from nntrain.errors import ConfigError, DataError

SPEAKERS = ("ann", "bob", "cem", "dee", "eva", "fay")


def write(template):
    """Write two takes of two words for each speaker."""
    for word, speaker, take in np.ndindex(2, len(SPEAKERS), 2):
        names = {"word": ("no", "yes")[word], "who": SPEAKERS[speaker], "take": take}
        path = Path("data", names["word"], template.format(**names, n=2 * speaker + take))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".wav":
            wavfile.write(path, 16000, np.sin(np.arange(800) * (1 + word), dtype=np.float32))
        else:
            Image.new("L", (8, 8), 200 * word).save(path)


def speakers(feed):
    return {who for row in feed.rows for who in SPEAKERS if who in feed.describe(row)}


def folds(make, count, **keys):
    made = (make(validation_fold=f"{n + 1}/{count}", **keys) for n in range(count))
    return [(each.feeds["train"], each.feeds["valid"]) for each in made]


@pytest.mark.parametrize(
    "template",
    ["{who}_nohash_{take}.wav", "{word}_{who}_{take}.png", "{take}-{who}.png", "{who}/{take}.png"],
)
def test_new_finds_the_groups_and_a_split_keeps_them_whole(run, template):
    write(template)
    assert "6 groups (ann, bob, cem, dee, ...)" in run("new data").err
    feeds = nntrain.api.model.learner_of(nntrain.Model("data.ini")).feeds()
    assert len(speakers(feeds["valid"])) == 1
    assert speakers(feeds["valid"]).isdisjoint(speakers(feeds["train"]))


@pytest.mark.parametrize("template", ["{word}_{n}.png", "img_{n}_small.png", "{n}.png"])
def test_new_takes_no_class_and_no_counter_for_a_group(run, template):
    write(template)
    run("new data")
    assert "group" not in Path("data.ini").read_text()


def test_each_group_is_held_out_in_one_fold(bench):
    write("{who}_{take}.png")
    parts = folds(bench, 3, type="images", path="data", group="/([a-z]+)_")
    assert sorted(who for _, valid in parts for who in speakers(valid)) == list(SPEAKERS)
    for train, valid in parts:
        assert (len(speakers(train)), len(speakers(valid))) == (4, 2)


def test_a_group_that_cannot_work_is_named(bench):
    write("{who}_{take}.png")
    for keys, error, message in [
        ({"group": "/(a..)_", "validation_split": 0.2}, DataError, "nothing in 'no/bob_0.png'"),
        ({"group": "*_"}, ConfigError, "no regular expression"),
        ({"group": "a", "split_by": "latest"}, ConfigError, "would divide groups"),
        ({"group": "/(...)_", "validation_fold": "1/7"}, DataError, "groups, and there are 6"),
        ({"validation_fold": "4/3"}, ConfigError, "such as 2/5"),
    ]:
        with pytest.raises(error, match=message):
            bench(type="images", path="data", **keys)


def test_folds_have_the_classes_of_scikit_learns(bench):
    x, y = np.zeros((47, 2)), np.repeat([0, 1, 2], [24, 17, 6])
    held = [valid.rows for _, valid in folds(bench, 5, content=(x, y))]
    assert sorted(np.concatenate(held)) == list(range(47))
    for rows, (_, expected) in zip(held, StratifiedKFold(5).split(x, y), strict=True):
        np.testing.assert_array_equal(np.bincount(y[rows]), np.bincount(y[expected]))


def test_folds_in_time_are_scikit_learns_and_windows_leave_a_gap(bench, table):
    x = np.arange(43.0)
    log = " / ".join(["v", *map(str, range(47))])
    windows = folds(
        lambda **keys: table(log, cross=False, **keys), 3, label="v", window=3, stride=1, horizon=2
    )
    plain = folds(bench, 3, content=(x, x), cross=False, split_by="latest")
    for parts, gap in ((plain, 0), (windows, 4)):
        for feeds, expected in zip(parts, TimeSeriesSplit(3, gap=gap).split(x), strict=True):
            assert [list(feed.rows) for feed in feeds] == [list(rows) for rows in expected]


MODEL = """\
[Model]
loss = cross
epochs = 2
batch_size = 8
save_path = own.bin
[Optimizer]
type = sgd
learning_rate = 0.3
[train_set]
type = npz
path = set.npz
[valid_set:train_set]
[out]
type = fully_connected
input_shape = 4
unit = 2
activation = softmax
"""


@pytest.fixture
def model(rng):
    x = rng.standard_normal((60, 4))
    np.savez("set.npz", x=x, y=(x[:, 0] > x[:, 1]).astype(int))
    Path("m.ini").write_text(MODEL)


def test_train_reports_the_mean_and_spread_of_runs_that_can_be_resumed(run, model):
    def summary(options):
        *epochs, last = map(
            json.loads, run(f"train m.ini --folds 2 --json {options}").out.splitlines()
        )
        return [(each["fold"], each["epoch"]) for each in epochs], last

    summary("--set Model.epochs=1")
    (epochs, resumed), (_, whole) = summary("--resume"), summary("--no-save")
    assert epochs == [(1, 2), (2, 2)]
    assert resumed == whole
    losses = [nntrain.Model(f"runs/m-folds-1/fold-{n}").evaluate()["loss"] for n in (1, 2)]
    assert whole["mean"]["valid_loss"] == pytest.approx(np.mean(losses))
    assert whole["deviation"]["valid_loss"] == pytest.approx(np.std(losses, ddof=1))
    assert not Path("own.bin").exists()


@pytest.mark.parametrize("options", ["1", "61", "2 --save m.bin", "2 --no-save --resume"])
def test_folds_that_cannot_be_made_leave_no_folder(run, model, options):
    run(f"train m.ini --folds {options}", status=2)
    assert not Path("runs").exists()
