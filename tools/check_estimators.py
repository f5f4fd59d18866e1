"""Runs all of scikit-learn's checks on the estimators with their defaults, which draft a model.

The tests run the same checks on a linear model, which is quicker. Name `Classifier` or `Regressor`
to check only one.
"""

import os
import sys
import warnings
from collections import Counter

os.environ["SCIPY_ARRAY_API"] = "1"  # Without it, one check is skipped.

from sklearn.utils.estimator_checks import check_estimator

import nntrain.sklearn

EXPECTED = {"check_sample_weight_equivalence_on_dense_data": "see docs/how-to/scikit-learn.md"}


def main():
    warnings.simplefilter("ignore", nntrain.Notice)
    for name in sys.argv[1:] or nntrain.sklearn.__all__:
        results = check_estimator(getattr(nntrain.sklearn, name)(), expected_failed_checks=EXPECTED)
        print(name, dict(Counter(result["status"] for result in results)))


if __name__ == "__main__":
    main()
