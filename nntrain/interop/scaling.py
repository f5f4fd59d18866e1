"""The arithmetic that puts a model's standardization into an exported or written-back file.

With it, the file takes raw inputs and gives outputs in the labels' original units.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.data import Preprocessing
from nntrain.data.scaling import Scaling
from nntrain.data.tables.layout import Layout
from nntrain.errors import warn
from nntrain.graph import Array

_COARSEST_INPUT, _COARSEST_OUTPUT = 1e-4, 1e-3
"""The largest gap between two raw values of the file's type, in deviations, that needs no warning.

An input's limit is the lower one, as the model may magnify its error.
"""


@dataclass(frozen=True)
class PortScaling:
    """The scaling of the file's input or output `name`."""

    name: str
    is_input: bool
    scaling: Scaling
    columns: tuple[str, ...]
    """The table's column for each value of a row, if the data was a table."""

    @staticmethod
    def of(learned: Preprocessing, index: int, name: str, is_input: bool) -> "PortScaling | None":
        coding = learned.input_coding(index) if is_input else learned.label_coding(index)
        if not coding.scaling:
            return None
        table = learned.decoder if isinstance(learned.decoder, Layout) else Layout()
        ports = (table.inputs if is_input else table.labels)[index : index + 1]
        columns = tuple(each.name for port in ports for each in port for _ in range(each.width))
        return PortScaling(name, is_input, coding.scaling, columns)

    def steps(self, dtype: np.dtype[Any]) -> dict[str, Array]:
        """Element-wise operators in running order, with constants that broadcast over a sample.

        It warns if `dtype` is too coarse for the raw values.
        """
        self._check_precision(dtype)
        mean, deviation = self.scaling.mean, self.scaling.deviation
        if self.is_input:
            # The mean goes first: multiplying a large raw value would round differences away.
            return {"subtract": mean.astype(dtype), "multiply": (1 / deviation).astype(dtype)}
        return {"multiply": deviation.astype(dtype), "add": mean.astype(dtype)}

    def _check_precision(self, dtype: np.dtype[Any]) -> None:
        means, deviations = self.scaling.mean.ravel(), self.scaling.deviation.ravel()
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = np.nan_to_num(np.spacing(np.abs(means).astype(dtype)), nan=np.inf)
        limit = _COARSEST_INPUT if self.is_input else _COARSEST_OUTPUT
        # A constant has the deviation 1, and no differences to lose.
        coarse = np.flatnonzero((gaps > limit * deviations) & (deviations != 1))
        if not coarse.size:
            return
        what = f"the {'input' if self.is_input else 'output'} {self.name!r}"
        if len(self.columns) == len(means):
            names = dict.fromkeys(repr(self.columns[n]) for n in coarse)
            what = f"the column{'s' * (len(names) > 1)} {', '.join(names)} of {what}"
        worst = max(coarse, key=lambda n: gaps[n] / deviations[n])
        warn(
            f"{dtype} cannot hold {what}: values of {means[worst]:.10g} ± {deviations[worst]:.3g} "
            f"are rounded to steps of {gaps[worst]:.3g}, so the file's results differ from those "
            f"of predict; subtract about {means[worst]:.6g} from the data, and train again"
        )
