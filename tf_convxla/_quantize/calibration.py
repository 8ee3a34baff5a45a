"""Finds the int8 grid for each value, from the user's batches."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_convxla._quantize.examples import Batch
from tf_convxla._quantize.network import Network, Value

# A histogram has a bin for each sign, exponent and leading four bits of a float32.
_DROPPED_BITS = 19
_BINS = 1 << 32 - _DROPPED_BITS


class Grid(NamedTuple):
    """An int8 q stands for step * (q - zero)."""

    step: float
    zero: int

    def rounded(self, tensor: tf.Tensor) -> tf.Tensor:
        """In the tensor's own type."""
        whole = tf.round(tf.cast(tensor, tf.float32) / self.step)
        whole = tf.clip_by_value(whole, -128 - self.zero, 127 - self.zero)
        return tf.cast(whole * self.step, tensor.dtype)


def _contents(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bin that is in use, its end that is far from zero, and its count."""
    bins = np.flatnonzero(histogram)
    # The smallest bins count as zero, which any grid has exactly.
    bins = bins[bins % (_BINS // 2) > 0]
    bits = (bins.astype(np.uint32) << _DROPPED_BITS) | (1 << _DROPPED_BITS) - 1
    return bits.view(np.float32).astype(np.float64), histogram[bins]


def _squared_errors(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    rounding = ((high - low) / 255) ** 2 / 12
    return (values - values.clip(low, high)) ** 2 + np.minimum(rounding, values**2)


def grid_for(histogram: np.ndarray) -> Grid:
    """The one with the least squared error. That may cut off some rare, large values."""
    values, counts = _contents(histogram)
    if not values.size:
        return Grid(1.0, 0)
    shares = np.geomspace(1, 1 / 32, 41)
    low, high = (
        end.reshape(-1, 1)
        for end in np.meshgrid(min(values.min(), 0) * shares, max(values.max(), 0) * shares)
    )
    best = np.argmin(_squared_errors(values, low, high) @ counts)
    step = float(high[best, 0] - low[best, 0]) / 255
    return Grid(step, round(-128 - low[best, 0] / step))


def rounding_error(histogram: np.ndarray, grid: Grid) -> float:
    """The relative error to be expected of those values on that grid."""
    values, counts = _contents(histogram)
    low = (-128 - grid.zero) * grid.step
    error = _squared_errors(values, low, low + 255 * grid.step) @ counts
    return float(np.sqrt(error / (values**2 @ counts))) if values.size else 0.0


def observe(
    network: Network, batches: Sequence[Batch], values: Collection[Value]
) -> tuple[dict[Value, np.ndarray], dict[Value, np.ndarray]]:
    """Each value's histogram, and the means of its channels."""
    totals: dict[Value, Any] = {}  # Of each channel, and then the number of terms.
    histograms = {value: np.zeros(_BINS) for value in values}
    bar = keras.utils.Progbar(len(batches), unit_name="batch")
    for inputs in batches:
        for value, tensor in network.run(inputs):
            if value not in histograms:
                continue
            array = np.asarray(tensor, np.float32).ravel()
            if value.producer and not np.isfinite(array).all():
                raise ValueError(
                    f"{value.producer.operation.name} gives values that are not finite "
                    "on the calibration batches"
                )
            histograms[value] += np.bincount(array.view(np.uint32) >> _DROPPED_BITS, None, _BINS)
            if value.shape[-1] and len(value.shape) > 1 and array.size:
                rows = array.reshape(-1, value.shape[-1])
                totals[value] = totals.get(value, 0) + np.append(rows.sum(0, np.float64), len(rows))
        bar.add(1)
    return histograms, {value: t[:-1] / t[-1] for value, t in totals.items()}
