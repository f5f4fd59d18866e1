"""A mistake in a file gets status 2, and a message that is enough to mend it."""

from pathlib import Path

import numpy as np
import pytest

GOOD = """\
[Model]
epochs = 1
batch_size = 4
loss = cross

[Optimizer]
type = adam
learning_rate = 0.01

[train_set]
type = file
path = train.dat

[image]
type = input
input_shape = 1:6:6

[conv]
type = conv2d
filters = 2
kernel_size = 3,3
activation = relu

[flat]
type = flatten

[out]
type = fully_connected
unit = 3
activation = softmax
"""

# What is replaced, by what, where the message points, and what it says.
MISTAKES = [
    ("unit = 3", "units = 3", "29: [out]", "did you mean 'unit'?"),
    ("unit = 3", "unit = 0", "29: [out]", "must be at least 1"),
    ("unit = 3", "unit = three", "29: [out]", "must be a whole number"),
    ("unit = 3\n", "", "27: [out]", "add 'unit = ...'"),
    ("unit = 3", "unit: 3", "29: [out]", "write '=' in place of ':'"),
    ("unit = 3", "unit =", "29: [out]", "unit has no value"),
    ("unit = 3", "unit = 3 // classes", "29: [out]", "a comment starts with '#'"),
    ("unit = 3", "unit = 3\ntrainable = nope", "30: [out]", "true or false"),
    ("fully_connected", "fully_conected", "28: [out]", "did you mean 'fully_connected'?"),
    ("fully_connected", "dense", "28: [out]", "fully_connected"),
    ("type = flatten\n", "", "24: [flat]", "needs 'type = ...'"),
    ("relu", "rleu", "22: [conv]", "did you mean 'relu'?"),
    ("0.01", "0,01", "8: [Optimizer]", "with a decimal point"),
    ("learning_rate", "lr", "8: [Optimizer]", "write learning_rate"),
    ("adam", "adagrad", "7: [Optimizer]", "try one of adam, adamw"),
    ("[Optimizer]", "[Optimiser]", "6: [Optimiser]", "call it [Optimizer]?"),
    ("[Model]", "[Network]", "1: [Network]", "call it [Model]?"),
    ("[train_set]", "[data]", "10: [data]", "call it [train_set] or"),
    ("[conv]", "[conv", "18:", "expected [section]"),
    ("[out]", "[out:_dense]", "27: [out]", "no [_dense] to inherit from"),
    ("loss = cross", "loss = crossentropy", "4: [Model]", "cross,"),
    ("loss = cross\n", "", "1: [Model]", "add 'loss = cross'"),
    ("activation = softmax\n", "", "27: [out]", "'activation = softmax'"),
    ("batch_size", "minibatch", "3: [Model]", "write batch_size"),
    ("input_shape = 1:6:6\n", "", "14: [image]", "add 'input_shape = "),
    ("1:6:6", "6x6", "16: [image]", "channel:height:width"),
    ("3,3", "3x3", "21: [conv]", "commas between"),
    ("3,3", "7,7", "18: [conv]", "'padding = same'"),
    ("= flatten", "= flatten\ninput_layers = cnv", "26: [flat]", "did you mean 'conv'?"),
    ("filters = 2", "filters = 2\ninput_layers = flat", "21: [conv]", "conv -> flat -> conv"),
    (
        "= flatten",
        "= addition\ninput_layers = conv, image",
        "24: [flat]",
        "'conv' gives 2:4:4, 'image' gives 1:6:6",
    ),
    ("type = flatten", "backbone = nope.ini", "25: [flat]", "there is no nope.ini"),
    ("train.dat", "trian.dat", "12: [train_set]", "did you mean 'train.dat'?"),
    ("train.dat", "C:\\data\\train.dat", "12: [train_set]", "Windows drive"),
    ("train.dat", "short.dat", "12: [train_set]", "100 bytes, less than one record of 156"),
]

DOUBTS = [
    ("epochs = 1", "learning_rate = 0.1", "2: [Model]", "move it to [Optimizer]"),
    ("epochs = 1", "epochs = 1\nepochs = 2", "3: [Model]", "replaces that of line 2"),
    ("[out]", "[flat]\ntype = flatten\n[out]", "28: [flat]", "for two layers, rename one"),
    ("[flat]\ntype = flatten\n", "", "25: [out]", "add a flatten layer"),
]


@pytest.fixture(autouse=True)
def data(working_directory, rng):
    np.hstack([rng.random((8, 36)), np.eye(3)[np.arange(8) % 3]]).astype("<f4").tofile("train.dat")
    Path("short.dat").write_bytes(bytes(100))


def write(*edits):
    text = GOOD
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    Path("m.ini").write_text(text, encoding="utf-8")


def test_the_good_file_passes(cli):
    write()
    assert cli("check m.ini") == (0, "m.ini: no problems; 4 layers, 119 parameters\n", "")


@pytest.mark.parametrize(("old", "new", "place", "advice"), MISTAKES)
def test_one_mistake_gets_one_message(old, new, place, advice, cli):
    write((old, new))
    for command in ("check", "train"):
        status, out, err = cli(f"{command} m.ini")
        (message,) = err.splitlines()
        assert (status, out) == (2, "")
        assert message.startswith(f"m.ini:{place} ")
        assert advice in message
    assert not Path("runs").exists()


@pytest.mark.parametrize(("old", "new", "place", "advice"), DOUBTS)
def test_what_is_allowed_but_hardly_meant_gets_a_warning(old, new, place, advice, cli):
    write((old, new))
    status, _, err = cli("check m.ini")
    assert status == 0
    assert err.startswith(f"warning: m.ini:{place} ")
    assert advice in err.splitlines()[0]


def test_check_reports_everything_at_once_in_order(cli):
    write(
        ("epochs = 1", "epochs = -1"),
        ("batch_size", "batchsize"),
        ("adam", "adan"),
        ("train.dat", "gone.dat"),
        ("3,3", "7,7"),
        ("= flatten", "= flaten"),
        ("unit = 3", "unit = 0"),
        ("softmax", "softmx"),
    )
    status, _, err = cli("check m.ini")
    assert status == 2
    assert [int(line.split(":")[1]) for line in err.splitlines()] == [2, 3, 7, 12, 18, 25, 29, 30]


@pytest.mark.parametrize(
    ("part", "advice"),
    [
        ("[Optimizer]\ntype = adam\nlearning_rate = 0.01\n", "[Optimizer]"),
        ("[train_set]\ntype = file\npath = train.dat\n", "[train_set]"),
    ],
)
def test_check_says_what_training_would_lack(part, advice, cli):
    write((part, ""))
    status, _, err = cli("check m.ini")
    assert status == 0
    assert advice in err
    status, _, err = cli("train m.ini")
    assert status == 2
    assert advice in err
