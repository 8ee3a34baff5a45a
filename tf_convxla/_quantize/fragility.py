"""Finds the few values whose rounding alone makes much of a model's error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tf_convxla._quantize.accuracy import relative_error
from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.examples import Batch
from tf_convxla._quantize.network import Network, Value

# With a smaller relative error from all the rounding, no speed is given up.
_HARMLESS_ERROR = 0.03
# Of the squared error. Errors add up in squares, so at most three values have such a share.
_FRAGILE_SHARE = 0.3


def fragile_values(
    network: Network, grids: Mapping[Value, Grid], sample: Sequence[Batch]
) -> list[Value]:
    """Among those with a grid. Halving the suspects takes few runs of the model."""

    def results(values: Sequence[Value]) -> list[np.ndarray]:
        """The float ones, with all batches in one array."""
        changes = {value: grids[value].rounded for value in values}
        outputs = zip(*(network.results(batch, changes) for batch in sample), strict=True)
        return [
            np.concatenate([np.ravel(x) for x in each])
            for each in outputs
            if each[0].dtype.is_floating
        ]

    def error(values: Sequence[Value]) -> float:
        pairs = zip(results(values), exact, strict=True)
        return max((relative_error(a, b) for a, b in pairs if a.size == b.size), default=0)

    exact, groups = results([]), [list(grids)]
    whole = error(groups[0])
    if not whole > _HARMLESS_ERROR:
        return []
    while any(len(group) > 1 for group in groups):
        halves = (half for x in groups for half in (x[: len(x) // 2], x[len(x) // 2 :]) if half)
        groups = [half for half in halves if error(half) ** 2 > _FRAGILE_SHARE * whole**2]
        if len(groups) * _FRAGILE_SHARE > 1:
            return []  # They don't add up, as where a model draws random numbers.
    return [value for group in groups for value in group]
