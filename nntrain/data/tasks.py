"""What a model's loss makes of a data set's classes: its labels, its split and its batches.

Most losses take the labels as they are. Two need only to know which class each sample has.
"""

from dataclasses import dataclass, replace

import numpy as np

from nntrain.data.ports import Array, Rows, Signature, as_array, format_list
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import Samples, Selection, Shapes
from nntrain.data.sampling import ClassSampler
from nntrain.data.source import Source
from nntrain.data.splitting import Split
from nntrain.errors import DataError, note, warn


@dataclass(frozen=True)
class Task:
    """Learning the labels that the source gives."""

    source: Source
    signature: Signature

    @property
    def read(self) -> Signature:
        """What the source is opened for."""
        return self.signature

    def split(self, samples: Samples, kept: Selection, held: Selection) -> tuple[Selection, ...]:
        """The training rows and the held-out ones, given those that the source chose."""
        return kept, held

    def infer_shapes(self, samples: Samples, rows: Selection) -> Shapes:
        return samples.infer_shapes(rows, self.signature)

    def fit(self, samples: Samples, rows: Selection) -> Preprocessing:
        return samples.fit(rows, self.signature)

    def labels(self, samples: Samples, learned: Preprocessing) -> list[Rows]:
        return samples.labels(self.signature, learned)

    def sampler(self, labels: list[Rows]) -> ClassSampler | None:
        return None


class _WithoutClassNames(Task):
    """A model that has no unit for each class, so that each set may have classes of its own."""

    def infer_shapes(self, samples: Samples, rows: Selection) -> Shapes:
        return samples.infer_shapes(rows, replace(self.signature, labels=()))[0], ()

    def fit(self, samples: Samples, rows: Selection) -> Preprocessing:
        return replace(samples.fit(rows, replace(self.signature, labels=())), label_codings=())


class AnomalyDetection(_WithoutClassNames):
    """Only normal samples are trained on. The label is 1 for the others."""

    @property
    def read(self) -> Signature:
        labelled = self.source.normal or getattr(self.source, "label", ())
        return self.signature if labelled else replace(self.signature, labels=())

    def _anomalies(self, samples: Samples) -> Array:
        if not (classes := samples.class_codes()):
            return np.zeros(samples.count, bool)
        normal = {name.casefold() for name in self.source.normal or ["0"]}
        abnormal = [name for name in classes.names if name.casefold() not in normal]
        if len(abnormal) == len(classes.names):
            raise DataError(
                f"no sample is of the normal class {format_list(sorted(normal))}; name one of "
                f"{format_list(classes.names)} with normal = ..."
            )
        return samples.have_any(abnormal)

    def split(self, samples: Samples, kept: Selection, held: Selection) -> tuple[Selection, ...]:
        anomalies, kept = self._anomalies(samples), as_array(kept)
        if anomalies[kept].all():
            raise DataError("no normal sample is left to train on; add some, or check normal = ...")
        if len(held):
            held = np.union1d(as_array(held), np.flatnonzero(anomalies))
        elif count := np.count_nonzero(anomalies):
            note(f"the {count} anomalies of the training set are left out")
        return kept[~anomalies[kept]], held

    def infer_shapes(self, samples: Samples, rows: Selection) -> Shapes:
        shapes, _ = super().infer_shapes(samples, rows)
        return shapes, (int(np.prod(shapes[0])),)

    def labels(self, samples: Samples, learned: Preprocessing) -> list[Rows]:
        return [self._anomalies(samples)]


class Similarity(_WithoutClassNames):
    """The label is a class's number, and a batch has several samples of each of its classes."""

    def labels(self, samples: Samples, learned: Preprocessing) -> list[Rows]:
        if getattr(self.source, "mixup", 0):
            raise DataError("mixup would blend the classes that triplets tell apart; remove it")
        codes, names = _classes(samples, "a triplet loss")
        sizes = np.bincount(codes)
        if len(alone := np.flatnonzero(sizes[codes] == 1)):
            more = f" (likewise in {len(alone) - 1} more classes)" * (len(alone) > 1)
            message = (
                f"{samples.describe(alone[0])} is the only sample of the class "
                f"{names[codes[alone[0]]]!r}{more}, so it makes no pair; add another"
            )
            if len(alone) == len(codes):
                raise DataError(message)
            warn(message)
        if np.count_nonzero(sizes) < 2:
            raise DataError(f"all samples have the class {names[codes[0]]!r}; add another class")
        return [codes]

    def sampler(self, labels: list[Rows]) -> ClassSampler:
        return ClassSampler(np.asarray(labels[0]), self.source.samples_per_class)


def task_of(source: Source, signature: Signature) -> Task:
    names = [port.task for port in signature.labels if port.task]
    if names and len(signature.labels) > 1:
        raise DataError(f"the loss of a model for {names[0]} must be its only one with a label")
    if source.normal and signature.labels and names != ["anomaly"]:
        raise DataError("normal is for a model with loss = reconstruction; remove it")
    kinds = {"anomaly": AnomalyDetection, "similarity": Similarity}
    return (kinds[names[0]] if names else Task)(source, signature)


def split_classes(samples: Samples, split: Split) -> tuple[Selection, Selection]:
    """Hold out whole classes: two at least, and none that has only one sample."""
    codes, _ = _classes(samples, "split_by = classes")
    paired = np.flatnonzero(np.bincount(codes) > 1)
    if (count := len(paired)) < 4:
        raise DataError(
            f"split_by = classes needs four classes of two samples or more, and there are {count}; "
            "add classes, or write split_by = random"
        )
    split = split._replace(share=min(max(split.share, 2 / count), 1 - 2 / count))
    held = np.isin(codes, paired[split.stratified(np.zeros(count, int))])
    return np.flatnonzero(~held), np.flatnonzero(held)


def _classes(samples: Samples, user: str) -> tuple[Array, list[str]]:
    if not (classes := samples.class_codes()):
        raise DataError(f"{user} needs the class of each sample; give the samples labels")
    return classes
