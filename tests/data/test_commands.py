"""From raw files to predictions, as a user goes: `new`, `train` and `predict`."""

import csv
import io
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from scipy.io import wavfile
from sklearn.datasets import load_wine

import nntrain


@pytest.fixture
def learn(run):
    """Train on `data` as `new` proposes, and give a function that predicts."""

    def learn(data, options=""):
        run(f"new {data} --output m.ini")
        run(f"train m.ini --save m.safetensors {options}")
        return lambda x: list(csv.DictReader(io.StringIO(run(f"predict m.safetensors {x}").out)))

    return learn


def write(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(row.split(",") if isinstance(row, str) else row for row in rows)


def share_right(rows, truth):
    return np.mean([row["prediction"] == truth(row) for row in rows])


def folder_of(row):
    return Path(row["file"]).parent.name


def test_wine(learn):
    wine = load_wine()
    rows = [[*x, wine.target_names[y]] for x, y in zip(wine.data, wine.target)]
    write("train.csv", [[*wine.feature_names, "cultivar"], *rows[::3], *rows[1::3]])
    write("test.csv", [[*wine.feature_names, "cultivar"], *rows[2::3]])
    answers = learn("train.csv")("test.csv")
    assert share_right(answers, lambda row: row["cultivar"]) > 0.94
    assert sum(float(answers[0][f"probability_class_{i}"]) for i in range(3)) == pytest.approx(1)


def test_columns_match_by_name_and_the_label_is_not_needed(learn, run):
    write("t.csv", ["a,b,label", "1,9,x", "8,2,y"])
    predict = learn("t.csv")
    Path("t.csv").unlink()
    for rows in (["a,b", "1,9", "8,2"], ["b,a", "9,1", "2,8"]):
        write("new.csv", rows)
        assert [row["prediction"] for row in predict("new.csv")] == ["x", "y"]
    write("new.csv", ["a", "1", "8"])
    assert "no column 'b'" in run("predict m.safetensors new.csv", status=2).err


def test_a_messy_table_of_prices(learn, run, rng):
    area, city = rng.uniform(30, 200, 200), rng.choice(["Rome", "Oslo"], 200)
    price = 3000 * area + 90_000 * (city == "Oslo")
    columns = zip(range(200), area, city, price)
    rows = [[i, f"{i % 12 + 1}/1/2024", f"owner{i}", a, c, "", p] for i, a, c, p in columns]
    write("t.csv", [["ID", "sold; #1", "owner", "area, m²", "city", "notes", "price"], *rows])
    answers = learn("t.csv")("t.csv")
    assert 'ignore = "ID,sold; #1,owner,notes"' in Path("m.ini").read_text(encoding="utf-8")
    predicted = np.array([float(row["prediction"]) for row in answers])
    assert np.abs(predicted - price).mean() < 0.1 * price.std()
    run("predict m.safetensors t.csv --output p.npy")
    np.testing.assert_allclose(np.load("p.npy").ravel(), predicted, 1e-6)
    raw = {"area, m²": area[:3], "city": city[:3]}
    np.testing.assert_allclose(
        nntrain.Model("m.safetensors").predict(raw).ravel(), predicted[:3], 1e-5
    )


def test_pictures_in_folders_for_training_and_testing(learn, rng):
    for i in range(48):
        pixels = rng.integers(0, 80, (12, 12, 3), np.uint8)
        (pixels if i % 2 else pixels.swapaxes(0, 1))[rng.integers(2, 10)] = 255
        path = Path(
            "data", "train" if i < 40 else "test", "level" if i % 2 else "upright", f"{i}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    predict = learn("data", "--set Model.epochs=20")
    assert "[test_set]" in Path("m.ini").read_text()
    assert share_right(predict("data/test"), folder_of) == 1
    assert predict("data/test/level/41.png")[0]["prediction"] == "level"


def test_sounds(learn, rng):
    for i in range(36):
        time = np.arange(1600) / 8000
        sweep = np.sin(2 * np.pi * (rng.uniform(300, 600) + 6000 * time) * time)
        path = Path("data" if i < 30 else "new", "rising" if i % 2 else "falling", f"{i}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, 8000, (sweep if i % 2 else sweep[::-1]).astype(np.float32))
    assert share_right(learn("data", "--set Model.epochs=20")("new"), folder_of) == 1


def test_sensor_logs(learn, rng):
    for i in range(30):
        time = np.arange(32)
        x = np.sin(time * (1.5 if i % 2 else 0.3) + rng.uniform(0, 6)) + rng.normal(0, 0.1, 32)
        name = f"{'data' if i < 24 else 'new'}/{'shake' if i % 2 else 'wave'}/{i}.csv"
        write(name, ["time,x,y", *zip(time, x, rng.normal(size=32))])
    assert share_right(learn("data")("new"), folder_of) == 1
    assert "ignore = time" in Path("m.ini").read_text()


@pytest.mark.parametrize("extra", [0, 1])
def test_texts_alone_and_beside_numbers(learn, rng, extra):
    filler = ["the", "film", "was", "a", "plot", "and", "very", "long", "its", "cast"]

    def row(i):
        words = [*rng.choice(filler, 6), rng.choice([["bad", "dull"], ["good", "fine"]][i % 2])]
        return [" ".join(rng.permutation(words)), *[i % 7] * extra, "+" if i % 2 else "minus"]

    header = ["review", *["day"] * extra, "label"]
    write("t.csv", [header, *map(row, range(120)), ["", *row(0)[1:]]])
    write("new.csv", [header, *map(row, range(20))])
    assert share_right(learn("t.csv")("new.csv"), lambda row: row["label"]) == 1


TWO_HEADS = """
[Model]
loss = cross
input_layers = second, first
label_layers = size, sign
[Optimizer]
type = sgd
learning_rate = 0.1
[train_set]
type = csv
path = t.csv
inputs = first: a, b, second: c
label = sign, size
[first]
type = input
input_shape = auto
[second]
type = input
input_shape = auto
[both]
type = concat
axis = 3
input_layers = first, second
[sign]
type = fully_connected
unit = auto
activation = softmax
[size]
type = fully_connected
input_layers = both
unit = auto
activation = softmax
"""


def test_auto_sizes_and_predictions_for_several_inputs_and_outputs(run):
    write("t.csv", ["a,b,c,sign,size", "1,2,3,p,s", "2,3,4,n,m", "3,4,5,p,l"])
    Path("m.ini").write_text(TWO_HEADS)
    run("train m.ini --save m.safetensors")
    model = nntrain.Model("m.safetensors")
    widths = {info.name: info.shape[-1] for info in (*model.inputs, *model.outputs)}
    assert widths == {"first": 2, "second": 1, "sign": 2, "size": 3}
    header = run("predict m.safetensors t.csv").out.splitlines()[0]
    assert header.endswith(
        "size_probability_s,sign_prediction,sign_probability_n,sign_probability_p"
    )
    assert ".csv or .npz" in run("predict m.safetensors t.csv --output p.npy", status=2).err
    run("predict m.safetensors t.csv --output p.npz")
    assert np.load("p.npz")["size"].shape == (3, 1, 1, 3)


def test_a_model_from_records_predicts_on_records_arrays_and_tables(run, rng):
    x = rng.normal(size=(5, 3)).astype(np.float32)
    np.hstack([x, x[:, :1]]).tofile("d.dat")
    x.tofile("bare.dat")
    np.save("x.npy", x)
    write("named.csv", ["a,b,c", *x])
    write("bare.csv", x)
    Path("m.ini").write_text(
        "[Model]\nloss=mse\nbatch_size=2\n[Optimizer]\ntype=sgd\nlearning_rate=0.1\n"
        "[train_set]\ntype=file\npath=d.dat\nstandardize=true\n"
        "[out]\ntype=fully_connected\ninput_shape=3\nunit=1"
    )
    assert "untrained" in run("predict m.ini x.npy", status=2).err
    run("train m.ini --save m.safetensors")
    expected = nntrain.Model("m.safetensors").predict(x).ravel()
    for name in ("d.dat", "bare.dat", "x.npy", "named.csv", "bare.csv"):
        rows = csv.DictReader(io.StringIO(run(f"predict m.safetensors {name}").out))
        np.testing.assert_allclose([float(row["prediction"]) for row in rows], expected, 1e-5)


def test_nothing_is_overwritten_and_faults_are_named(learn, run):
    write("t.csv", ["a,b,label", "1,9,x", "8,2,y"])
    learn("t.csv")
    write("bad.csv", ["a,b,label", "1,9,x", "8,2,y", "8,two,y"])
    Image.new("L", (2, 2)).save("p.png")
    for command, message in {
        "new t.csv --output m.ini": "exists already",
        "new t.csv --label lable": "did you mean 'label'",
        "new bad.csv": "bad.csv:4: 'two'",
        "new absent.csv": "cannot read absent.csv",
        "new p.png": "is neither a table",
        "predict m.safetensors t.csv --output t.csv": "would replace the input",
        "predict m.safetensors bad.csv --output out.csv": "bad.csv:4: 'two'",
        "predict m.safetensors p.png": "trained on tables",
    }.items():
        assert message in run(command, status=2).err
    assert not [*Path().glob("bad.ini"), *Path().glob("out.csv")]


def test_new_tells_ids_and_codes_from_measurements(run):
    rows = [[1000 + i, i / 7, ("02134", "94110")[i % 2], 3.5 * i] for i in range(50)]
    write("t.csv", ["account no,mach number,zip,price", *rows])
    run("new t.csv")
    entries = {line.split("  ")[0] for line in Path("t.ini").read_text().splitlines()}
    assert {"ignore = account no", "categories = zip", "metrics = mae, r2"} <= entries


def test_a_forecast_goes_by_the_labels_own_past(run):
    write("t.csv", [["level"], *([10 + np.sin(day / 3)] for day in range(201))])
    assert "--horizon" in run("new t.csv --window 8", status=2).err
    run("new t.csv --window 8 --horizon 1")
    run("train t.ini --save m.safetensors --set Model.epochs=8")
    level, forecast = run("predict m.safetensors t.csv").out.split()[-1].split(",")
    marked = run("predict m.safetensors t.csv --mark-forecasts").out.split()
    assert (marked[0], marked[-1]) == ("level,is_forecast,prediction", f"{level},1,{forecast}")
    assert [float(level), float(forecast)] == pytest.approx(
        10 + np.sin(np.array([200, 201]) / 3), abs=0.1
    )


def test_predict_takes_several_files(learn, run):
    write("t.csv", ["a,b,label", "1,9,x", "8,2,y"])
    predict = learn("t.csv")
    for name, rows in {"1": ["a,b", "8,2"], "2": ["a,b", "1,9"], "3": ["b,a", "9,1"]}.items():
        write(f"{name}.csv", rows)
    assert [row["prediction"] for row in predict("1.csv 2.csv")] == ["y", "x"]
    assert "differ in their columns" in run("predict m.safetensors 1.csv 3.csv", status=2).err


def test_categories_are_not_learned_from_the_rows_to_predict(learn, run):
    write("t.csv", ["a,label", "north,x", "south,y"])
    learn("t.csv")
    run("convert m.safetensors m.onnx")
    write("new.csv", ["a", "south", "west"])
    assert run("predict m.onnx new.csv").err == run("predict m.safetensors new.csv").err
    bare = onnx.load("m.onnx")  # As another maker's file, which does not know its table.
    del bare.metadata_props[:]
    onnx.save(bare, "m.onnx")
    assert "has names in the column 'a'" in run("predict m.onnx new.csv", status=2).err


def test_new_takes_several_regression_targets_and_says_what_it_leaves_out(run):
    write("t.csv", ["id,a,up,down", *([f"n{i}", i, 2 * i, 100 - i] for i in range(100))])
    assert "leaving out 'id' (ID)" in run("new t.csv --label up --label down").err
    assert Path("t.ini").read_text().startswith("# Predicts the values 'up', 'down' from a\n")
    run("train t.ini --save m.safetensors")
    answer = nntrain.Model("m.safetensors").predict({"a": 30})
    assert answer.ravel().tolist() == pytest.approx([60, 70], abs=4)


def test_a_model_is_measured_without_its_training_data(learn, run):
    write("t.csv", ["a,b,label", "1,9,x", "8,2,y"])
    learn("t.csv")
    Path("t.csv").rename("u.csv")
    told = run("eval m.safetensors --set test_set.type=csv --set test_set.path=u.csv")
    assert "accuracy 100.00%" in told.out


def test_a_faulty_set_is_not_also_called_missing(run):
    write("t.csv", ["a,b,label", "1,9,x", "8,2,y"])
    run("new t.csv")
    (message,) = run("train t.ini --set train_set.stride=2", status=2).err.splitlines()
    assert "stride needs a window" in message


@pytest.mark.parametrize("command", ["check", "train"])
def test_a_broken_test_picture_shows_before_training(run, command):
    for name in ("train/a", "train/b", "test/a"):
        Path("data", name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(f"data/{name}/1.png")
    Path("data/test/a/2.png").write_text("no picture")
    run("new data")
    told = run(f"{command} data.ini", status=2)
    assert "2.png" in told.err
    assert not told.out
