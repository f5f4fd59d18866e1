"""A file that we wrote for another runtime reads new data as its model did."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import nntrain
from nntrain.cli import main
from nntrain.interop.onnx.quantize import Runtime as OnnxRuntime
from nntrain.interop.tflite.runtime import Runtime as LiteRuntime

PICTURES = {"path": "pictures", "mean": 0.4, "deviation": 0.2, "central": 0.5, "color": "bgr"}


@pytest.fixture
def pictures(rng):
    paths = [Path("pictures", name, "0.png") for name in ("cat", "dog")]
    for path in paths:
        path.parent.mkdir(parents=True)
        Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8)).save(path)
    return paths


def classifier(shape):
    model = nntrain.Model()
    model.add_layer(nntrain.create_layer("input", name="x", input_shape=shape, flatten=True))
    model.add_layer(nntrain.create_layer("fully_connected", "name=y | unit=2 | activation=softmax"))
    model.set_optimizer(nntrain.create_optimizer("adam"))
    model.compile("loss=cross")
    return model


@pytest.mark.parametrize("path", ["m.onnx", "m.tflite", "m.ms"])
@pytest.mark.parametrize("written_back", [False, True])
def test_pictures_are_preprocessed_as_in_training(path, written_back, pictures):
    model = classifier("3:4:4")
    if written_back:
        model.save(path)
        model = nntrain.import_model(path, loss="cross")
    model.set_dataset(nntrain.create_dataset("images", **PICTURES))
    model.run()
    expected = model.predict(pictures)
    for _ in range(2):  # Saving the reopened file keeps it all, and scales nothing twice.
        model.save(path)
        model = nntrain.Model(path)
        np.testing.assert_allclose(model.predict(pictures), expected, atol=1e-5)


def test_a_new_head_takes_new_classes(pictures, caplog):
    model = classifier("3:4:4")
    model.set_dataset(nntrain.create_dataset("images", **PICTURES))
    model.save("m.onnx")
    shutil.copytree("pictures/cat", "pictures/fox")
    caplog.set_level("INFO", "nntrain")
    model = nntrain.import_model("m.onnx", loss="cross", output_size=3)
    assert "the file takes (pixel - (0, 0, 0)) / (1, 1, 1)" in caplog.text
    model.set_dataset(nntrain.create_dataset("images", path="pictures", scale=1))
    model.run()
    model.save("tuned.onnx")
    stored = {entry.key: entry.value for entry in onnx.load("tuned.onnx").metadata_props}
    assert stored["classes"] == '["cat", "dog", "fox"]'
    reopened = nntrain.Model("tuned.onnx")
    np.testing.assert_allclose(reopened.predict(pictures), model.predict(pictures), atol=1e-5)


def test_a_table_is_read_as_in_training(capsys):
    Path("t.csv").write_text("size,colour,kind\n1,red,a\n50,blue,b\n3,blue,a\n70,red,b\n")
    Path("new.csv").write_text("colour,size\nblue,4\n")
    model = classifier("1:1:3")
    model.set_dataset(nntrain.create_dataset("csv", path="t.csv", label="kind"))
    model.run()
    printed = []
    for path in ("m.safetensors", "m.onnx"):
        model.save(path)
        capsys.readouterr()
        assert main(["predict", path, "new.csv", "--set", "Model.loss=cross"]) == 0
        printed.append([line.split(",") for line in capsys.readouterr().out.splitlines()])
    (header, ours), (its_header, its) = printed
    assert (header, ours[:3]) == (its_header, its[:3])
    assert float(its[-1]) == pytest.approx(float(ours[-1]), abs=1e-4)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_written_back_file_takes_raw_values_and_gives_original_units(format, rng):
    values = rng.normal(size=(64, 3))
    x = (values * [0.001, 5, 1] + [20, 1013, 0]).astype(np.float32)
    np.savez("data.npz", x=x, y=3000 + 100 * values[:, :2])
    model = nntrain.Model(b"[y]\ntype = fully_connected | input_shape = 3 | unit = 2")
    model.compile()
    model.save(f"original.{format}")
    model = nntrain.import_model(f"original.{format}", loss="mse")
    model.set_dataset(
        nntrain.create_dataset("npz", path="data.npz", standardize=True, scale_labels=True)
    )
    model.run(epochs=1)
    model.save(f"tuned.{format}")
    runtime = {"onnx": OnnxRuntime, "tflite": LiteRuntime}[format]
    (y,) = runtime(Path(f"tuned.{format}").read_bytes(), [(1, 1, 2)])([x.reshape(-1, 1, 1, 3)])
    np.testing.assert_allclose(y.ravel(), model.predict(x).ravel(), rtol=1e-6)
