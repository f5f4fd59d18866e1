"""Features together. `tools/check_pairs.py` checks every pair; these are a seeded part."""

import pytest

import combinations

# Compiling takes seconds, so only the first cases stay on the native back end.
CASES = [
    {name: value for name, value in case.items() if name != "native" or index < 2}
    for index, case in enumerate(combinations.drawn(24))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_features_together_give_what_the_plain_model_gives(case):
    combinations.check({name: value for name, value in case.items() if name != "ranks"})


@pytest.mark.skipif(not combinations.HAS_MPI, reason="there is no MPI")
def test_they_do_on_two_ranks():
    combinations.check_on_ranks([case for case in CASES if "ranks" in case][:6])
