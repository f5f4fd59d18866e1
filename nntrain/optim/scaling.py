"""The loss scale, which keeps small gradients from vanishing while they are in half precision."""

from typing import NamedTuple

LEAST, MOST = 1.0, 65536.0


class LossScale(NamedTuple):
    """A dynamic scale: as high as the gradients allow."""

    factor: float
    clean: int = 0
    """The updates since the last overflow or change."""

    def after(self, overflowed: bool, period: int, first: float) -> "LossScale":
        """It stays within the usual bounds, widened to take in the `first` factor."""
        if overflowed:
            return LossScale(max(self.factor / 2, min(LEAST, first)))
        if self.clean + 1 < period:
            return LossScale(self.factor, self.clean + 1)
        return LossScale(min(self.factor * 2, max(MOST, first)))
