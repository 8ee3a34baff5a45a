"""Finds wild values among a model's inputs, such as -9999 for missing data.

They are few or all the same, and a gap parts them from the others. A long tail has no gap, and so
is not wild.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_convxla._quantize.examples import Example

_BINS = 1024  # Four for each exponent of float32. The first has zero.
_GAP = 11  # The bins between two values that differ by a factor of 8.
_MOST_SHARE = 0.2  # Of the values that are not zero.
# Each channel has its own range. A longer last dimension is more likely time, or a width.
_MOST_CHANNELS = 32


def _sizes(array: np.ndarray, channels: int) -> np.ndarray:
    return np.abs(array.astype(np.float32)).reshape(-1, channels)


def _bins(sizes: np.ndarray) -> np.ndarray:
    return sizes.view(np.uint32) >> 21


def _first_wild_bin(counts: np.ndarray, repeats: int) -> int:
    """`repeats` is how often the largest size occurs."""
    above = np.cumsum(counts[::-1])[::-1]
    for first in np.flatnonzero(counts[_GAP + 1 :]) + _GAP + 1:
        stands_out = above[first] <= _MOST_SHARE * above[1] or above[first] == repeats < above[1]
        if stands_out and not counts[first - _GAP : first].any():
            return int(first)
    return _BINS


def _tamed(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if arrays[0].dtype.kind in "bOSU":
        return list(arrays)
    lengths = {x.shape[-1] if x.ndim else 1 for x in arrays}
    channels = max(lengths) if len(lengths) == 1 and max(lengths) <= _MOST_CHANNELS else 1
    largest = np.max([_sizes(x, channels).max(0) for x in arrays], 0)
    counts, repeats = np.zeros(channels * _BINS), np.zeros(channels, int)
    for array in arrays:
        sizes = _sizes(array, channels)
        places = _bins(sizes) + np.arange(channels) * _BINS
        counts += np.bincount(places.ravel(), minlength=counts.size)
        repeats += (sizes == largest).sum(0)
    limits = np.array(list(map(_first_wild_bin, counts.reshape(channels, -1), repeats)))
    masks = ((_bins(_sizes(x, channels)) >= limits).reshape(x.shape) for x in arrays)
    pairs = zip(arrays, masks, strict=True)
    return [np.where(is_wild, np.zeros_like(x), x) if is_wild.any() else x for x, is_wild in pairs]


def tame(examples: Sequence[Example]) -> list[Example]:
    """With zeros for wild values. An example that has none is given back itself."""
    tamed = zip(*map(_tamed, zip(*examples, strict=True)), strict=True)
    return [
        old if all(a is b for a, b in zip(old, new, strict=True)) else new
        for old, new in zip(examples, tamed, strict=True)
    ]
