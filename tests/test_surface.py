"""A program that was written for a release keeps working. `surface.py` explains the listings."""

import pytest
from surface import surface

from support import ROOT

LISTINGS = sorted(ROOT.glob("tests/stored/surface-*.txt"))


def breaks(released, today):
    """All that is gone since a release, and all that has become required."""
    for name, before in released.items():
        if name not in today:
            yield f"{name} is gone"
            continue
        for item in sorted({*before} ^ {*today[name]}):
            if item in before and not item.endswith("!"):
                yield f"{name} no longer has {item}"
            elif item not in before and item.endswith("!"):
                yield f"{name} now requires {item[:-1]}"


@pytest.mark.parametrize("listing", LISTINGS, ids=lambda path: path.stem)
def test_all_that_was_released_is_still_there(listing):
    lines = (line.partition(" |") for line in listing.read_text(encoding="utf-8").splitlines())
    released = {name: items.split() for name, _, items in lines}
    assert list(breaks(released, surface())) == []


def test_removing_and_requiring_are_breaks_but_adding_is_not():
    released = {"f()": ["a", "a!", "b"], "g()": []}
    assert list(breaks(released, {"f()": ["a", "b", "c"], "g()": [], "h()": ["x!"]})) == []
    assert list(breaks(released, {"f()": ["a", "c", "c!"]})) == [
        "f() no longer has b",
        "f() now requires c",
        "g() is gone",
    ]
