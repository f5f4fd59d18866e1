"""The network that would classify the data, with an embedding in place of the classes."""

from typing import Any

import numpy as np

from nntrain.data.samples import Samples
from nntrain.data.starter.draft import Commented, Draft, Value, unsized_signature
from nntrain.errors import note

_MIN_CLASSES_TO_HOLD_OUT = 6


class SimilarityDraft(Draft):
    def head(self, *, classes: bool, dropout: float, **entries: Value) -> None:
        samples = self.dataset().source.open(unsized_signature(classes=True), None)
        found = samples.class_codes() if isinstance(samples, Samples) else None
        count = np.count_nonzero(np.bincount(found.codes) > 1) if found else 0
        self.shared["label"] = self.data.get("label")
        self.title = "Gives each sample an embedding that is near to the others of its class"
        if self.validation_share and count >= _MIN_CLASSES_TO_HOLD_OUT:
            self.validation_share = 0.25
            self.data["split_by"] = Commented("classes", "validates on classes it never saw")
        elif self.validation_share:
            note(f"with {count} classes, none is held out, so the score says nothing of new ones")
        self.layer(
            "features_out", type="fully_connected", unit=Commented(32, "the embedding's size")
        )
        self.layer("embedding", type="triplet")

    def train(self, count: int, **plan: Any) -> None:
        plan.update(loss=None, rate=min(plan["rate"], 0.002))
        super().train(count, **plan)
