"""The arithmetic that puts a model's standardization into an exported or written-back file.

With it, the file takes raw inputs and gives outputs in the labels' original units.
"""

from nntrain.data import Preprocessing
from nntrain.graph import Array

Steps = dict[str, Array]
"""Element-wise operators in running order, each with a constant that broadcasts over a sample."""


def input_steps(preprocessing: Preprocessing, index: int) -> Steps:
    scaling = preprocessing.input_coding(index).scaling
    # The mean is subtracted first: multiplying a large raw value would round differences away.
    return {"subtract": scaling.mean, "multiply": 1 / scaling.deviation} if scaling else {}


def output_steps(preprocessing: Preprocessing, index: int) -> Steps:
    scaling = preprocessing.label_coding(index).scaling
    return {"multiply": scaling.deviation, "add": scaling.mean} if scaling else {}
