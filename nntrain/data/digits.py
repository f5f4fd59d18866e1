"""The first example's data, which needs no download."""

from dataclasses import dataclass

import numpy as np

from nntrain.data.ports import Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ArraySamples, Samples
from nntrain.data.source import Augmented, sources
from nntrain.errors import require


@sources.register("digits")
@dataclass(frozen=True, kw_only=True)
class Digits(Augmented):
    """The 1,797 handwritten UCI digits that scikit-learn ships: 1:8:8 pixels, from 0 to 16."""

    def open(self, signature: Signature, learned: Preprocessing | None) -> Samples:
        digits = require("sklearn.datasets", "digits", "type = digits").load_digits()
        pixels = digits.images.astype(np.uint8)
        return ArraySamples(pixels, digits.target, self.classes, images=True, numbered=True)
