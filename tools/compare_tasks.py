"""`nntrain new`, `train` and `predict` on each task, beside a plain baseline from scikit-learn.

    python tools/compare_tasks.py [--seed N] [--keep FOLDER] [TASK ...]

The data is made up, by task_data.py. Both sides are scored by scikit-learn, on a test set that
neither has seen. No INI file is edited.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import task_data
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from task_data import Rng, write_picture, write_table

from nntrain.cli import main
from nntrain.data.audio import AudioDecoder, read_wav

Scores = Iterator[tuple[str, float]]


def nntrain(new: str, test: str, output: str = "answers.csv") -> pd.DataFrame | None:
    commands = f"new {new} --output model.ini", "train model.ini --output run"
    for command in (*commands, f"predict run {test} --output {output}"):
        with redirect_stdout(log := io.StringIO()), redirect_stderr(log):
            status = main(command.split())
        if status:
            raise SystemExit(log.getvalue())
    return pd.read_csv(output) if output.endswith(".csv") else None


def pixels(paths) -> np.ndarray:
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def segmentation(rng: Rng) -> Scores:
    for folder, count in (("train", 200), ("test", 50)):
        for number in range(count):
            for prefix, array in zip(("", "masks_"), task_data.shapes(rng, 40)):
                write_picture(Path(f"{prefix}{folder}/{number}.png"), array)
    nntrain("train --masks masks_train", "test", "answers")
    x, y, test, truth, ours = (
        pixels(sorted(Path(folder).iterdir()))
        for folder in ("train", "masks_train", "test", "masks_test", "answers")
    )
    forest = RandomForestClassifier(20, random_state=0).fit(x.reshape(-1, 3)[::7], y.ravel()[::7])
    iou = partial(metrics.jaccard_score, truth.ravel(), average="macro")
    yield "iou", iou(ours.ravel())
    yield "a forest on each pixel's colour", iou(forest.predict(test.reshape(-1, 3)))


def anomalies(answers: pd.DataFrame, normal: np.ndarray, test: np.ndarray, truth) -> Scores:
    """PCA gets the number of components that does best on the test set."""
    yield "auc", metrics.roc_auc_score(truth, answers.anomaly_score)
    scaler = StandardScaler().fit(normal.reshape(len(normal), -1))
    normal, test = (scaler.transform(x.reshape(len(x), -1)) for x in (normal, test))
    sizes = [size for size in (1, 2, 3, 4, 5, 8, 16, 32, 64) if size < min(normal.shape)]
    fits = (PCA(size, random_state=0).fit(normal) for size in sizes)
    errors = (np.square(pca.inverse_transform(pca.transform(test)) - test).sum(1) for pca in fits)
    yield "PCA", max(metrics.roc_auc_score(truth, each) for each in errors)
    yield "false alarms", answers.is_anomaly[~np.asarray(truth)].mean()


def anomalies_in_table(rows: Callable, count: int, window: int, rng: Rng) -> Scores:
    for name in ("train.csv", "test.csv"):
        write_table(Path(name), rows(rng, count))
    options = f" --window {window}" * (window > 1)
    answers = nntrain(f"train.csv --anomaly --label status{options}", "test.csv")
    (x, faulty), (test, truth) = (
        (
            sliding_window_view(table.drop(columns="status"), window, 0),
            sliding_window_view(table.status == "fault", window).any(1),
        )
        for table in map(pd.read_csv, ("train.csv", "test.csv"))
    )
    stride = max(1, window // 8)
    return anomalies(answers, x[~faulty], test[::stride], truth[::stride])


def anomalies_in_files(write: Callable, read: Callable, suffix: str, rng: Rng) -> Scores:
    for folder, count in (("train", 300), ("test/good", 200), ("test/faulty", 100)):
        for number in range(count):
            write(Path(f"{folder}/{number}{suffix}"), rng, "faulty" in folder)
    answers = nntrain("train --anomaly", "test")
    normal, test = read(Path("train").iterdir()), read(map(Path, answers.file))
    return anomalies(answers, normal, test, answers.file.str.contains("faulty"))


def spectra(paths) -> np.ndarray:
    decoder = AudioDecoder(sample_rate=16000, duration=0.5, mels=40)
    return np.stack([decoder.log_mel(read_wav(path)[0]).mean(0) for path in paths])


def write_washer(path: Path, rng: Rng, faulty: bool) -> None:
    write_picture(path, task_data.washer(rng, faulty))


def forecast(rng: Rng) -> Scores:
    header, *rows = task_data.demand(rng, 6000)
    write_table(Path("train.csv"), [header, *rows[:5000]])
    write_table(Path("test.csv"), [header, *rows[5000:]])
    options = "--label power --window 48 --horizon 1..12 --quantiles 0.1,0.5,0.9"
    answers = nntrain(f"train.csv {options}", "test.csv")[:-12]
    spans = [sliding_window_view(part, 60, 0) for part in (rows[:5000], rows[5000:])]
    (x, y), (test, truth) = ((s[..., :48].reshape(len(s), -1), s[:, 1, 48:]) for s in spans)
    low, median, high = (answers.filter(regex=f"_q{q}$").to_numpy() for q in (0.1, 0.5, 0.9))
    mae = partial(metrics.mean_absolute_error, truth)
    yield "mae", mae(median)
    yield "ridge regression", mae(RidgeCV(np.logspace(-1, 4, 11)).fit(x, y).predict(test))
    yield "the day before", mae(test[:, -24:-12])
    yield "the last value", mae(test[:, [-1] * 12])
    yield "between the quantiles 0.1 and 0.9", np.mean((low <= truth) & (truth <= high))


def similarity(rng: Rng) -> Scores:
    for folder, classes in (("train", 120), ("test", 30)):
        for name, points in enumerate(rng.uniform(0, 16, (classes, 5, 2))):
            for number in range(10):
                write_picture(Path(f"{folder}/{name}/{number}.png"), task_data.glyph(rng, points))
    answers = nntrain("train --similarity", "test")
    truth = [Path(file).parent.name for file in answers.file]
    raw = pixels(answers.file).reshape(len(truth), -1)
    for title, x in (("knn_accuracy", answers.filter(like="embedding")), ("raw pixels", raw)):
        yield title, KNeighborsClassifier(1).fit(x, truth).score(None, truth)


def tags(rng: Rng) -> Scores:
    for name in ("train.csv", "test.csv"):
        write_table(Path(name), task_data.fruit(rng))
    ours = nntrain("train.csv --label tags", "test.csv").prediction.str.get_dummies(";")
    (x, y), (test, truth) = (
        (table.drop(columns="tags"), table.tags.str.get_dummies(";"))
        for table in map(pd.read_csv, ("train.csv", "test.csv"))
    )
    f1 = partial(metrics.f1_score, truth, average="macro")
    yield "f1", f1(ours)
    yield (
        "logistic regression",
        f1(OneVsRestClassifier(LogisticRegression()).fit(x, y).predict(test)),
    )


TASKS: dict[str, Callable[[Rng], Scores]] = {
    "segmentation": segmentation,
    "anomalous-rows": partial(anomalies_in_table, task_data.pump, 3000, 1),
    "anomalous-windows": partial(anomalies_in_table, task_data.shaft, 10_000, 32),
    "anomalous-sounds": partial(anomalies_in_files, task_data.write_hum, spectra, ".wav"),
    "anomalous-pictures": partial(anomalies_in_files, write_washer, pixels, ".png"),
    "forecast": forecast,
    "similarity": similarity,
    "tags": tags,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the data and the runs")
    options = parser.parse_args()
    for task in options.tasks or TASKS:
        with tempfile.TemporaryDirectory() as temporary:
            (folder := Path(options.keep or temporary) / task).mkdir(parents=True)
            with chdir(folder):
                scores = TASKS[task](np.random.default_rng(options.seed))
                print(f"{task}: " + "; ".join(f"{name} {value:.3f}" for name, value in scores))
