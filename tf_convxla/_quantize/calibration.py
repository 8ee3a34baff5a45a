"""Finds the int8 grid for each value, from the user's batches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_convxla._quantize.network import Network, Value

# A histogram has a bin for each sign, exponent and leading four bits of a float32.
_DROPPED_BITS = 19
_BINS = 1 << 32 - _DROPPED_BITS
_EXAMPLES_PER_BATCH = 8
_EXAMPLES_IN_SAMPLE = 16


class Grid(NamedTuple):
    """An int8 q stands for step * (q - zero)."""

    step: float
    zero: int


def grid_for(histogram: np.ndarray) -> Grid:
    """The one with the least squared error. That may cut off some rare, large values."""
    bins = np.flatnonzero(histogram)
    # The smallest bins count as zero, which any grid has exactly.
    bins = bins[bins % (_BINS // 2) > 0]
    if not bins.size:
        return Grid(1.0, 0)
    # A bin's end that is far from zero.
    bits = (bins.astype(np.uint32) << _DROPPED_BITS) | (1 << _DROPPED_BITS) - 1
    values, counts = bits.view(np.float32).astype(np.float64), histogram[bins]
    shares = np.geomspace(1, 1 / 32, 41)
    low, high = (
        end.reshape(-1, 1)
        for end in np.meshgrid(min(values.min(), 0) * shares, max(values.max(), 0) * shares)
    )
    steps = (high - low) / 255
    errors = (values - values.clip(low, high)) ** 2 + np.minimum(steps**2 / 12, values**2)
    best = np.argmin(errors @ counts)
    step = float(steps[best, 0])
    return Grid(step, round(-128 - low[best, 0] / step))


def _batches(network: Network, given: Any) -> Iterable[Any]:
    """One array of examples is cut into batches."""
    if hasattr(given, "shape") and len(given.shape) == len(network.inputs[0].shape):
        starts = range(0, given.shape[0], _EXAMPLES_PER_BATCH)
        return [given[start : start + _EXAMPLES_PER_BATCH] for start in starts]
    if not isinstance(given, Iterable | keras.utils.PyDataset):
        raise TypeError(f"calibration_batches must be an iterable of batches, got {given!r}")
    return given


def _tensors(network: Network, batch: Any, number: int) -> list[tf.Tensor]:
    if isinstance(batch, tuple) and len(keras.tree.flatten(batch)) > len(network.inputs):
        batch = batch[0]  # The rest are labels and weights.
    arrays = keras.tree.flatten(batch)
    if len(arrays) != len(network.inputs):
        raise ValueError(
            f"calibration batch {number} has {len(arrays)} tensors, "
            f"and the model has {len(network.inputs)} inputs"
        )
    tensors = [tf.cast(x, value.dtype) for x, value in zip(arrays, network.inputs, strict=True)]
    for tensor, value in zip(tensors, network.inputs, strict=True):
        if not tensor.shape[1:].is_compatible_with(value.shape[1:]):
            raise ValueError(
                f"calibration batch {number} has the shape {tuple(tensor.shape)}, "
                f"and the model takes {value.shape}"
            )
        if tensor.dtype.is_floating and not np.isfinite(tensor).all():
            raise ValueError(f"calibration batch {number} has values that are not finite")
    return tensors


def _checked(network: Network, batches: Iterable[Any]) -> Iterator[list[tf.Tensor]]:
    is_dataset = isinstance(batches, tf.data.Dataset)
    count = int(batches.cardinality()) if is_dataset else -1  # type: ignore[attr-defined]
    if is_dataset and count == tf.data.INFINITE_CARDINALITY:
        raise ValueError("the calibration dataset never ends; give dataset.take(count)")
    if not is_dataset and isinstance(batches, Sized):
        count = len(batches)
    bar = keras.utils.Progbar(count if count > 0 else None, unit_name="batch")
    number = 0
    for number, batch in enumerate(batches, 1):
        tensors = _tensors(network, batch, number)
        if all(x.shape.num_elements() for x in tensors):
            yield tensors
        bar.update(number)
    if count <= 0 < number:
        bar.update(number, finalize=True)


class _Sample:
    """An even draw among the examples that have the first batch's shapes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.tensors: list[tf.Tensor] = []
        self._random, self._lots = np.random.default_rng(0), np.zeros(0)

    def add(self, batch: list[tf.Tensor]) -> None:
        pairs = list(zip(self.tensors or [x[:0] for x in batch], batch, strict=True))
        if any(held.shape[1:] != new.shape[1:] for held, new in pairs):
            return
        lots = np.append(self._lots, self._random.random(len(batch[0])))
        drawn = np.argsort(lots)[: self._size]
        self.tensors = [tf.gather(tf.concat(pair, 0), drawn) for pair in pairs]
        self._lots = lots[drawn]


def observe(
    network: Network, batches: Any, values: Collection[Value]
) -> tuple[dict[Value, np.ndarray], dict[Value, np.ndarray], list[tf.Tensor]]:
    """Each value's histogram, the means of its channels, and a sample of the examples."""
    totals: dict[Value, Any] = {}  # Of each channel, and then the number of terms.
    histograms = {value: np.zeros(_BINS) for value in values}
    sample = _Sample(network.inputs[0].shape[0] or _EXAMPLES_IN_SAMPLE)
    for inputs in _checked(network, _batches(network, batches)):
        sample.add(inputs)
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
    if not sample.tensors:
        raise ValueError("calibration_batches is empty; it needs some typical inputs")
    return histograms, {value: t[:-1] / t[-1] for value, t in totals.items()}, sample.tensors
