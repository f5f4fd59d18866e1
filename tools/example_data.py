"""Write the made-up data in models/data, on which some of the example models train.

python tools/example_data.py
"""

from pathlib import Path

import numpy as np
from task_data import Rows, demand, fruit, pump, shapes, write_table

FOLDER = Path(__file__).parent.parent / "models" / "data"


def friedman(rng: np.random.Generator) -> Rows:
    """Friedman's first regression problem, with noise of deviation 1."""
    yield ["a", "b", "c", "d", "e", "y"]
    for a, b, c, d, e in rng.random((1000, 5)).round(2):
        y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal()
        yield [a, b, c, d, e, round(y, 2)]


def ratings(rng: np.random.Generator) -> Rows:
    """Stars from two hidden tastes of each user and item, with noise."""
    yield ["user", "item", "stars"]
    users, items = rng.normal(size=(100, 2)), rng.normal(size=(80, 2))
    for pair in np.sort(rng.choice(100 * 80, 4000, replace=False)):
        user, item = divmod(pair, 80)
        stars = 3 + 0.8 * users[user] @ items[item] + rng.normal(0, 0.2)
        yield [user, item, int(np.clip(round(stars), 1, 5))]


def reviews(rng: np.random.Generator) -> Rows:
    """Sentences whose verdict is their last clause, so that counting words is not enough."""
    yield ["review", "verdict"]
    things = ["food", "staff", "room", "view", "music", "coffee"]
    words = {"good": ["great", "lovely", "fine"], "bad": ["awful", "poor", "dull"]}
    for _ in range(1000):
        verdict, other = rng.permutation(list(words))
        clauses = [
            f"the {thing} was {rng.choice(['', 'very ', 'quite '])}{rng.choice(words[mood])}"
            for thing, mood in zip(rng.permutation(things), (other, verdict))
        ]
        yield [" but ".join(clauses[int(rng.random() < 0.2) :]), verdict]


def letters(rng: np.random.Generator) -> np.ndarray:
    """The reviews as one text in ASCII, cut into rows of 33 letters."""
    _, *rows = reviews(rng)
    text = np.frombuffer("".join(f"{review}. " for review, _ in rows).encode(), np.uint8)
    return text[: len(text) // 33 * 33].reshape(-1, 33)


if __name__ == "__main__":
    for table in (friedman, ratings, reviews, pump, demand, fruit):
        write_table(FOLDER / f"{table.__name__}.csv", table(np.random.default_rng(0)))
    rows = letters(np.random.default_rng(0))
    np.savez_compressed(FOLDER / "letters.npz", x=rows[:, :-1], y=rows[:, 1:])
    rng = np.random.default_rng(0)
    pictures, masks = zip(*(shapes(rng, 24, noise=0) for _ in range(200)))
    np.savez_compressed(FOLDER / "shapes.npz", x=np.moveaxis(np.uint8(pictures), 3, 1), y=masks)
