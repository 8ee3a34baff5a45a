"""Speeds from alternating rounds, each with its spread."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Ratio(NamedTuple):
    """Its value in each round. Neighbours in time share most of the host's noise."""

    rounds: np.ndarray

    @classmethod
    def of(cls, theirs: Sequence[float], ours: Sequence[float]) -> Ratio:
        return cls(np.divide(theirs, ours))

    @classmethod
    def geometric_mean(cls, ratios: Iterable[Ratio]) -> Ratio:
        """Round by round."""
        return cls(np.exp(np.mean([np.log(ratio.rounds) for ratio in ratios], 0)))

    @property
    def value(self) -> float:
        return float(np.median(self.rounds))

    def __str__(self) -> str:
        """The median, and half the distance between the quartiles."""
        low, high = np.percentile(self.rounds, [25, 75])
        return f"{self.value:.2f} ± {(high - low) / 2:.2f}"
