"""A data frame as a data set: with its labels among its columns, or beside it as `(frame, y)`."""

from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.data.ports import Array, Rows, Signature
from nntrain.data.preprocessing import Preprocessing
from nntrain.data.samples import ArraySamples, ClassCodes, Samples, Selection, Shapes
from nntrain.data.source import Source
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.paths import TableInMemory
from nntrain.data.tables.source import TableSource
from nntrain.data.tables.typed import ArrayReader


class FrameWithLabels(Samples):
    """Inputs that are read as a table's are, and labels that are read as arrays are."""

    decoder_type = Layout

    def __init__(self, frame: Any, y: Any, source: Source) -> None:
        self._frame, self._source = frame, source
        self._reader = reader = ArrayReader.of_frame(frame, index=False)
        # A model's input has always had one value for a column of truth values, not two.
        reader.arrays = [a.astype(np.uint8) if a.dtype == bool else a for a in reader.arrays]
        if reader is not frame:  # Likewise for numbers that pandas or Polars call categorical.
            reader.categorical = []
        self.count = len(reader.arrays[0])
        self._labels = ArraySamples(np.empty((self.count, 0)), y, source.classes)

    def _table(self, signature: Signature) -> Samples:
        # Numbers alone may be a picture or a sequence, which `Dataset` standardizes by its shape.
        numbers = all(array.dtype.kind in "iuf" for array in self._reader.arrays)
        mixed = not numbers or bool(self._reader.categorical)
        source = TableSource(standardize=mixed and bool(self._source.standardize))
        return source.open_tables(TableInMemory(self._reader), signature, None)

    def infer_shapes(self, rows: Selection, unsized: Signature) -> Shapes:
        unlabelled = replace(unsized, labels=())
        shapes, _ = self._table(unlabelled).infer_shapes(rows, unlabelled)
        _, widths = self._labels.infer_shapes(rows, replace(unsized, inputs=unsized.inputs[:1]))
        return shapes, widths

    def numeric_positions(self, rows: Selection, unsized: Signature) -> list[Array]:
        unlabelled = replace(unsized, labels=())
        return self._table(unlabelled).numeric_positions(rows, unlabelled)

    def fit(self, rows: Selection, signature: Signature) -> Preprocessing:
        unlabelled = replace(signature, labels=())
        inputs = self._table(unlabelled).fit(rows, unlabelled)
        return replace(inputs, label_codings=self._labels.fit(rows, signature).label_codings)

    def inputs(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        layout = learned.decoder
        assert isinstance(layout, Layout)
        table = layout.read_python(ArrayReader.of_frame(self._frame))
        return layout.arrays(table, None, signature.inputs)

    def labels(self, signature: Signature, learned: Preprocessing) -> list[Rows]:
        return self._labels.labels(signature, learned)

    def strata(self) -> Array | None:
        return self._labels.strata()

    def class_codes(self) -> ClassCodes | None:
        return self._labels.class_codes()
