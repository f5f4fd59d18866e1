"""Compare the predictions of imported TFLite files with those of LiteRT.

    python tools/compare_tflite.py FILE:LOW:HIGH...

LOW and HIGH are the range of a file's input. A model of colour pictures gets 200 crops of the two
photographs that come with scikit-learn; any other gets uniform noise.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import nntrain
from nntrain.interop.tflite.runtime import Runtime

COUNT = 200


def samples(shape, rng):
    """Make inputs from 0 to 1, on the 256 levels that an int8 input can hold."""
    if shape[0] != 3:
        return rng.integers(256, size=(COUNT, *shape)) / 255
    photos, crops = [Image.fromarray(x) for x in load_sample_images().images], []
    for number in range(COUNT):
        photo, side = photos[number % 2], rng.integers(100, 400)
        left, top = (rng.integers(size - side) for size in photo.size)
        crops.append(photo.resize(shape[:0:-1], box=(left, top, left + side, top + side)))
    return np.transpose(crops, (0, 3, 1, 2)) / 255


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE:LOW:HIGH")
    print(f"{'file':<36} {'largest':>8} {'mean':>8}  same class")
    for given in parser.parse_args().files:
        path, low, high = given.rsplit(":", 2)
        model, low, high = nntrain.import_model(path), float(low), float(high)
        unit = samples(model.inputs[0].shape[1:], np.random.default_rng(0))
        x = (low + unit * (high - low)).astype(np.float32)
        ours = model.predict(x)
        (theirs,) = Runtime(Path(path).read_bytes(), [ours.shape[1:]])([x])
        errors, agree = np.abs(ours - theirs), (ours.argmax(-1) == theirs.argmax(-1)).mean()
        print(f"{Path(path).name:<36} {errors.max():>8.2g} {errors.mean():>8.2g}  {agree:.1%}")


if __name__ == "__main__":
    main()
