"""Finds the few values whose rounding alone makes much of a model's error."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.network import Network, Value

# With a smaller relative error from all the rounding, no speed is given up.
_HARMLESS_ERROR = 0.03
# Of the squared error. Errors add up in squares, so at most three values have such a share.
_FRAGILE_SHARE = 0.3


def relative_error(actual: Any, expected: Any) -> float:
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-30))


def _rounded(grid: Grid, tensor: tf.Tensor) -> tf.Tensor:
    whole = tf.round(tf.cast(tensor, tf.float32) / grid.step)
    whole = tf.clip_by_value(whole, -128 - grid.zero, 127 - grid.zero)
    return tf.cast(whole * grid.step, tensor.dtype)


def fragile_values(
    network: Network, grids: Mapping[Value, Grid], sample: Sequence[Any]
) -> list[Value]:
    """Among those with a grid. Halving the suspects takes few runs of the model."""

    def results(values: Sequence[Value]) -> list[Any]:
        changes = {value: functools.partial(_rounded, grids[value]) for value in values}
        return [tensor for value, tensor in network.run(sample, changes) if value.is_result]

    def error(values: Sequence[Value]) -> float:
        return max(map(relative_error, results(values), exact))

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
