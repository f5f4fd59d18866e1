"""Train every pair of features, and compare each with a plain model that must give the same.

    python tools/check_pairs.py [--drawn N] [--seed N]

`tests/combinations.py` lists the features. `--drawn` checks random sets of many features instead.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import combinations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    drawn = options.drawn and combinations.drawn(options.drawn, options.seed)
    cases, failures = list(drawn or combinations.all_pairs()), 0
    checks = [(combinations.check, case) for case in cases if "ranks" not in case]
    if combinations.HAS_MPI:
        checks.append((combinations.check_on_ranks, [case for case in cases if "ranks" in case]))
    else:
        print("There is no MPI, so the cases with ranks are left out.")
    for check, case in checks:
        try:
            check(case)
        except Exception as error:
            failures += 1
            title = case if isinstance(case, dict) else "On ranks, the last case of this output"
            print(f"{title}\n    {type(error).__name__}: {' '.join(str(error).split())}")
    print(f"{len(cases)} cases, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
