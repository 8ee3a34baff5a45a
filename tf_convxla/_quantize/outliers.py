"""Finds wild values among a model's inputs, such as -9999 for missing data.

They are few, and a gap parts them from all the others. A long tail has no gap, and so is not wild.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_convxla._quantize.examples import Example

_EXPONENTS = 256  # Of float32. The first is that of zero.
_GAP = 3  # Powers of two in which no value lies.
_MOST_SHARE = 0.2  # Of the values that are not zero.
# Each channel has its own range. A longer last dimension is more likely time, or a width.
_MOST_CHANNELS = 32


def _exponents(array: np.ndarray, channels: int) -> np.ndarray:
    return (array.astype(np.float32).view(np.uint32).reshape(-1, channels) >> 23) & 0xFF


def _least_wild_exponent(counts: np.ndarray) -> int:
    above = np.cumsum(counts[::-1])[::-1]
    for exponent in np.flatnonzero(counts[_GAP + 1 :]) + _GAP + 1:
        if (
            above[exponent] <= _MOST_SHARE * above[1]
            and not counts[exponent - _GAP : exponent].any()
        ):
            return int(exponent)
    return _EXPONENTS


def _tamed(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if arrays[0].dtype.kind in "bOSU":
        return list(arrays)
    lengths = {x.shape[-1] if x.ndim else 1 for x in arrays}
    channels = max(lengths) if len(lengths) == 1 and max(lengths) <= _MOST_CHANNELS else 1
    starts, bins = np.arange(channels) * _EXPONENTS, channels * _EXPONENTS
    counts = np.zeros(bins)
    for array in arrays:
        counts += np.bincount((_exponents(array, channels) + starts).ravel(), None, bins)
    limits = np.array([_least_wild_exponent(row) for row in counts.reshape(channels, -1)])
    masks = ((_exponents(x, channels) >= limits).reshape(x.shape) for x in arrays)
    pairs = zip(arrays, masks, strict=True)
    return [np.where(is_wild, np.zeros_like(x), x) if is_wild.any() else x for x, is_wild in pairs]


def tame(examples: Sequence[Example]) -> list[Example]:
    """With zeros for wild values. An example that has none is given back itself."""
    tamed = zip(*map(_tamed, zip(*examples, strict=True)), strict=True)
    return [
        old if all(a is b for a, b in zip(old, new, strict=True)) else new
        for old, new in zip(examples, tamed, strict=True)
    ]
