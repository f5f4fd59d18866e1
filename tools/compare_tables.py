"""`nntrain new`, `train` and `predict` on raw CSV files, beside scikit-learn's standardized MLP.

    python tools/compare_tables.py [--repeats N] [--seed N]

Both get the same folds of a five-fold cross-validation. nntrain holds some training rows out for
validation, as the INI file from `new` says, while scikit-learn trains on all of them.
"""

import argparse
import csv
import io
import tempfile
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nntrain.cli import main as nntrain

COMMANDS = (
    "new train.csv --label target",
    "train train.ini --save model.safetensors",
    "predict model.safetensors test.csv --output answers.csv",
)


def write_table(name: str, header: list[str], rows) -> None:
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def ours(table, train, test) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = ([*x, y] for x, y in zip(table.data[train], table.target[train]))
        write_table("train.csv", [*table.feature_names, "target"], rows)
        write_table("test.csv", [*table.feature_names], table.data[test])
        for command in COMMANDS:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
                status = nntrain(command.split())
            if status:
                raise SystemExit(messages.getvalue())
        with Path("answers.csv").open(newline="") as file:
            return [float(row["prediction"]) for row in csv.DictReader(file)]


def theirs(table, train, test, classes: bool):
    network = MLPClassifier(random_state=0)
    if not classes:
        network = TransformedTargetRegressor(
            MLPRegressor(random_state=0), transformer=StandardScaler()
        )
    pipeline = make_pipeline(StandardScaler(), network)
    return pipeline.fit(table.data[train], table.target[train]).predict(table.data[test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="picks the folds")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name, table, classes in (
        ("wine", datasets.load_wine(), True),
        ("breast cancer", datasets.load_breast_cancer(), True),
        ("diabetes", datasets.load_diabetes(scaled=False), False),
    ):
        folds = RepeatedStratifiedKFold if classes else RepeatedKFold
        splits = folds(n_splits=5, n_repeats=options.repeats, random_state=options.seed)
        score, scores = accuracy_score if classes else r2_score, []
        for train, test in splits.split(table.data, table.target):
            answers = ours(table, train, test), theirs(table, train, test, classes)
            scores.append([score(table.target[test], each) for each in answers])
        us, them = np.mean(scores, axis=0)
        metric = "accuracy" if classes else "R²"
        print(f"{name:14} {metric:9} nntrain {us:.3f}   scikit-learn {them:.3f}")


if __name__ == "__main__":
    main()
