"""Write two logs of a simulated accelerometer: `people.csv` to train on, and `wearer.csv`.

The wearer has the band on the other way round, so a model of the others misreads them.
"""

from pathlib import Path

import numpy as np

ROWS = 32
rng = np.random.default_rng(0)


def gesture(name: str) -> np.ndarray:
    turn = np.linspace(0, 2 * np.pi, ROWS) * rng.uniform(0.9, 1.1) + rng.normal(0, 0.2)
    still = np.zeros(ROWS)
    axes = {
        "circle": (np.sin(turn), np.cos(turn), still),
        "shake": (np.sin(2 * turn), still, still),
        "lift": (still, np.sin(turn / 2), np.sin(turn)),
    }[name]
    return np.transpose(axes) * rng.uniform(2, 4) + rng.normal([0, 0, 9.81], 0.5, (ROWS, 3))


for path, count, mounting in (
    ("people.csv", 300, np.eye(3)),
    ("wearer.csv", 120, np.diag([-1, -1, 1])),
):
    with Path(path).open("w", encoding="utf-8") as log:
        print("ax,ay,az,gesture", file=log)
        for name in rng.choice(["circle", "shake", "lift"], count):
            for row in gesture(name) @ mounting:
                print(*(f"{cell:.2f}" for cell in row), name, sep=",", file=log)
