"""`nntrain new`, `train` and `predict` on public tables, beside `HistGradientBoosting`.

    python tools/compare_tables [--choosing] [--small] [--folder FOLDER] [TABLE ...]

Both run with their defaults, on the same folds of a four-fold cross-validation. A table gets as
many of those as it takes to test on 1,000 rows. Tables are downloaded from GitHub to the folder.
"""

import argparse
import io
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from catalog import CHOOSING, JUDGING, Table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold

from nntrain.cli import main as nntrain

TESTED_ROWS = 1000


def ours(table: Table, train: pd.DataFrame, test: pd.DataFrame, small: bool) -> pd.Series:
    commands = (
        ["new", "train.csv", "--label", table.label, *["--small"] * small],
        ["train", "train.ini", "--save", "model.safetensors"],
        ["predict", "model.safetensors", "test.csv", "--output", "answers.csv"],
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        train.to_csv("train.csv", index=False)
        test.drop(columns=table.label).to_csv("test.csv", index=False)
        for command in commands:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
                status = nntrain(command)
            if status:
                raise SystemExit(messages.getvalue())
        return pd.read_csv("answers.csv")["prediction"]


def theirs(table: Table, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """It takes categories and missing cells as they are, and a date as a number of days."""
    x = pd.concat([train, test]).drop(columns=table.label)
    x = x.assign(**{name: (x[name] - x[name].min()).dt.days for name in table.dates})
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    model = HistGradientBoostingClassifier if table.classes else HistGradientBoostingRegressor
    fitted = model(random_state=0).fit(x[: len(train)], train[table.label])
    return fitted.predict(x[len(train) :])


def compare(table: Table, frame: pd.DataFrame, small: bool) -> tuple[float, float, float]:
    """Our score, theirs, and the seconds of our three commands, as means over the folds."""
    score, results, tested = accuracy_score if table.classes else r2_score, [], 0
    for fold in KFold(4).split(frame):
        train, test = (frame.iloc[rows] for rows in fold)
        start = time.perf_counter()
        us = score(test[table.label], ours(table, train, test, small))
        seconds = time.perf_counter() - start
        results.append((us, score(test[table.label], theirs(table, train, test)), seconds))
        if (tested := tested + len(test)) >= TESTED_ROWS:
            break
    return tuple(np.mean(results, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="TABLE", help="by default, all")
    parser.add_argument("--choosing", action="store_true", help="the tables to tune defaults on")
    parser.add_argument("--small", action="store_true", help="measure new --small")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache" / "nntrain-tables")
    options = parser.parse_args()
    tables = {table.name: table for table in (CHOOSING if options.choosing else JUDGING)}
    if unknown := set(options.names) - set(tables):
        parser.error(f"there is no table {min(unknown)}; choose from {', '.join(tables)}")
    print("| Table | Rows | Inputs | Metric | nntrain | Boosting | Difference | Seconds |")
    print("|---" * 8 + "|")
    scores = []
    for name in options.names or tables:
        table, frame = tables[name], tables[name].load(options.folder)
        us, them, seconds = compare(table, frame, options.small)
        scores.append((us, them))
        metric = "Accuracy" if table.classes else "R²"
        about = f"| {name} | {len(frame):,} | {frame.shape[1] - 1} | {metric} "
        print(f"{about}| {us:.3f} | {them:.3f} | {us - them:+.3f} | {seconds:.0f} |", flush=True)
    us, them = np.mean(scores, axis=0)
    print(f"| Mean | | | | {us:.3f} | {them:.3f} | {us - them:+.3f} | |")


if __name__ == "__main__":
    main()
